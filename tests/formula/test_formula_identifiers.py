"""Identifiers keep every digit."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pyport as pp
from tests.support import assert_close

FIRST = 123456789012345601
FORMS = {
    "Int64": lambda columns: pd.DataFrame(columns | {"id": pd.array(columns["id"], "Int64")}),
    "UInt64": lambda columns: pd.DataFrame(columns | {"id": pd.array(columns["id"], "UInt64")}),
    "objects": lambda columns: pd.DataFrame(columns | {"id": np.array(columns["id"], dtype=object)}),
    "decimals": lambda columns: pd.DataFrame(columns | {"id": [own and Decimal(own) for own in columns["id"]]}),
    "categorical": lambda columns: pd.DataFrame(columns | {"id": pd.Categorical(pd.array(columns["id"], "Int64"))}),
    "dict": dict,
    "dict with NaN": lambda columns: columns | {"id": [own or np.nan for own in columns["id"]]},
    "polars": pl.DataFrame,
    "Arrow": pa.table,
}


def columns_of(sleep, first=FIRST):
    ids = [first + code for code in sleep.Subject.cat.codes.tolist()]
    return {"id": [None, *ids[1:]], "Days": sleep.Days.to_numpy(), "Reaction": sleep.Reaction.to_numpy()}


@pytest.mark.parametrize("form", FORMS)
def test_long_identifiers_stay_apart_when_one_is_missing(sleep, form):
    data, expected = FORMS[form](columns_of(sleep)), pp.lmer("Reaction ~ Days + (1 | Subject)", sleep[1:])
    for group in ("interaction(id, Days >= 0)", "factor(id)", "as.numeric(id)", "id"):
        fit = pp.lmer(f"Reaction ~ Days + (1 | {group})", data)
        assert_close(fit.loglik(), expected.loglik(), 1e-9)
        assert_close(fit.predict(data, allow_new_levels=True)[1:], expected.fitted(), 1e-7)
    assert fit.ranef()["id"].index.tolist() == [str(FIRST + i) for i in range(18)]


@pytest.mark.parametrize("dtype", [np.uint64, object])
def test_identifiers_past_int64(sleep, dtype):
    ids = [2**64 - 18 + code for code in sleep.Subject.cat.codes.tolist()]
    fit = pp.lmer("Reaction ~ Days + (1 | id)", sleep.assign(id=np.array(ids, dtype=dtype)))
    assert fit.ranef()["id"].index.tolist() == [str(own) for own in sorted(set(ids))]


SUBSETS = {
    f"id != {FIRST + 1}": 169,
    f'id != "{FIRST + 1}"': 169,
    f"id > {FIRST + 9}": 80,
    f"!(id %in% c({FIRST + 2}, {FIRST + 3}))": 159,
    "id > 5": 179,
}


@pytest.mark.parametrize("subset", SUBSETS)
def test_comparisons_are_exact(sleep, subset):
    assert len(pp.lmer("Reaction ~ Days + (1 | id)", columns_of(sleep), subset=subset).fitted()) == SUBSETS[subset]


@pytest.mark.r
@pytest.mark.parametrize("subset", SUBSETS)
def test_r_gets_every_digit(sleep, subset):
    assert pp.audit(pp.lmer("Reaction ~ Days + (1 | id)", columns_of(sleep), subset=subset)).passed


def test_ifelse_keeps_the_digits(sleep):
    assert len(pp.lm("Reaction ~ factor(ifelse(Days < 1, 0, id))", columns_of(sleep)).coef()) == 19


@pytest.mark.r
def test_negative_identifiers(sleep):
    fit = pp.lmer("Reaction ~ Days + (1 | id)", columns_of(sleep, -FIRST), subset=f"id > -{FIRST - 9}")
    assert len(fit.fitted()) == 80
    assert pp.audit(fit).passed


def test_digits_are_never_lost_unnoticed(sleep):
    fit = pp.lmer("Reaction ~ Days + (1 | id)", columns_of(sleep))
    with pytest.raises(pp.DataError, match="Int64"):
        fit.predict({"id": [float(FIRST)], "Days": [1]}, allow_new_levels=True)
    with pytest.raises(pp.FormulaError, match="too many digits"):
        pp.lm("Reaction ~ factor(id %% 2)", columns_of(sleep))
