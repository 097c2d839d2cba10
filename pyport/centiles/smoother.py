"""gamlss's `pb()`: cubic B-splines on equal steps, with a penalty λ on the coefficients' second differences."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from pyport.errors import DataError, FormulaError, require_choice
from pyport.formula.arguments import Function, Learnt, one_number, one_text, vector, whole_number
from pyport.formula.values import Numeric, Value
from pyport.numerics.arrays import Floats
from pyport.numerics.compiled import kernel, subroutine

LOWEST, HIGHEST = 1e-7, 1e7
_LOCAL_ML, _GAIC, _FIXED_DF = range(3)


def _pb(
    learnt: Learnt,
    x: Value,
    df: Value | None = None,
    lambda_: Value | None = None,
    *,
    method: Value | None = None,
    k: Value | None = None,
    inter: Value | None = None,
) -> Value:
    """In the model matrix a smooth term is its straight line. Its options go to the memory."""
    numbers = {
        name: one_number(value, name)
        for name, value in {"df": df, "lambda": lambda_, "k": k}.items()
        if value is not None
    }
    if min(numbers.values(), default=1) < 0 or numbers.get("lambda") == 0:
        raise FormulaError("df and k must not be negative, and lambda must be positive.")
    learnt |= numbers | {
        "method": one_text(method, "method") if method else "ML",
        "inter": whole_number(inter, "inter", 20, 4, 200),
    }
    require_choice("method", learnt["method"], ("ML", "GAIC"))
    return Numeric(vector(x))


FUNCTIONS = {"pb": Function.of(_pb)}


@subroutine
def _totals(penalties: Floats, squares: Floats, lam: float) -> tuple[float, float, float, float]:
    """In coordinates where the data's weight is 1 - penalty: edf, roughness, the fall in the residual sum of squares,
    and the slope of edf in λ."""
    edf = roughness = explained = slope = 0.0
    for i in range(len(penalties)):
        weight = 1.0 - penalties[i]
        shrink = 1.0 / (weight + lam * penalties[i])
        edf += weight * shrink
        roughness += penalties[i] * squares[i] * shrink * shrink
        explained += squares[i] * shrink * (2.0 - weight * shrink)
        slope -= weight * penalties[i] * shrink * shrink
    return edf, roughness, explained, slope


@subroutine
def _wants_more(rule: int, setting: float, penalties: Floats, squares: Floats, lam: float) -> bool:
    edf, _, _, slope = _totals(penalties, squares, lam)
    if rule == _FIXED_DF:
        return edf > setting
    slope *= setting
    for i in range(len(penalties)):
        slope += 2.0 * lam * squares[i] * penalties[i] ** 2 / (1.0 + (lam - 1.0) * penalties[i]) ** 3
    return slope < 0.0


@kernel
def _choose(
    rule: int, setting: float, penalties: Floats, squares: Floats, total: float, unit: float, lam: float, updates: int
) -> float:
    """Move λ by the local ML rule, where `setting` counts the rows; or to the nearest minimum of GAIC, or fixed edf."""
    if rule == _LOCAL_ML:
        for _ in range(updates):
            edf, roughness, explained, _ = _totals(penalties, squares, lam / unit)
            previous, spread = lam, max(roughness / unit / max(edf - 2.0, 1e-12), 1e-7)
            lam = min(max((total - explained) / (setting - edf) / spread, LOWEST), HIGHEST)
            if abs(lam - previous) < 1e-13 * lam:
                break
        return lam
    factor, rising = 1.3, _wants_more(rule, setting, penalties, squares, lam / unit)
    lowest, highest = (LOWEST, HIGHEST) if rule == _GAIC else (1e-14 * unit, 1e14 * unit)
    for _ in range(1000):
        lam = min(max(lam * factor if rising else lam / factor, lowest), highest)
        if _wants_more(rule, setting, penalties, squares, lam / unit) != rising:
            factor, rising = np.sqrt(factor), not rising
        elif lam in (lowest, highest):
            break
        if factor < 1.0 + 1e-13:
            break
    return lam


@dataclass(frozen=True, eq=False)
class Smoother:
    term: str
    column: int  # Of its straight line in the model matrix.
    x: Floats
    intervals: int
    options: Learnt
    rows: float  # As the local ML rule counts them.

    @classmethod
    def of(cls, term: str, column: int, x: Floats, options: Learnt, rows: float) -> "Smoother":
        intervals = min(options["inter"] if rows >= 99 else 10, distinct := len(np.unique(x)))
        if distinct < 4:
            raise DataError(f"{term} needs four or more distinct values, but has {distinct}. Use a factor or a line.")
        if options.get("df", 0) + 2 >= min(intervals + 3, distinct):
            raise FormulaError(f"{term} can have fewer than {min(intervals + 3, distinct) - 2} df beyond its line.")
        return cls(term, column, x, intervals, options, rows)

    @cached_property
    def basis(self) -> Floats:
        """(splines, rows)"""
        span = np.ptp(self.x)
        position = (self.x - self.x.min() + 0.01 * span) / (1.02 * span) * self.intervals
        first, basis = position.astype(np.int64), np.zeros((self.intervals + 3, len(self.x)))
        t, rows = position - first, np.arange(len(self.x))
        for i, values in enumerate(((1 - t) ** 3, 4 - 6 * t**2 + 3 * t**3, 1 + 3 * (t + t**2 - t**3), t**3)):
            basis[first + i, rows] = values / 6
        return basis

    @cached_property
    def penalty(self) -> Floats:
        differences = np.diff(np.eye(self.intervals + 3), 2, axis=0)
        return differences.T @ differences

    @cached_property
    def bends(self) -> Floats:
        """(splines, splines - 2): coefficients whose second differences are the identity."""
        return np.asarray(np.linalg.pinv(np.diff(np.eye(self.intervals + 3), 2, axis=0)), dtype=np.float64)

    def update(self, lam: float, products: Floats, crossed: Floats, total: float, updates: int) -> tuple[float, float]:
        """Return the new λ and its edf, given B'WB, B'Wr and r'Wr for the residual r of all other terms."""
        unit = float(products.trace()) / len(products)
        penalties, vectors, _ = lapack.dsygvd(unit * self.penalty, products + unit * self.penalty)
        penalties[:2] = 0.0
        penalties, squares, options = np.clip(penalties, 0.0, 1.0), (crossed @ vectors) ** 2, self.options
        if "lambda" in options:
            lam = options["lambda"]
        else:
            rule, setting = (
                (_FIXED_DF, options["df"] + 2)
                if "df" in options
                else (_GAIC, options.get("k", 2.0))
                if options["method"] == "GAIC"
                else (_LOCAL_ML, self.rows)
            )
            lam = _choose(rule, float(setting), penalties, squares, total, unit, lam, updates)
        return lam, float(((1 - penalties) / (1 + (lam / unit - 1) * penalties)).sum())

    def is_at_limit(self, lam: float) -> bool:
        """A straight line stops just short of the upper limit."""
        return not {"df", "lambda"} & self.options.keys() and not LOWEST < lam < 0.3 * HIGHEST

    def interpolator(self, values: Floats) -> Any:
        """As in R, a natural spline through the fitted values, continued as a straight line."""
        from scipy.interpolate import CubicSpline

        steps = np.round((self.x - self.x.min()) / np.ptp(self.x) * 1e7)  # Nearer points would magnify rounding.
        rows = np.unique(steps, return_index=True)[1]
        return CubicSpline(self.x[rows], values[rows], bc_type="natural")


def extended(spline: Any, x: Floats) -> Floats:
    inside = np.clip(x, spline.x[0], spline.x[-1])
    return (
        spline(inside) + (x - inside) * spline(inside, 1)
        if not math.isclose(np.abs(x - inside).sum(), 0)
        else spline(inside)
    )
