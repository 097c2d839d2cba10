"""The loop over rows that gives their likelihoods as functions of the linear predictor η.

The *loss* is the part of -2 log-likelihood that depends on η. A family writes it for one row, from what its link
makes of η. Each pair of family and link gets a loop of its own, which is compiled when it is first used.
"""

from collections.abc import Callable
from functools import cached_property
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from pyport.numerics.arrays import Floats
from pyport.numerics.compiled import address_of, inlined, kernel

# What the loop fills in, all but the mean times the row's weight. The curvatures are those of -log-likelihood.
LOSS, SCORE, OBSERVED, EXPECTED, EXPECTED_SLOPE, MEAN = range(6)
Terms = tuple[float, float, float, float, float, float]


class Mean(NamedTuple):
    """What a link makes of η."""

    value: float
    log: float
    slope: float  # μ'
    bend: float  # μ'' / μ'


class Chance(NamedTuple):
    """The same for a probability p and q = 1 - p, in forms that keep their precision in both tails."""

    log_p: float
    log_q: float
    up: float  # p' / p
    down: float  # p' / q
    up_slope: float
    down_slope: float


@inlined
def exponential_terms(mean: Mean, y: float, loss: float, variance: float, variance_slope: float) -> Terms:
    """Return the terms of an exponential family, whose derivatives follow from its variance V(μ) and V'(μ)."""
    gain = mean.slope / variance
    expected = gain * mean.slope
    score = (y - mean.value) * gain
    observed = expected - score * (mean.bend - variance_slope * gain)
    return loss, score, observed, expected, expected * (2.0 * mean.bend - variance_slope * gain), mean.value


# Each copy of `_evaluate` has its own values of these.
_link: Any = None
_row: Any = None


def _evaluate(shape: float, eta: Floats, y: Floats, weights: Floats, out: Floats) -> float:
    """Fill the (6, rows) `out` and return the total loss, which is NaN if a mean is out of range."""
    total = 0.0
    for i in range(len(eta)):
        weight = weights[i]
        loss, score, observed, expected, expected_slope, mean = _row(_link(eta[i]), y[i], shape)
        out[LOSS, i] = weight * loss
        out[SCORE, i] = weight * score
        out[OBSERVED, i] = weight * observed
        out[EXPECTED, i] = weight * expected
        out[EXPECTED_SLOPE, i] = weight * expected_slope
        out[MEAN, i] = mean
        total += weight * loss
    return total


class RowLoop:
    """`_evaluate` for one family and link. Python calls `evaluate`, and the solvers' kernels call its `address`."""

    def __init__(self, name: str, row: Any, link: Any) -> None:
        # A closure over compiled functions cannot be cached on disk, but a copy with other globals can. It counts as
        # part of the row function's file, so that a change there makes the cached code stale.
        code = _evaluate.__code__.replace(co_filename=row.py_func.__code__.co_filename, co_name=name, co_qualname=name)
        copy = FunctionType(code, globals() | {"_row": row, "_link": link})
        self.evaluate: Callable[[float, Floats, Floats, Floats, Floats], float] = kernel(copy)

    @cached_property
    def address(self) -> int:
        vector = np.empty(0)
        return address_of(self.evaluate, 0.0, vector, vector, vector, np.empty((6, 0)))
