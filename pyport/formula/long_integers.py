"""Whole numbers with more digits than a double holds, which identifiers often have."""

from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pandas as pd

from pyport.formula.syntax import Literal, Node
from pyport.formula.values import EXACT_DIGITS, Factor, Numeric, Value, number_labels
from pyport.numerics.arrays import Ints

ROUNDED_FROM = 2**53


def _from_distinct(codes: Ints, distinct: Sequence[int]) -> Numeric:
    """`distinct` are in increasing order."""
    labels = number_labels(np.array(distinct, dtype=object), "integer")
    return Numeric(np.array([*distinct, np.nan], dtype=np.float64)[codes], "integer", digits=Factor(codes, labels))


def with_digits(column: pd.Series, rounded: Numeric) -> Numeric:
    """Return a column of whole numbers as it was read, or with all its digits if it has long ones."""
    values = rounded.values
    if not len(values) or not max(np.fmax.reduce(values), -float(np.fmin.reduce(values))) >= EXACT_DIGITS:
        return rounded
    codes, distinct = pd.factorize(column, sort=True)
    return _from_distinct(codes.astype(np.int64, copy=False), list(map(int, distinct.tolist())))


def is_long(value: Value | None) -> bool:
    return isinstance(value, Numeric) and value.digits is not None


def is_rounded(value: Value) -> bool:
    return isinstance(value, Numeric) and value.digits is None and bool((np.abs(value.floats) >= ROUNDED_FROM).any())


def is_long_literal(node: Node) -> bool:
    return isinstance(node, Literal) and isinstance(node.value, float) and ROUNDED_FROM <= node.value < np.inf


def read_long_literal(node: Literal) -> Numeric:
    digits = Factor(np.zeros(1, dtype=np.int64), [str(int(Decimal(node.text)))])
    return Numeric(np.array([node.value]), digits=digits)


def negated_digits(digits: Factor) -> Factor:
    codes = np.where(digits.codes < 0, -1, len(digits.levels) - 1 - digits.codes)
    return Factor(codes, [str(Decimal(level).copy_negate()) for level in reversed(digits.levels)])


def _exactly(value: Numeric) -> tuple[Ints, list[Decimal]]:
    if value.digits is not None:
        return value.digits.codes, list(map(Decimal, value.digits.levels))
    codes, distinct = pd.factorize(value.values.ravel())
    return codes, list(map(Decimal, distinct.tolist()))


def _pooled(values: Sequence[Numeric]) -> tuple[list[Ints], list[Decimal]]:
    parts = list(map(_exactly, values))
    pool = sorted({number for _, distinct in parts for number in distinct})
    rank = {number: i for i, number in enumerate(pool)}
    return [np.array([*(rank[number] for number in distinct), -1])[codes] for codes, distinct in parts], pool


def exact_ranks(left: Numeric, right: Numeric) -> tuple[Numeric, Numeric]:
    """Return small numbers that compare as these do."""
    first, second = (Numeric(np.where(codes < 0, np.nan, codes)) for codes in _pooled([left, right])[0])
    return first, second


def joined_digits(values: Sequence[Numeric]) -> Factor:
    codes, pool = _pooled(values)
    return Factor(np.concatenate(codes), list(map(str, pool)))
