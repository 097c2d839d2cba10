"""The audit can fail, and R cannot take Python down."""

from dataclasses import replace

import numpy as np
import pytest

import pyport as pp
from pyport.fit.fit import solution_of
from pyport.parity import installation
from pyport.parity.session import call_r
from pyport.parity.tolerances import KNOWN_FAULTS, RULES
from pyport.results.estimates import Estimates
from tests.support import TESTS, r_eval

SLOPES = "Reaction ~ Days + (Days | Subject)"


def differing(report):
    assert not report.passed
    assert not report
    assert "FAILED" in str(report)
    return set(report.table().query("verdict == 'differs'").quantity)


def altered(fit, **changes):
    return type(fit)(fit.call, replace(solution_of(fit), **changes))


def passed_off_as(wrong, right):
    """The wrong fit, claiming to have been given the right one's call and data."""
    design = replace(solution_of(wrong).design, specification=solution_of(right).design.specification)
    return type(wrong)(right.call, replace(solution_of(wrong), design=design))


def scaled(fit, estimate=1.0, std_error=1.0, variance=1.0, loglik=1.0):
    own = solution_of(fit)
    fixed, estimates = own.fixed, own.estimates
    estimates = Estimates.of(
        {estimates.main: (own.design, fixed.kept)},
        fixed.values * estimate,
        fixed.covariance * std_error,
        estimates.convergence,
        estimates.log_likelihood * loglik,
    )
    return altered(fit, estimates=estimates, effects=replace(own.effects, covariance=own.effects.covariance * variance))


@pytest.mark.r
@pytest.mark.parametrize("quantity", ["estimate", "std_error", "variance", "loglik"])
def test_a_perturbed_number_differs(sleep, quantity):
    assert quantity in differing(pp.audit(scaled(pp.lmer(SLOPES, sleep), **{quantity: 1.0005})))


@pytest.mark.r
def test_a_wrong_baseline_differs(sleep):
    sleep["half"] = np.where(sleep.Days < 5, "a", "B")
    formula = "Reaction ~ half + (1 | Subject)"
    wrong = pp.lmer(formula, sleep.astype({"half": "category"}))  # Python's order puts B first.
    report = pp.audit(passed_off_as(wrong, pp.lmer(formula, sleep)))
    assert "estimate" in differing(report)
    assert {"only pyport has this", "only R has this"} <= set(report.table().note)


@pytest.mark.r
def test_a_dropped_row_differs(sleep):
    wrong = pp.lmer(SLOPES, sleep, subset=np.arange(180) != 7)
    assert {"nobs", "rows"} <= differing(pp.audit(passed_off_as(wrong, pp.lmer(SLOPES, sleep))))


@pytest.mark.r
def test_a_worse_optimum_differs(sleep):
    fit = pp.lmer(SLOPES, sleep)
    own = solution_of(fit)
    worse = scaled(fit, variance=1.2, loglik=own.workspace().value(1.2 * own.effects.covariance) / fit.deviance())
    assert {"loglik", "variance"} <= differing(pp.audit(worse))


@pytest.mark.r
def test_default_r_stopping_short_and_lmertests_fault_are_told_apart(sleep):
    table = pp.audit(pp.lmer("Reaction ~ year + (year | Subject)", sleep.assign(year=sleep.Days + 2000))).table()
    assert set(table.query("quantity == 'loglik'").verdict) == {"match-converged"}
    tests = table.query("quantity == 'df'")
    assert set(tests.note) == {KNOWN_FAULTS["lmertest-derivatives"]}
    np.testing.assert_allclose(tests.pyport, 17, rtol=1e-5)  # Exact for this balanced design.
    assert (tests.r_converged > 20).all()


@pytest.mark.r
def test_awkward_names_and_levels_stay_text(sleep, tmp_path):
    marker = tmp_path / "ran"
    name, level = f'"); file.create("{marker}"); (" <b>é', f"`'\\\n{marker}"
    frame = sleep.assign(**{name: np.where(sleep.Days < 5, level, "NA"), "if": sleep.Subject})
    report = pp.audit(pp.lmer(f"Reaction ~ `{name}` + (1 | `if`)", frame))
    assert report.passed, report
    assert not marker.exists()
    assert "<b>" not in report._repr_html_()


@pytest.mark.r
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("Sys.sleep(60)", "within 3 seconds"),
        ("tools::pskill(Sys.getpid(), 9)", "ended unexpectedly"),
        ("stop('no')", "no"),
    ],
)
def test_python_outlives_r(code, message):
    assert r_eval("1") == [1]
    with pytest.raises(pp.RError, match=message):
        call_r(TESTS / "r" / "helpers.R", "evaluate", code=code, columns={}, timeout=3)
    assert r_eval("1 + 1") == [2]


@pytest.mark.r
def test_the_users_own_r_is_used_when_named(sleep, tmp_path, monkeypatch):
    own = installation.find_installation()
    for name, value in (
        own.environment() | {"PYPORT_CACHE": str(tmp_path), "PYPORT_R_PYTHON": str(own.python)}
    ).items():
        monkeypatch.setenv(name, value)
    assert installation.find_installation().prefix is None
    assert pp.audit(pp.lmer(SLOPES, sleep)).passed


def test_docs_list_every_tolerance_and_fault():
    page = "".join((TESTS.parent / "docs" / name).read_text() for name in ("tolerances.md", "differences.md"))
    rows = [line for line in page.splitlines() if line.startswith("| `")]
    for name, rule in RULES.items():
        tolerance = (
            f"| {rule.tolerance:.0e} |".replace("e-0", "e-").replace("e+00", "") if rule.tolerance else "| exact |"
        )
        assert any(f"`{name}`" in row and tolerance in row for row in rows), name
    for name in KNOWN_FAULTS:
        assert f"`{name}`" in page
