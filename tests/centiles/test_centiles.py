"""The algebra of `gamlss` and its distributions, LMS tables, and what they refuse."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.stats import lognorm, norm

import pyport as pp
from tests.support import assert_close, quietly
from tests.support.centiles import skewed

PROBABILITIES = np.array([0.01, 0.2, 0.5, 0.9, 0.999])


def fit(frame, term="pb(age)", **options):
    with quietly():
        return pp.gamlss(f"y ~ {term}", frame, **{"sigma_formula": f"~ {term}", "family": "BCCGo"} | options)


@settings(max_examples=25)
@given(st.sampled_from(["BCCG", "BCT", "BCPE"]), st.floats(0.05, 0.6), st.floats(-2, 2), st.floats(1.2, 6))
def test_distributions_are_coherent(family, sigma, nu, tau):
    tau = None if family == "BCCG" else tau + 2 * (family == "BCT")
    own = pp.distribution(family, 5, sigma, nu, tau)
    y = own.ppf(PROBABILITIES)
    assert_close(own.cdf(y), PROBABILITIES, 1e-7)
    assert_close(own.zscore(y), norm.ppf(PROBABILITIES), 0, 1e-6)
    assert_close(quad(own.pdf, y[1], y[3], points=[5])[0], 0.7, 1e-5)
    assert_close(pp.distribution(family, 0.2, sigma, -nu, tau).cdf(1 / y), 1 - PROBABILITIES, 1e-6)


def test_special_cases():
    y, plain = np.array([2.0, 5, 9]), pp.distribution("BCCG", 5, 0.3, 0.7)
    assert_close(pp.distribution("BCCG", 5, 0.3, 0).pdf(y), lognorm(0.3, scale=5).pdf(y), 1e-10)
    assert_close(pp.distribution("BCPE", 5, 0.3, 0.7, 2).pdf(y), plain.pdf(y), 1e-10)
    assert_close(pp.distribution("BCT", 5, 0.3, 0.7, 1e7).pdf(y), plain.pdf(y), 1e-5)


@settings(max_examples=8)
@given(st.integers(0, 1000), st.floats(0.1, 50))
def test_order_and_units_change_nothing(seed, unit):
    frame = skewed().sample(300, random_state=seed)
    first, second = fit(frame), fit(frame.assign(y=unit * frame.y, age=3 + 12 * frame.age)[::-1])
    assert first.converged
    assert_close(second.centiles([39, 99]), unit * first.centiles([3, 8]), 1e-5)
    assert_close(second.deviance(), first.deviance() + 600 * np.log(unit), 0, 1e-2)


def test_a_heavier_penalty_leads_to_the_straight_line():
    fits = [fit(skewed(), f"pb(age, lambda = {lam})") for lam in (1, 1e3, 1e6, 1e13)]
    assert (np.diff([own.edf().sum() for own in fits]) < 0).all()
    assert_close(fits[-1].deviance(), fit(skewed(), "age").deviance(), 0, 1e-3)


def test_the_two_kinds_of_weights():
    frame = skewed().assign(w=1 + np.arange(400) % 3)
    counted, repeated = fit(frame, weights="w", weight_type="frequency"), fit(frame.loc[frame.index.repeat(frame.w)])
    assert_close([counted.deviance(), *counted.edf()], [repeated.deviance(), *repeated.edf()], 1e-5)
    assert_close(counted.q_stats(), repeated.q_stats(), 1e-3, 1e-3)
    first, second = (fit(frame, weights=f"w * {unit}") for unit in (0.7, 1234.5))
    assert_close(first.centiles([3, 8]), second.centiles([3, 8]), 1e-7)
    assert_close(first.vcov(), second.vcov())
    with pytest.warns(pp.DataWarning, match="taken as sampling weights"):
        pp.gamlss("y ~ age", frame, weights="w")


@pytest.mark.parametrize(("family", "named"), [("BCCGo", None), ("BCTo", "BCT")])
def test_an_exported_table_gives_the_same_scores(family, named):
    frame = skewed()
    found = fit(frame, family=family)
    scores = pp.lms_zscores(found.lms_table(frame.age.sort_values()), frame, y="y", age="age", family=named)
    assert_close(scores, found.zscores(), 0, 1e-3)


def test_a_published_table():
    table = pd.DataFrame(
        {"Sex": ["f", "f", "m", "m"], "Age": [0, 2, 0, 2], "L": [1, 1, 0, 0], "M": [4, 6, 5, 5], "S": 0.1}
    )
    frame = pd.DataFrame({"sex": ["f", "m", "m"], "age": [1, 1, 3], "kg": [5.5, 5 * np.exp(0.2), 5]})
    with pytest.warns(pp.DataWarning, match="outside the table"):
        assert_close(pp.lms_zscores(table, frame, y="kg", age="age", by="sex"), [1, 2, np.nan], 1e-12)


def test_charts_and_summary():
    frame = skewed()
    found = fit(frame, "pb(age) + sex")
    axes = found.chart([3, 97], at={"sex": "f"}, track=frame[:4]).axes[0]
    assert [len(line.get_xdata()) for line in axes.lines] == [(frame.sex == "f").sum(), 400, 400, 4]
    assert len(found.worm_plot().axes) == 4
    assert "family BCCGo" in str(found.summary())
    with pytest.raises(pp.ModelError, match="also depend on sex"):
        found.centiles([5])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(y - 12) ~ pb(age)", {}, "positive measurements"),
        ("y ~ pb(age) + (1 | sex)", {}, "no random terms"),
        ("y ~ pb(age)", {"tau_formula": "~ age"}, "has no tau"),
        ("y ~ pb(age)", {"sigma_formula": "y ~ age"}, "one-sided"),
        ("y ~ pb(age)", {"weights": "age", "weight_type": "frequency"}, "must be whole"),
        ("y ~ pb(age, df = -1)", {}, "negative"),
        ("y ~ pb(age)", {"family": "BCG"}, "BCCG"),
    ],
)
def test_bad_input(formula, options, message):
    with pytest.raises(pp.PyportError, match=message):
        pp.gamlss(formula, skewed(), **options)


def test_predictions_for_new_rows_warn_outside_the_data_and_need_a_positive_median():
    found = fit(skewed(), family="BCCG")
    assert_close(found.predict(skewed()), found.predict(), 1e-6)
    with pytest.warns(pp.DataWarning, match="outside the fitted range") as caught:
        assert list(found.predict({"age": [11]})) == ["mu", "sigma", "nu"]
    assert len(caught) == 1
    for method in (found.predict, found.distribution):
        with pytest.raises(pp.ModelError, match="median is not positive"):
            method({"age": [-100]})


def test_prediction_errors_need_equations_without_curves():
    found = fit(skewed(), "age")
    row = np.array([1, 5])
    errors = found.predict({"age": [5]}, type="link", se_fit=True)["sigma", "se_fit"]
    assert_close(errors, [np.sqrt(row @ found.vcov("sigma") @ row)], 1e-10)
    with pytest.raises(pp.MissingPartError, match="centile_errors"):
        fit(skewed()).predict(se_fit=True)


def test_an_offset_alone_fixes_a_parameter():
    frame = skewed()
    found = fit(frame, "age", family="NO", sigma_formula="~ 0 + offset(log(age))")
    assert_close(found.coef(), pp.lm("y ~ age", frame, weights="1 / age^2").coef(), 1e-7)
    assert_close(found.predict().sigma, frame.age, 1e-12)
    assert found.coef("sigma").empty and "edf 0" in str(found.summary())


def test_lms_chooses_again_in_an_update_but_not_in_a_bootstrap():
    frame = skewed().eval("age = age ** 4")  # So that the best power is inside the range searched.
    with quietly():
        found = pp.lms("y ~ age", frame, families=["no", "BCCGo"], power="search")
        half = found.update(data=frame[:200])
        chosen = pp.bootstrap(found, lambda own: [own.power, len(own.edf())], n=3, seed=1, progress=False)
    assert half.call.model == "lms" and half.power != found.power
    assert list(half.candidates.index) == ["BCCGo", "NO"]
    assert chosen.replicates.to_numpy().tolist() == [[found.power, 3]] * 3


def test_a_distribution_does_not_share_the_fit_s_arrays():
    found = fit(skewed(), family="BCCG")
    before = found.zscores()
    found.distribution().mu[:] = 1
    assert found.zscores().equals(before)


def test_an_unfinished_fit_warns(monkeypatch):
    monkeypatch.setattr("pyport.centiles.solver.MAX_CYCLES", 2)
    with pytest.warns(pp.ConvergenceWarning, match="did not converge"):
        pp.gamlss("y ~ pb(age)", skewed())
