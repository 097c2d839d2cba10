"""What the formula front end refuses."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyport as pp
from pyport.formula.arguments import FUNCTIONS
from pyport.formula.design import build_design
from pyport.formula.specification import specify
from tests.support import quietly

FRAME = pd.DataFrame(
    {"y": np.arange(12.0), "weight": [np.nan, *np.sin(range(11))], "a": list("pqr") * 4, "g": [0, 1] * 6}
)


def design(formula, frame=FRAME):
    with quietly():
        return build_design(specify(formula, frame))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ wieght", "no column 'wieght'. Did you mean 'weight'"),
        ("y ~ sqtr(weight)", r"cannot call sqtr\(\). Did you mean 'sqrt'"),
        ("y ~ system('ls')", "cannot call system"),
        ("y ~ __import__('os').system('ls')", "Cannot read"),
        ("y ~ a; q()", "';' is unexpected"),
        ("y ~ my weight", "backticks"),
        ("y ~ (a", "ends too early"),
        ("~ a", "not a model formula"),
        ("y ~ a + y", "also on the right"),
        ("y ~ a + 1 | g", "in brackets"),
        ("y ~ a * (1 | g)", "on its own"),
        ("y ~ (1 | g + a)", "not a grouping factor"),
        ("y ~ (0 | g)", "needs an intercept or a slope"),
        ("y ~ cs(a | g, het = TRUE)", "hom = TRUE or FALSE"),
        ("y ~ 2 * weight", "inside I"),
        ("y ~ weight^0.5", "inside I"),
        ("y ~ a - offset(g)", "term of its own"),
        ("y ~ log(a)", "needs numbers"),
        ("y ~ poly(weight, 2)", "no missing values"),
        ("y ~ poly(g, 2)", "distinct values"),
        ("y ~ ns(y, dg = 2)", "no argument 'dg'"),
        ("y ~ I(weight - mean(weight))", "na.rm = TRUE"),
        ("y ~ I(g == c(0, 1))", "%in%"),
        ("y ~ relevel(factor(a), 'Q')", "Did you mean 'q'"),
        ("y ~ factor(g > 5)", "only the level 'FALSE'"),
    ],
)
def test_errors_name_the_cause(formula, message):
    with pytest.raises(pp.PyportError, match=message):
        design(formula)


@pytest.mark.parametrize(
    "right_side",
    [
        f"({' + '.join(f'x{i}' for i in range(39))})^30",
        "(" * 5000 + "a" + ")" * 5000,
        ":".join("a" * 500),
        "factor(id)",
        "a + " * 30_000 + "a",
    ],
    ids=["expansion", "brackets", "chain", "levels", "length"],
)
def test_input_past_a_limit_is_refused(right_side):
    with pytest.raises(pp.LimitError):
        design(f"y ~ {right_side}", pd.DataFrame({"y": np.zeros(200_000), "id": np.arange(200_000) // 2}))


def test_a_long_sum_is_not_deep():
    frame = pd.DataFrame(np.eye(3, 2000)).add_prefix("x").assign(y=1.0)
    assert design("y ~ " + " + ".join(frame.columns[:-1]), frame).matrix.shape == (3, 2001)


TOKENS = [*"yag.()+-*/:^|~,=!<&`'\\012", "weight", "||", "%in%", "log(", "I(", "cs(", "NULL", "NA", "1e400"]
ATOMS = st.sampled_from(
    ["y", "weight", "a", "g", "0", "1", "3", "-1", "'p'", "NA", "NULL", "TRUE", "Inf", "c(1, 5)", "cbind(y, g)"]
)


def _calls(parts):
    call = st.builds(
        lambda name, args: f"{name}({', '.join(args)})",
        st.sampled_from([*FUNCTIONS, "cbind"]),
        st.lists(parts, max_size=3),
    )
    return call | st.builds(
        "I({} {} {})".format, parts, st.sampled_from(["+", "<", "==", "&", ":", "%in%", "%%"]), parts
    )


@settings(max_examples=3000)
@given(st.lists(st.sampled_from(TOKENS), max_size=9).map(" ".join) | st.recursive(ATOMS, _calls, max_leaves=5))
def test_any_text_gives_a_design_or_our_error(right_side):
    try:
        matrix = design(f"y ~ {right_side}").matrix
    except pp.PyportError:
        return
    assert np.isfinite(matrix).all()


@settings(max_examples=1500)
@given(
    st.text(max_size=30)
    | st.lists(st.sampled_from([*TOKENS, "y ~ ", '"', "\n", "\0", "²", "٣", "L", "e-"])).map("".join)
)
def test_any_characters_give_a_design_or_our_error(formula):
    with contextlib.suppress(pp.PyportError):
        assert np.isfinite(design(formula).matrix).all()


@pytest.mark.parametrize("term", ["base::log(Days)", "stats::offset(Days)", "stats::ns(Days)", "splines::ns", "a::"])
def test_other_calls_into_packages_are_refused(term, sleep):
    with pytest.raises(pp.FormulaError, match="Leave out the package's name"):
        pp.lm(f"Reaction ~ {term}", sleep)


def test_a_spline_keeps_its_package_through_update_and_prediction(sleep):
    fit = pp.lm("Reaction ~ splines::ns(Days, 2)", sleep).update(". ~ . + Subject")
    assert fit.coef().index[1] == "splines::ns(Days, 2)1"
    assert fit.predict(sleep[:3]).tolist() == pytest.approx(fit.fitted()[:3].tolist())
