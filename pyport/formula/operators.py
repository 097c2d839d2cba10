"""R's arithmetic, comparison and three-valued logic, as used inside I() and function calls."""

from collections.abc import Callable

import numpy as np

from pyport.errors import FormulaError, LimitError
from pyport.formula.long_integers import ROUNDED_FROM, exact_ranks, is_long, negated_digits
from pyport.formula.times import TIMES, comparable, like_times, require_unit, time_arithmetic
from pyport.formula.values import Factor, Numeric, Value, as_factor
from pyport.numerics.arrays import Floats

MAX_SEQUENCE = 1_000_000
_ARITHMETIC: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
}
_SIGNS = {"+": Numeric(np.ones(1), "integer"), "-": Numeric(-np.ones(1), "integer")}
_COMPARISONS: dict[str, np.ufunc] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


def numbers(value: Value) -> Floats:
    if isinstance(value, Factor):
        example = f", such as {value.levels[0]!r}" if value.levels else ""
        raise FormulaError(f"it needs numbers, but was given text or a factor{example}.")
    require_unit(value)
    return value.floats


def aligned(*arrays: Floats) -> list[Floats]:
    """Line up columns, matrices and single values. R's recycling of other lengths is refused."""
    lengths = {len(array) for array in arrays} - {1}
    widths = {array.shape[1] for array in arrays if array.ndim == 2}
    if len(lengths) > 1 or len(widths) > 1:
        shapes = " and ".join(" by ".join(map(str, array.shape)) for array in arrays)
        raise FormulaError(f"it combines {shapes} values. To test against a list use x %in% c(...).")
    return [array[:, None] if widths and array.ndim == 1 else array for array in arrays]


def result_kind(*values: Value) -> str:
    """Return the kind of a sum of these values."""
    return "integer" if all(value.kind in ("integer", "logical") for value in values) else "double"


def _column_names(*values: Value) -> tuple[str, ...]:
    return next((value.columns for value in values if isinstance(value, Numeric) and value.columns), ())


def elementwise(function: Callable[..., Floats], *values: Value, kind: str = "double") -> Numeric:
    return Numeric(function(*aligned(*map(numbers, values))), kind, _column_names(*values))


def _ranks(left: Value, right: Value, ordering: bool) -> tuple[Numeric, Numeric]:
    """Replace two values, one of them text or a factor, by ranks on one common set of levels."""
    factors = as_factor(left), as_factor(right)
    levels = list(dict.fromkeys([*factors[0].levels, *factors[1].levels]))
    if ordering:
        ordered = [factor for factor in factors if factor.kind == "ordered"]
        if ordered and len(levels) == len(ordered[0].levels):
            levels = list(ordered[0].levels)
        elif left.kind == right.kind == "text":
            levels = list(as_factor(Factor(np.arange(len(levels)), levels, "text")).levels)
        else:
            raise FormulaError("< and > need numbers, two texts, or an ordered factor and one of its levels.")
    first, second = (factor.recoded(levels).codes for factor in factors)
    return Numeric(np.where(first < 0, np.nan, first)), Numeric(np.where(second < 0, np.nan, second))


def _on_one_scale(left: Value, right: Value, ordering: bool) -> tuple[Numeric, Numeric]:
    left, right = comparable(left, right), comparable(right, left)
    if isinstance(left, Factor) or isinstance(right, Factor):
        return _ranks(left, right, ordering)
    like_times(left, left, right)  # Refuses a mix of units or zones.
    return exact_ranks(left, right) if is_long(left) or is_long(right) else (left, right)


def _compare(operator: str, left: Value, right: Value) -> Numeric:
    left, right = _on_one_scale(left, right, ordering=operator not in ("==", "!="))
    test = _COMPARISONS[operator]
    return elementwise(
        lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, test(a, b)), left, right, kind="logical"
    )


def _truth(values: Floats) -> Floats:
    return np.where(np.isnan(values), np.nan, values != 0)


def _logic(decisive: float, left: Value, right: Value) -> Numeric:
    """One decisive operand (TRUE for `|`, FALSE for `&`) settles the result even beside NA."""

    def combine(first: Floats, second: Floats) -> Floats:
        first, second = _truth(first), _truth(second)
        return np.where((first == decisive) | (second == decisive), decisive, np.maximum(first, second))

    return elementwise(combine, left, right, kind="logical")


def _is_in(left: Value, right: Value) -> Numeric:
    left, right = _on_one_scale(left, right, ordering=False)
    values, table = numbers(left).ravel(), numbers(right)
    found = np.isin(values, table) | (np.isnan(values) & np.isnan(table).any())
    return Numeric(found.astype(np.float64), "logical")


def _sequence(left: Value, right: Value) -> Numeric:
    if len(left) != 1 or len(right) != 1:
        raise FormulaError("here ':' makes a sequence of two numbers. For factors use interaction().")
    start, stop = numbers(left).item(), numbers(right).item()
    if not abs(stop - start) <= MAX_SEQUENCE:
        raise LimitError(f"a sequence may have at most {MAX_SEQUENCE:,} values.")
    steps = np.arange(int(abs(stop - start) + 1e-10) + 1.0)
    return Numeric(start + np.copysign(steps, stop - start), "integer" if start.is_integer() else "double")


def _arithmetic(operator: str, left: Value, right: Value) -> Numeric:
    kind = "double" if operator in ("/", "^") else result_kind(left, right)
    result = elementwise(_ARITHMETIC[operator], left, right, kind=kind)
    assert isinstance(left, Numeric) and isinstance(right, Numeric)
    if operator in ("%%", "%/%") and is_long(left) and (np.abs(left.floats) >= ROUNDED_FROM).any():
        raise FormulaError("its numbers have too many digits to divide exactly. Compute it as a column first.")
    if left.unit or right.unit or left.kind in TIMES or right.kind in TIMES:
        return time_arithmetic(operator, result, left, right)
    return result


def apply_unary(operator: str, value: Value) -> Value:
    if operator == "(":
        return value
    if operator == "!":
        return elementwise(lambda x: 1 - _truth(x), value, kind="logical")
    if operator == "-" and isinstance(value, Numeric) and value.digits is not None:
        return Numeric(-value.floats, value.kind, digits=negated_digits(value.digits))
    if operator in ("+", "-"):
        return value if operator == "+" and value.kind in TIMES else _arithmetic("*", value, _SIGNS[operator])
    raise FormulaError(f"{operator!r} has no meaning here.")


def apply_binary(operator: str, left: Value, right: Value) -> Value:
    if operator in _ARITHMETIC:
        return _arithmetic(operator, left, right)
    if operator in _COMPARISONS:
        return _compare(operator, left, right)
    if operator in ("&", "|"):
        return _logic(float(operator == "|"), left, right)
    if operator == "%in%":
        return _is_in(left, right)
    if operator == ":":
        return _sequence(left, right)
    raise FormulaError(f"{operator!r} has no meaning here. For logic on columns use & and |.")
