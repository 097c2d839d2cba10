"""Contrasts from a column, from `C()` and as defaults."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import pyport as pp
from pyport.column_contrasts import contrasts_of, with_contrasts
from pyport.fit.fit import solution_of
from pyport.parity.transfer import data_hash, describe_call, describe_data
from pyport.parity.validation.suite import SUITE
from tests.support import assert_close, quietly

MIXED = "Reaction ~ phase + diag(phase | Subject)"
SUMMED = [295.052947222, -32.883126852, -1.666317593]  # R's, as is the likelihood.
LOGLIK = -888.8760072


@pytest.fixture
def plain(sleep):
    codes = np.minimum(sleep.Days.astype(int) // 3, 2)
    return sleep.assign(phase=pd.Categorical.from_codes(codes, ["early", "middle", "late"]))


@pytest.fixture
def summed(plain):
    return plain.assign(phase=with_contrasts(plain.phase, "contr.sum"))


def test_contrasts_travel_with_their_column(summed, tmp_path):
    for moved in (
        summed[summed.Days > 0].dropna(),
        summed.rename(columns={"Days": "day"}).assign(one=1),
        summed.merge(summed[["Subject"]].drop_duplicates()),
        pd.concat([summed, summed]),
        pickle.loads(pickle.dumps(summed)),
    ):
        assert contrasts_of(moved.phase) == "contr.sum"
    summed.to_parquet(tmp_path / "d.parquet")
    assert "contr" not in str(summed.phase)


def test_contrasts_lapse_when_the_levels_change(summed):
    levels = summed.phase.cat
    for changed in (
        levels.reorder_categories(["late", "middle", "early"]),
        levels.rename_categories(str.upper),
        levels.add_categories("never"),
        summed.phase[summed.Days > 2].cat.remove_unused_categories(),
    ):
        assert contrasts_of(changed) is None
    with pytest.warns(pp.DataWarning, match="contrasts are dropped"):
        assert pp.lm("Reaction ~ phase", summed, subset="Days > 2").coef().index[1] == "phaselate"


def test_each_way_reaches_fixed_and_random_terms(plain, summed):
    matrix = plain.assign(phase=with_contrasts(plain.phase, [[1, 0], [0, 1], [-1, -1]]))
    for fit in (
        pp.lmer(MIXED, summed),
        pp.lmer(MIXED, matrix),
        pp.lmer(MIXED, plain, contrasts="contr.sum"),
        pp.lmer(MIXED.replace("phase", "C(phase, sum)"), plain),
    ):
        assert_close(fit.fixef(), SUMMED, 1e-7)
        assert_close([fit.loglik(), fit.update(". ~ .").loglik()], LOGLIK, 1e-7)
        late = plain[plain.Days > 7].astype({"phase": str})
        assert_close(fit.predict(late), fit.fitted()[late.index], 1e-9)


def test_the_command_line_takes_default_contrasts(plain, tmp_path):
    plain.to_parquet(path := tmp_path / "d.parquet")
    command = [sys.executable, "-m", "pyport", "fit", "lm", "Reaction ~ phase", path, "--contrast", "sum"]
    assert "phase1" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


TERMS = ["C(f, sum)", "C(f, contr.sum)", "C(f, 'contr.SAS')", "C(f, helmert, 2)", "C(f, base = 2)", "C(f, poly, 1)"]
TERMS += ["C(f, treatment, 2, base = 3)", "C(f, contr.treatment(4, base = 2))", "C(f, contr.sum(4))", "C(f)"]
TERMS += ["C(f, c(1, -1, 0, 0))", "C(f, c(1, -1, 0, 0), 1)", "C(f, cbind(a = c(1, -1, 0, 0), b = c(0, 1, 2, -3)), 2)"]
TERMS += ["C(Days, contr = sum)", "C(Days > 3, sum)", "C(text, sum) * Days", "C(ordered(f))"]
TERMS += ["own", "factor(own)", "as.factor(own)", "relevel(own, 2)", "as.ordered(own)", "I(Days > 3) + text"]


@pytest.mark.r
@pytest.mark.parametrize("defaults", [None, ("contr.treatment", "contr.sum")], ids=["R's", "pair"])
@pytest.mark.parametrize("term", TERMS)
def test_columns_and_names_are_r_s(sleep, term, defaults):
    text = pd.Series(list("abcd")).take(sleep.Days.astype(int) % 4).to_numpy()
    data = sleep.assign(text=text, f=pd.Categorical(text), own=with_contrasts(pd.Categorical(text), "helmert"))
    assert pp.audit(pp.lm(f"Reaction ~ {term}", data, contrasts=defaults)).passed


@pytest.mark.r
def test_r_gets_them_in_random_terms(plain, summed):
    assert pp.audit(pp.lmer(MIXED, summed, contrasts={"phase": "helmert"})).passed
    assert pp.audit(pp.lmer(MIXED + " + I(Days > 7)", plain.astype({"phase": str}), contrasts="contr.sum")).passed
    assert pp.audit(pp.lmer(MIXED, plain)).passed


@pytest.mark.r
@pytest.mark.parametrize("model", ["gamlss", "sor", "ace", "geeglm", "svymix", "growth_outcome"])
def test_they_reach_every_kind_of_model(model):
    check = next(own for own in SUITE if own.model == model)
    data = check.data()
    bands = pd.Categorical.from_codes(np.random.default_rng(1).integers(3, size=len(data)), list("abc"))
    formula = f"{check.formula} + band"
    with quietly():
        by_column = getattr(pp, model)(formula, data.assign(band=with_contrasts(bands, "sum")), **check.options)
        by_default = getattr(pp, model)(formula, data.assign(band=bands), contrasts="sum", **check.options)
        later = by_column.update(data=data.assign(band=bands), contrasts="sum")
        for fit in (by_column, by_default, by_default.update(), later):
            assert fit.tidy().term.str.contains("band1").any()
        assert pp.audit(by_column).passed


def test_a_recording_notices_other_contrasts(plain, summed):
    designs = [
        solution_of(pp.lm("Reaction ~ phase", data, contrasts=own)).design
        for data, own in ((plain, None), (summed, None), (plain, "sum"))
    ]
    assert len({(data_hash(describe_data(own)), str(describe_call(own))) for own in designs}) == 3


@pytest.mark.parametrize(
    ("term", "contrasts", "message"),
    [
        ("C(phase, summ)", None, "contr.sum"),
        ("C(phase, sum, base = 2)", None, "base needs treatment"),
        ("C(phase, c(1, 1, 1))", None, "depend on each other"),
        ("C(phase, c(1, 0))", None, "one row for each"),
        ("phase", "contr.summ", "contr.sum"),
        ("phase", 3, "must be a name"),
    ],
)
def test_bad_contrasts_are_refused(plain, term, contrasts, message):
    with pytest.raises(pp.PyportError, match=message):
        pp.lm(f"Reaction ~ {term}", plain, contrasts=contrasts)
