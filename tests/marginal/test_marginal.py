"""The algebra and the guards of `geeglm`, `sor` and sampling designs. No R."""

import pickle
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import pyport as pp
from pyport.fit.fit import solution_of
from pyport.marginal.sor_solution import METHODS
from pyport.marginal.tilted import Support, Tilted
from pyport.numerics.arrays import starts_of
from pyport.numerics.working_correlation import CORRELATIONS
from pyport.studies.auxiliary_sampling import draw_cohort
from tests.support import assert_close, quietly
from tests.support.marginal import BINARY, COUNTS, NORMAL, sample

seeds = st.integers(0, 10_000)
few = settings(max_examples=8)
outcomes = pytest.mark.parametrize(("outcome", "options"), [("y", BINARY), ("count", COUNTS), ("level", NORMAL)])


def fit(frame, outcome="y", right="age + year", **options):
    return pp.sor(f"{outcome} ~ {right}", frame, **BINARY | options)


def numbers(result):
    return np.array([result.coef(), np.sqrt(np.diag(result.vcov()))])


@given(seeds, st.sampled_from([name for name, kind in CORRELATIONS.items() if kind.has_parameters]))
def test_whitening_inverts_the_working_correlation(seed, structure):
    rng = np.random.default_rng(seed)
    present = rng.random((12, 5)) < 0.7
    present[0], present[:, 0] = True, present[:, 0] | ~present.any(axis=1)
    subjects, waves = np.nonzero(present)
    correlation = CORRELATIONS[structure](starts_of(present.sum(axis=1)), np.ascontiguousarray(waves))
    alpha, values = rng.uniform(-0.2, 0.25, 10 if structure == "unstructured" else 1), rng.normal(size=(3, len(waves)))
    dense = correlation.matrix(alpha)[waves[:, None], waves] * (subjects[:, None] == subjects)
    whitened = correlation.whiten(alpha, values)
    assert_close(whitened @ whitened.T, values @ np.linalg.solve(dense, values.T), 1e-9, 1e-10)


@pytest.mark.parametrize("corstr", CORRELATIONS)
def test_rows_may_come_in_any_order_under_any_labels(corstr):
    frame = sample()
    ordered = pp.geeglm("level ~ age", frame.sort_values(["id", "year"]), id="id", waves="year", corstr=corstr)
    dated = frame.assign(id=pd.Timestamp(0) + pd.to_timedelta(-frame.id, "D"), year=2**frame.year)
    shuffled = pp.geeglm("level ~ age", dated, id="id", waves="year", corstr=corstr)
    assert_close(numbers(shuffled), numbers(ordered), 1e-7)
    assert_close(shuffled.residuals()[ordered.residuals().index], ordered.residuals(), 1e-6)
    by_wave, by_subject = (
        pp.geeglm("level ~ age", frame.sort_values(keys), id="id", corstr=corstr) for keys in ("year", ["id", "year"])
    )
    assert_close(numbers(by_wave), numbers(by_subject), 1e-7)


@outcomes
@given(seed=seeds)
@few
def test_a_ratio_of_one_is_ordinary_gee(outcome, options, seed):
    plain = pp.geeglm(
        f"{outcome} ~ age + year", frame := sample(seed), id="id", family=options.get("family", "binomial")
    )
    assert_close(
        numbers(fit(frame, outcome, **options | {"ratio": 1, "probability": None})), numbers(plain), 1e-7, 1e-9
    )


@given(seeds)
@few
def test_only_ratios_of_probabilities_matter(seed):
    frame = sample(seed, "age > 1")
    for method in METHODS:
        assert_close(
            numbers(fit(frame, method=method, probability="probability / 7")), numbers(fit(frame, method=method)), 1e-9
        )


@given(seeds)
@few
def test_the_offsets_lie_within_the_log_ratio_and_reach_its_ends(seed):
    result = fit(frame := sample(seed, "age > 1"))
    assert (result.offsets().abs() <= np.log(frame.ratio).abs() + 1e-12).all()
    assert_close(result.fitted(), expit(result.predict() + result.offsets()), 1e-9)
    first, is_outcome = solution_of(result).first, result.first_stage().index == "y"
    for gamma, expected in (
        (first.gamma * ~result.first_stage().index.str.match("y"), 0),
        (80 * is_outcome - 40 * np.eye(len(is_outcome))[0], np.log(frame.ratio)),
    ):
        assert_close(replace(solution_of(result), first=replace(first, gamma=gamma)).offsets(), expected, atol=1e-12)


@given(seeds)
@few
def test_swapping_the_codes(seed):
    first = fit(frame := sample(seed), aux="z ~ y * year")
    assert_close(
        numbers(fit(frame.assign(z=1 - frame.z, ratio=1 / frame.ratio), aux="z ~ y * year")), numbers(first), 1e-7
    )
    assert_close(numbers(fit(frame.assign(y=1 - frame.y), aux="z ~ y * year")) * [[-1], [1]], numbers(first), 1e-7)


@outcomes
@given(seed=seeds)
@settings(max_examples=4)
def test_copies_order_and_recoding(outcome, options, seed):
    first = fit(frame := sample(seed), outcome, **options)
    copies = pd.concat([frame.assign(id=f"{i}-" + frame.id.astype(str)) for i in range(3)]).sample(
        frac=1, random_state=seed
    )
    assert_close(numbers(fit(copies, outcome, **options)) * [[1], [3**0.5]], numbers(first), 1e-6, 1e-9)
    recoded = fit(frame.assign(age=1e6 * (frame.age + 2000)), outcome, **options)
    assert_close(numbers(recoded)[:, 1:] * [1e6, 1], numbers(first)[:, 1:], 1e-6, 1e-9)


@pytest.mark.parametrize("unit", [0.001, 0.5, 10, 1e5])
def test_a_normal_outcome_may_have_any_unit(unit):
    first = fit(frame := sample(), "level", **NORMAL)
    scaled = fit(frame.assign(level=unit * frame.level), "level", **NORMAL)
    assert_close([*numbers(scaled).ravel(), scaled.sigma()], np.append(numbers(first), first.sigma()) * unit, 1e-7)


@given(seeds)
@few
def test_saturated_sor_on_one_wave_is_weighting(seed):
    frame = sample(seed, subjects=2000, size=700).query("year == 1")
    results = [numbers(fit(frame, right="female", aux="z ~ female * y", method=method)) for method in list(METHODS)[:4]]
    assert_close(results[1:], [results[0]] * 3, 1e-7)


def test_poisson_on_zero_and_one_is_the_binary_model():
    result = fit(sample())
    solution = solution_of(result)
    support, panel = solution.second.tilted.support, solution.working.panel
    counts = Tilted(solution.first, Support(support.outcomes, np.zeros(2), support.factors), False)
    assert_close(panel.unsort(counts.moments(panel.sort(result.predict().to_numpy()), 1.0)[0]), result.fitted(), 1e-10)
    assert_close(result.fitted(), expit(result.predict() + result.offsets()), 1e-10)


def test_intervals_cover_when_the_first_stage_is_right():
    def generate(rng):
        x = rng.integers(2, size=4000)
        y = rng.logistic(size=4000) < -1.5 + 0.7 * x
        cohort = pd.DataFrame(
            {"id": np.arange(4000), "x": x, "y": y, "z": rng.logistic(size=4000) < -3 + 2.5 * y + 0.5 * x}
        )
        return pp.sampling_design(cohort, 600, aux="z", id="id").draw(rng)

    methods = {name: lambda data, name=name: fit(data, right="x", aux="z ~ x + y", method=name) for name in METHODS}
    table = pp.study(generate, methods, {"(Intercept)": -1.5}, replicates=300, seed=1, progress=False).measures()
    coverage = table.query("measure == 'coverage'").set_index("method").estimate
    assert coverage["naive"] < 0.1
    assert (coverage.drop("naive") - 0.95).abs().max() < 0.035


@pytest.mark.parametrize("method", ["sor", "ipw_modelled", "ipw_stabilised"])
def test_the_bootstrap_refits_both_stages(method):
    result = fit(sample(subjects=2000, size=600), method=method)
    assert_close(pp.bootstrap(result, n=300, seed=1, progress=False).tidy().std_error, result.tidy().std_error, 0.17)


def test_methods_of_the_fits():
    before = (frame := sample()).copy()
    result = pickle.loads(pickle.dumps(fit(frame, corstr="ar1", waves="year")))
    assert_close(result.joint_vcov().iloc[-3:, -3:], result.vcov(), 1e-12)
    assert_close(
        result.predict(frame[["age", "year"]], type="response"), expit(result.model_matrix() @ result.coef()), 1e-12
    )
    assert result.working_correlation().loc[1, 3] == pytest.approx(result.alpha[0] ** 2)
    assert_close(numbers(result.update("~ age")), numbers(fit(frame, right="age", corstr="ar1", waves="year")), 1e-12)
    assert pp.anova(result, result.update("~ age")).statistic.iloc[1] == pytest.approx(result.anova().statistic["year"])
    assert "First stage" in str(result.summary())
    comparison = pp.compare_sor("y ~ age + year", frame, **BINARY)
    weighted = pp.geeglm("y ~ age + year", frame, id="id", family="binomial", weights="1 / probability")
    assert_close(numbers(comparison.fits["ipw"]), numbers(weighted), 1e-7)
    assert list(comparison.tidy().method.unique()) == ["naive", "ipw", "sor"]
    assert "Pr(>|W|)" in str(weighted.summary())
    assert len(weighted.plot("residuals").axes) == 3
    plt.close("all")
    with pytest.raises(pp.ModelError, match="not nested"):
        pp.anova(weighted, weighted.update("~ bmi"))
    with pytest.raises(pp.ModelError, match="needs a likelihood"):
        weighted.aic()
    pd.testing.assert_frame_equal(frame, before)


def test_the_papers_sampling_probabilities():
    cohort = pd.DataFrame(
        {"z": np.repeat([1, 0, 1, 0], [924, 3175, 17, 97]), "asthma": np.repeat([False, True], [4099, 114])}
    ).reset_index()
    plain, strata = (pp.sampling_design(cohort, 800, aux="z", id="index", exposure=name) for name in (None, "asthma"))
    assert_close(plain.probabilities.probability, [400 / 3272, 400 / 941], 1e-12)
    assert_close(strata.probabilities.probability, [343 / 3175, 343 / 924, 1, 1], 1e-12)
    drawn = strata.draw(1)
    assert (drawn.asthma.sum(), strata.size) == (114, pytest.approx(800))
    assert set(drawn.ratio.round(6)) == {1, round(3175 / 924, 6)}
    pd.testing.assert_frame_equal(drawn, strata.draw(1))
    with pytest.warns(pp.DataWarning, match="all are taken"):
        assert_close(pp.sampling_design(cohort, 3000, aux="z", id="index").probabilities.expected, [2059, 941])
    with pytest.raises(pp.ModelError, match="above the 114 exposed"):
        pp.sampling_design(cohort, 100, aux="z", id="index", exposure="asthma")


def test_designs_are_compared_on_the_users_cohort():
    cohort = draw_cohort(np.random.default_rng(1), "severe")
    designs = {
        name: pp.sampling_design(cohort, 800, aux="z", id="id", exposure=own)
        for name, own in (("z", None), ("strata", "asthma"))
    }
    with quietly():
        comparison = pp.compare_designs(
            "y ~ age + asthma", designs, aux="z ~ age + asthma + y", replicates=20, seed=1, progress=False
        )
    gains = comparison.tidy().set_index(["method", "term"]).relative_variance
    assert gains["z: sor", "age"] > 1.4 > gains["z: ipw", "age"]
    assert gains["strata: sor", "asthma"] > 2 * gains["z: sor", "asthma"]
    assert "strata: ipw" in repr(comparison)
    assert len(comparison.plot().axes[0].containers) == 4
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"aux": "smoke ~ y"}, pp.DataError, "auxiliary variable smoke must be constant within id"),
        ({"aux": "site ~ y"}, pp.DataError, "must be 0 or 1"),
        ({"ratio": "year"}, pp.DataError, "ratio=year must be constant within id"),
        ({"ratio": "age"}, pp.DataError, "must be positive"),
        ({"ratio": 0}, pp.DataError, "must be positive"),
        ({"aux": "z ~ age"}, pp.FormulaError, "must have the outcome"),
        ({"aux": "z ~ I(y * year)"}, pp.FormulaError, "function of the outcome y alone"),
        ({"outcome": "I(z == 1)", "aux": "z ~ I(z == 1)"}, pp.ModelError, "first stage.*Separation"),
        ({"right": "I(y * age > 0.5)"}, pp.ModelError, "second stage.*Separation"),
        (
            {"outcome": "level", "family": "gaussian", "aux": "z ~ log(level)"},
            pp.DataError,
            "defined for every possible outcome",
        ),
        ({"method": "ipw", "corstr": "ar1"}, pp.ModelError, "'independence'"),
        ({"method": "ipw", "ratio": "1 + female", "probability": None}, pp.ModelError, "probability="),
        ({"corstr": "ar1", "waves": "smoke"}, pp.DataError, "must differ within id"),
        ({"right": "(1 | id)"}, pp.ModelError, "no random term"),
    ],
)
def test_bad_input_names_its_cause(options, error, cause):
    with pytest.raises(error, match=cause):
        fit(sample(), **options)


def test_trouble_in_geeglm_is_not_silent():
    frame = sample()
    with pytest.warns(pp.SeparationWarning):
        assert not pp.geeglm("y ~ I(y * age > 0.5)", frame, id="id", family="binomial").converged
    with pytest.raises(pp.ModelError, match="No subject has two rows"):
        pp.geeglm("y ~ age", frame.query("year == 1"), id="id", corstr="ar1")
    with pytest.raises(pp.DataError, match="no order in time"):
        pp.geeglm("y ~ age", frame.astype({"year": str}), id="id", corstr="ar1", waves="year")
    with pytest.raises(pp.LimitError, match="200 waves"):
        pp.geeglm("y ~ age", frame, id="id", corstr="unstructured", waves="level")


def sites():
    """60 patients, numbered from 0 to 14 at each of four sites."""
    rng, patient = np.random.default_rng(1), np.repeat(np.arange(60), 4)
    frame = pd.DataFrame({"site": patient // 15, "id": patient % 15, "arm": rng.integers(0, 2, 60)[patient]})
    frame["y"] = (0.6 * frame.arm + rng.normal(size=60)[patient] + rng.normal(size=240)).round(3)
    return frame.assign(visit=np.arange(240) % 4)


def test_an_id_that_comes_back_in_blocks_is_refused():
    frame = sites()
    one_reused = frame.assign(id=(15 * frame.site + frame.id) % 59)
    ragged = frame.sample(frac=0.5, random_state=1).sort_index()
    for data, waves in (
        (frame, None),
        (frame, "visit"),
        (one_reused, None),
        (ragged, None),
        (frame[frame.id < 2], None),
    ):
        with pytest.raises(pp.DataError, match=r"interaction\(site, id\).*sort the rows.*waves="):
            pp.geeglm("y ~ arm", data, id="id", waves=waves)
    apart = pp.geeglm("y ~ arm", frame, id="interaction(site, id)", corstr="exchangeable")
    assert apart.coef().arm == pytest.approx(0.8799, abs=1e-4)
    with pytest.raises(pp.DataError, match="interaction"):
        fit(sample().sort_values("id").assign(id=lambda own: own.id % 100))


def test_shuffled_stacked_and_timed_rows_are_one_subject():
    frame = sites().assign(time=lambda own: 4 * own.site + own.visit)
    assert pp.geeglm("y ~ arm", frame, id="id", waves="time").glance().subjects.item() == 15
    assert pp.geeglm("y ~ arm", frame.sort_values(["time", "id"]), id="id").glance().subjects.item() == 15
    for seed in range(100):
        for id, count in (("id", 15), ("site", 4), ("site > 2", 2)):
            with quietly():
                shuffled = pp.geeglm("y ~ 1", frame.sample(frac=1, random_state=seed), id=id)
            assert solution_of(shuffled).design.units.count == count


def test_a_refused_correlation_shows_the_offending_values():
    rng = np.random.default_rng(1)
    wide = rng.normal(size=(40, 6))
    wide[:, 4:] = 10 * rng.normal(size=(40, 1))
    frame = pd.DataFrame({"id": np.arange(40).repeat(6), "y": wide.ravel()})
    with pytest.raises(pp.ModelError, match=r"have: alpha\.5:6 = 2\.\d+, where each"):
        pp.geeglm("y ~ 1", frame, id="id", corstr="unstructured")
    pairs = pd.DataFrame({"id": [*np.arange(20).repeat(2), *[20] * 5], "y": [*[1, -1] * 20, *[0] * 5]})
    with pytest.raises(pp.ModelError, match=r"alpha = -0\.75 is not between -0\.25 and 1"):
        pp.geeglm("y ~ 1", pairs, id="id", corstr="exchangeable")
    four = CORRELATIONS["unstructured"](np.array([0, 4]), np.arange(4))
    with pytest.raises(pp.ModelError, match=r"have: alpha.2:3 = 0.9, alpha.2:4 = 0.9, alpha.3:4 = -0.9 cannot hold"):
        four.whiten(np.array([0, 0, 0, 0.9, 0.9, -0.9]), np.ones((1, 4)))


@pytest.mark.parametrize(
    "levels",
    [("case", "control"), ("case", "Control"), ("Well", "ill"), (1, 2), (2, 10), ("yes", "no"), (1, 0)],
    ids=str,
)
def test_a_factor_whose_order_leaves_doubt_is_refused(levels):
    frame = sample()
    labelled = frame.assign(z=pd.Categorical.from_codes(1 - frame.z, levels))
    cohort = labelled.drop(columns=["probability", "ratio"])
    for call in (
        lambda: fit(labelled),
        lambda: pp.compare_sor("y ~ age", labelled, **BINARY),
        lambda: pp.sampling_design(cohort, 100, aux="z", id="id"),
        lambda: pp.sampling_design(cohort, 200, aux="age > 0", id="id", exposure="z"),
    ):
        with pytest.raises(pp.DataError, match=r"does not say which counts as 1.*I\(z == "):
            call()


@pytest.mark.parametrize("labels", [(0, 1), (0.0, 1.0), (False, True), ("No", "Yes"), ("absent", "present")], ids=str)
def test_a_factor_whose_labels_leave_no_doubt_is_taken(labels):
    frame = sample()
    labelled = frame.assign(z=np.array(labels)[frame.z])
    expected = numbers(fit(frame))
    assert_close(numbers(fit(labelled, aux=BINARY["aux"].replace("z", "factor(z)"))), expected, 1e-12)
    assert_close(numbers(fit(labelled.astype({"z": "category"}))), expected, 1e-12)


@pytest.mark.parametrize(
    ("outcome", "column", "options"),
    [
        ("y", "y", BINARY),
        ("factor(y)", "y", BINARY | {"aux": "z ~ age + factor(y)"}),
        ("count", "count", COUNTS | {"aux": "z ~ age + log1p(count)"}),
        ("level", "level", NORMAL | {"method": "ipw_modelled"}),
    ],
)
def test_a_new_outcome_reaches_the_first_stage(outcome, column, options):
    frame = sample()
    changed = frame.assign(**{column: np.where(frame.year == 2, np.roll(frame[column], 1), frame[column])})
    results = fit(frame, outcome, **options).refit(changed[column]), fit(changed, outcome, **options)
    assert_close(*map(numbers, results), 1e-9)
    assert_close(*(own.fixef("aux") for own in results), 1e-9)
    with quietly():
        assert_close(*(pp.bootstrap(own, n=3, seed=1, progress=False).tidy().std_error for own in results), 1e-7)


def test_the_first_stage_is_an_equation():
    result = fit(sample())
    assert_close(result.fixef("aux"), result.first_stage().estimate, 1e-12)
    assert_close(result.vcov("aux"), result.joint_vcov().iloc[:-3, :-3], 1e-10)


def test_a_normal_outcomes_residuals_are_on_the_scale_of_geeglms():
    plain = pp.geeglm("level ~ age + year", frame := sample(), id="id")
    result = fit(frame, "level", **NORMAL | {"ratio": 1, "probability": None})
    for scaled in (False, True):
        assert_close(result.residuals(scaled=scaled), plain.residuals(scaled=scaled), 1e-6, 1e-8)


def test_text_does_not_say_which_label_was_oversampled():
    frame = sample()
    labelled = frame.assign(z=np.where(frame.z == 1, "case", "control"))
    cohort = labelled.drop(columns=["probability", "ratio"])
    for call in (
        lambda: fit(labelled),
        lambda: pp.compare_sor("y ~ age", labelled, **BINARY),
        lambda: pp.sampling_design(cohort, 100, aux="z", id="id"),
        lambda: pp.sampling_design(cohort, 200, aux="age > 0", id="id", exposure="z"),
    ):
        with pytest.raises(pp.DataError, match="z is text"):
            call()
    compared = fit(labelled, aux=BINARY["aux"].replace("z", "I(z == 'case')"))
    ordered = fit(labelled.assign(z=pd.Categorical(labelled.z, ["control", "case"])))
    assert_close([numbers(compared), numbers(ordered)], [numbers(fit(frame))] * 2, 1e-12)
    assert "counts as 1 at 'case'" in str(ordered.summary())


@pytest.mark.parametrize("exposure", [None, "age > 1"])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ratio": "probability", "probability": None}, "varies with the auxiliary variable z"),
        ({"ratio": "ifelse(z == 1, ratio, 1)", "probability": None}, "varies with the auxiliary variable z"),
        ({"ratio": "1 / ratio"}, "contradicts"),
        ({"ratio": "1.2 * ratio", "method": "ipw"}, "contradicts"),
    ],
)
def test_a_ratio_must_describe_the_sampling(exposure, options, cause):
    frame = sample(2, exposure, subjects=2000, size=700)
    fit(frame, ratio="round(ratio, 1)", probability="round(probability, 2)")
    with pytest.raises(pp.DataError, match=cause):
        fit(frame, **options)
