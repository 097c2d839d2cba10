"""The choice of a penalised spline's λ, in coordinates where the penalty and the data's weight are both diagonal."""

import numpy as np

from pyport.numerics.arrays import Floats
from pyport.numerics.compiled import kernel, subroutine

LOWEST, HIGHEST = 1e-7, 1e7
LOCAL_ML, GAIC, FIXED_DF = range(3)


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
    if rule == FIXED_DF:
        return edf > setting
    slope *= setting
    for i in range(len(penalties)):
        slope += 2.0 * lam * squares[i] * penalties[i] ** 2 / (1.0 + (lam - 1.0) * penalties[i]) ** 3
    return slope < 0.0


@kernel
def choose_penalty(
    rule: int, setting: float, penalties: Floats, squares: Floats, total: float, unit: float, lam: float, updates: int
) -> float:
    """Move λ by the local ML rule, where `setting` counts the rows; or to the nearest minimum of GAIC, or fixed edf."""
    if rule == LOCAL_ML:
        for _ in range(updates):
            edf, roughness, explained, _ = _totals(penalties, squares, lam / unit)
            previous = lam
            spread = max(roughness / unit / max(edf - 2.0, 1e-12), 1e-7)
            lam = min(max((total - explained) / (setting - edf) / spread, LOWEST), HIGHEST)
            if abs(lam - previous) < 1e-13 * lam:
                break
        return lam
    factor = 1.3
    rising = _wants_more(rule, setting, penalties, squares, lam / unit)
    lowest, highest = (LOWEST, HIGHEST) if rule == GAIC else (1e-14 * unit, 1e14 * unit)
    for _ in range(1000):
        lam = min(max(lam * factor if rising else lam / factor, lowest), highest)
        if _wants_more(rule, setting, penalties, squares, lam / unit) != rising:
            factor = np.sqrt(factor)
            rising = not rising
        elif lam in (lowest, highest):
            break
        if factor < 1.0 + 1e-13:
            break
    return lam
