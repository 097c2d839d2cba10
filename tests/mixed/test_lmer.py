import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pyport as pp
from pyport.fit.fit import solution_of
from pyport.numerics import optimiser
from tests.support import load, quietly, r_eval, r_numbers, simulate_groups

SLOPES = "Reaction ~ Days + (Days | Subject)"
TIGHT = "control = lmerControl('bobyqa', optCtrl = list(rhoend = 1e-12))"
STRUCTURES = st.sampled_from(["(x | g0)", "(x || g0) + (1 | g1)", "(1 | g1/g0)", "(x | g0) + (x | g1)"])
SEEDS = st.integers(0, 10_000)


def fit_quietly(formula, frame, **options):
    with quietly():
        return pp.lmer(formula, frame, **options)


@given(STRUCTURES, SEEDS)
def test_row_order_and_labels_do_not_matter(random, seed):
    frame = simulate_groups(seed, (30, 16))
    shuffled = frame.sample(frac=1, random_state=seed).assign(g0=lambda d: "id" + (97 - d.g0).astype(str))
    first, second = (fit_quietly(f"y ~ x + {random}", data) for data in (frame, shuffled))
    assert first.loglik() == pytest.approx(second.loglik(), abs=1e-8)
    assert_allclose(second.fitted().sort_index(), first.fitted(), atol=1e-5)


@given(STRUCTURES, SEEDS, st.sampled_from([1e-6, 3.0, 1e9]))
def test_affine_response_maps_the_estimates(random, seed, factor):
    frame, formula = simulate_groups(seed, (30, 16)), f"y ~ x + {random}"
    plain, mapped = (
        fit_quietly(formula, frame),
        fit_quietly(formula, frame.assign(y=factor * (frame.y + 7 * frame.x))),
    )
    assert_allclose(mapped.fixef() / factor, plain.fixef() + np.array([0, 7]), atol=1e-6)
    assert_allclose(mapped.varcorr().vcov / factor**2, plain.varcorr().vcov, atol=1e-5)


@given(SEEDS, st.sampled_from([1e-6, 1.0, 1e9]), st.sampled_from([0, 2000, 1e5]))
def test_scale_and_origin_of_a_covariate_do_not_matter(seed, factor, origin):
    frame, formula = simulate_groups(seed, (30, 16)), "y ~ x + (x | g0) + (x | g1)"
    plain, moved = (fit_quietly(formula, d, reml=False) for d in (frame, frame.assign(x=factor * (frame.x + origin))))
    assert moved.converged
    assert moved.is_singular() == plain.is_singular()
    assert moved.loglik() == pytest.approx(plain.loglik(), abs=1e-6)
    assert_allclose(
        moved.tidy().loc[1, ["statistic", "df"]].astype(float),
        plain.tidy().loc[1, ["statistic", "df"]].astype(float),
        rtol=1e-4,
    )


@given(STRUCTURES, SEEDS)
def test_weights_are_precisions_and_offsets_shift_the_response(random, seed):
    frame = simulate_groups(seed, (30, 16))
    first = fit_quietly(f"y ~ x + {random}", frame, weights="w", offset="z")
    second = fit_quietly(f"I(y - z) ~ x + {random}", frame, weights=10 * frame.w)
    assert first.loglik() == pytest.approx(second.loglik(), abs=1e-8)
    assert second.sigma() == pytest.approx(first.sigma() * 10**0.5, rel=1e-6)
    assert_allclose(first.vcov(), second.vcov(), rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("spread", [0.5, 1e3, 1e5])
def test_balanced_design_gives_the_anova_estimates(spread):
    rng = np.random.default_rng(1)
    y = spread * rng.normal(size=(40, 1)) + rng.normal(size=(40, 6))
    fit = pp.lmer("y ~ (1 | g)", {"y": y.ravel(), "g": np.arange(40).repeat(6)})
    within = y.var(axis=1, ddof=1).mean()
    assert_allclose(fit.varcorr().vcov, [y.mean(axis=1).var(ddof=1) - within / 6, within], rtol=2e-5)
    assert fit.tidy().df[0] == pytest.approx(39, rel=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_a_start_on_the_boundary_is_escaped(seed):
    fit = fit_quietly("y ~ x + (x | g0)", simulate_groups(seed, (20,), 100))
    _, point, convergence = solution_of(fit).workspace().search(np.zeros((2, 2)))
    assert convergence.converged
    assert point.value == pytest.approx(fit.deviance(), abs=1e-8)


def test_trouble_is_never_silent(sleep, monkeypatch):
    with pytest.warns(pp.SingularFitWarning, match=r"\(1 \| Days\)"):
        fit = pp.lmer("Reaction ~ Days + (1 | Subject) + (1 | Days)", sleep)
    assert fit.is_singular()
    assert fit.varcorr().vcov[1] == 0
    assert "singular" in str(fit.summary())
    with pytest.warns(pp.RankWarning, match="dropped: Days"):
        assert pp.lmer("Reaction ~ I(2 * Days) + Days + (1 | Subject)", sleep).aliased == ["Days"]
    with pytest.warns(pp.ConvergenceWarning, match="not identified"):
        pp.lmer("Reaction ~ Days + (1 | Subject) + (1 | twin)", sleep.assign(twin=sleep.Subject))
    with pytest.warns(pp.DataWarning, match="no value in 18 of 180"):
        assert pp.lmer("Reaction ~ sqrt(Days - 1) + (1 | Subject)", sleep).nobs() == 162
    monkeypatch.setattr(optimiser, "MAX_ITERATIONS", 1)
    with pytest.warns(pp.ConvergenceWarning, match="did not converge"):
        assert not pp.lmer("y ~ x + (x | g0)", simulate_groups(1)).glance().converged[0]


@pytest.mark.parametrize(
    ("formula", "change", "options", "message"),
    [
        (SLOPES, {"Subject": "a"}, {}, "only one level"),
        (SLOPES, {"Subject": np.arange(180) // 2}, {}, "180 random effects"),
        (SLOPES, {"Days": np.r_[np.inf, np.ones(179)]}, {}, "Days must be finite.*row 0"),
        ("Reaction ~ log(Days) + (1 | Subject)", {}, {}, r"log\(Days\) must be finite"),
        (SLOPES, {"Reaction": "slow"}, {}, "must be numeric.*'slow'"),
        (SLOPES, {"Reaction": 1.5}, {}, "constant"),
        (SLOPES, {"Reaction": np.nan}, {}, "No row is complete: Reaction"),
        ("Reaction ~ (1 | Subject)", {"Reaction": np.arange(180) // 10}, {}, "residual variance is zero"),
        (SLOPES, {"Days": ["<1", *"123456789"] * 18}, {}, "row 0 holds '<1'"),
        (SLOPES, {"Days": [1, "a"] * 90}, {}, "numbers only or text only"),
        (SLOPES, {}, {"weights": "Days - 1"}, "must not be negative.*-1 in row 0"),
        (SLOPES, {}, {"weights": [1, 2]}, "one value for each of the 180 rows"),
        (SLOPES, {}, {"weights": pd.Series(1.0, range(1, 181))}, "index"),
        (SLOPES, {}, {"subset": "Days"}, "true or false"),
        (SLOPES, {}, {"subset": "Days > 99"}, "no rows"),
        (SLOPES, {}, {"contrasts": {"Days": "sum"}}, "not a factor"),
        (SLOPES, {}, {"reml": "no"}, "True or False"),
        (SLOPES, {"Days": np.r_[np.nan, np.arange(179)]}, {"na_action": "fail"}, "Days is missing in 1"),
        ("Reaction ~ Days", {}, {}, "no random term"),
        ("cbind(Reaction, Days) ~ (1 | Subject)", {}, {}, "single column"),
    ],
)
def test_impossible_models_name_the_cause(sleep, formula, change, options, message):
    with pytest.raises(pp.PyportError, match=message):
        pp.lmer(formula, sleep.assign(**change), **options)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda d: d.convert_dtypes(),
        lambda d: pa.Table.from_pandas(d).to_pandas(types_mapper=pd.ArrowDtype),
        lambda d: d.astype(object),
        lambda d: d.astype({"Subject": str, "Days": "float32"}).set_axis([0] * 180),
        lambda d: d.assign(Subject=d.Subject.astype(int) + 2**60),
        lambda d: d.assign(Days=pd.Timestamp("1970-01-01") + pd.to_timedelta(d.Days, "D")),
    ],
)
def test_frames_of_any_kind_give_the_same_fit(sleep, convert):
    assert_allclose(pp.lmer(SLOPES, convert(sleep)).fitted(), pp.lmer(SLOPES, sleep).fitted())


def test_a_fit_owns_its_data_and_pickles(sleep):
    original = sleep.copy(deep=True)
    fit = pp.lmer("Reaction ~ poly(Days, 2) + (Days | Subject)", sleep)
    pd.testing.assert_frame_equal(sleep, original)
    copy = pickle.loads(pickle.dumps(fit))
    sleep.loc[:, "Reaction"] = 0.0
    for result in (fit.fixef(), fit.fitted()):
        result.iloc[:] = 0
    assert str(fit.summary()) == str(copy.summary())
    assert_allclose(copy.predict(original), fit.fitted())


def test_fits_in_threads_agree():
    frames = [simulate_groups(seed, (200, 120), 1500) for seed in range(6)]

    def loglik(frame):
        return pp.lmer("y ~ x + (x | g0) + (1 | g1)", frame).loglik()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(loglik, frames)) == list(map(loglik, frames))


def test_missing_rows_line_up_with_the_callers(sleep):
    sleep = sleep.set_axis(range(1000, 1180))
    sleep.loc[[1003, 1050], "Days"] = np.nan
    assert list(pp.lmer(SLOPES, sleep).fitted().index) == list(sleep.dropna().index)
    padded = pp.lmer(SLOPES, sleep, na_action="exclude")
    assert list(padded.residuals().isna()) == list(sleep.Days.isna()) == list(padded.predict(sleep).isna())
    assert "2 rows were dropped for missing values" in str(padded.summary())


@pytest.mark.parametrize(
    "term",
    ["I(Days - mean(Days))", "I(scale(Days)^2)", "log(2 + poly(Days, 2))", "ns(scale(Days), 3)", "cut(Days, 3)",
     "as.numeric(factor(Days))", "relevel(factor(Days %/% 3), '1')", "ordered(Days)", "I(Days > median(Days))",
     "factor(Days > 4, labels = c('early', 'late'))", "offset(Days / max(Days))"],
)  # fmt: skip
def test_prediction_reuses_fitted_constants(sleep, term):
    fit = pp.lmer(f"Reaction ~ {term} + (1 | Subject)", sleep)
    rows = [178, 9, 47]
    assert_allclose(fit.predict(sleep.loc[rows].astype({"Subject": int})), fit.fitted()[rows])


def test_prediction_of_new_levels_and_offsets(sleep):
    fit = pp.lmer("Reaction ~ factor(Days) + (1 | Subject)", sleep, offset="2 * Days")
    new = pd.DataFrame({"Days": [3, 3], "Subject": ["308", "new"]})
    with pytest.raises(pp.DataError, match=r"'new'.*allow_new_levels"):
        fit.predict(new)
    assert fit.predict(new, allow_new_levels=True)[0] == pytest.approx(fit.fitted()[3])
    assert fit.predict(new, allow_new_levels=True)[1] == fit.predict(new[["Days"]], re_form="NA")[0]
    with pytest.raises(pp.DataError, match="level '12'"):
        fit.predict(new.assign(Days=12), re_form="NA")
    with pytest.raises(pp.DataError, match="offset"):
        pp.lmer(SLOPES, sleep, offset=np.ones(180)).predict(sleep)
    with pytest.warns(pp.RankWarning, match="arbitrary"):
        fit_quietly("Reaction ~ Days + twice + (1 | Subject)", sleep.assign(twice=2 * sleep.Days)).predict(
            sleep.assign(twice=1)
        )


def test_a_level_keeps_its_identity_when_its_column_changes_type(sleep):
    sleep["Subject"] = (sleep.Subject.cat.codes.astype(int) + 1) * 100_000
    fit = pp.lmer(SLOPES, sleep)
    assert_allclose(fit.predict(sleep.astype({"Subject": float})), fit.fitted())


def test_simulations_have_the_models_moments(sleep):
    fit = pp.lmer(SLOPES, sleep, weights="Days + 1")
    draws = fit.simulate(20_000, seed=1).iloc[:10]
    z = np.c_[np.ones(10), np.arange(10)]
    expected = z @ solution_of(fit).variances.terms[0].covariance @ z.T + np.diag(fit.sigma() ** 2 / np.arange(1, 11))
    assert_allclose(draws.mean(axis=1), fit.predict(re_form="NA")[:10], atol=2)
    assert_allclose(np.cov(draws), expected, atol=0.04 * expected.max())
    assert_allclose(fit.simulate(4000, seed=1, use_u=True).mean(axis=1), fit.fitted(), atol=4)
    pd.testing.assert_frame_equal(fit.simulate(2, seed=3), fit.simulate(2, seed=3))


@pytest.mark.r
def test_methods_match_r(sleep):
    sleep = sleep.assign(w=np.arange(180) % 3 + 1.0, half=np.arange(180) % 10 // 5)
    formula = "Reaction ~ 1 + ns(Days, 2) + (Days || Subject) + (1 | half:Subject)"
    fit, new = pp.lmer(formula, sleep, weights="w"), sleep.assign(Days=sleep.Days + 4)
    r_eval(f"m <<- lmer({formula}, d, weights = w, {TIGHT}); NULL", sleep)
    for ours, theirs in [
        (fit.predict(new), "predict(m, d)"),
        (fit.predict(new, re_form="NA"), "predict(m, d, re.form = NA)"),
        (fit.predict(new, re_form="~(1 | Subject)"), "predict(m, d, re.form = ~(1 | Subject))"),
        (fit.residuals(), "residuals(m)"),
        (fit.residuals("pearson", scaled=True), "residuals(m, 'pearson', scaled = TRUE)"),
        (fit.coef()["Subject"].to_numpy().T.ravel(), "unlist(coef(m)$Subject)"),
        (fit.varcorr().sdcor, "as.data.frame(VarCorr(m))$sdcor"),
        (fit.loglik(reml=False), "logLik(m, REML = FALSE)"),
        (fit.df_residual(), "df.residual(m)"),
    ]:
        assert_allclose(ours, r_numbers(theirs, new), rtol=1e-5, atol=1e-4, err_msg=theirs)
    assert list(fit.ranef()["half:Subject"].index) == r_eval("rownames(ranef(m)[['half:Subject']])")


@pytest.mark.r
@pytest.mark.parametrize(
    ("data", "formula", "reml"),
    [
        ("sleepstudy", SLOPES, True),
        ("nlme::Machines", "score ~ Machine + (0 + Machine | Worker)", False),
        ("lme4::Pastes", "strength ~ cask + (1 | batch/cask)", True),
        ("lme4::Penicillin", "diameter ~ (1 | sample) + (1 | plate)", True),
    ],
)
def test_summary_reads_as_lmertest_prints_it(data, formula, reml):
    frame = load(data)
    code = f"capture.output(summary(lmerTest::lmer({formula}, d, REML = {str(reml).upper()}, {TIGHT})))"
    theirs, ours = r_eval(code, frame), str(pp.lmer(formula, frame, reml=reml).summary()).splitlines()
    assert [line.split() for line in ours[ours.index("") :]] == [line.split() for line in theirs[theirs.index("") :]]


def test_fitting_needs_no_r_and_an_audit_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PYPORT_CACHE", str(tmp_path))
    code = f"import pyport as pp; m = pp.lmer('{SLOPES}', pp.dataset('sleepstudy')); print(m.summary()); pp.audit(m)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "1743.6" in result.stdout
    assert "RNotFoundError" in result.stderr
    assert "pyport r install" in result.stderr
