"""A few numbers that tell whether a vector has changed, and are too few to give any element back.

They are randomly weighted sums, of which only the remainder after a period is kept: twelve bits each. Two remainders
are compared by their distance round the circle, so there is no boundary on which a last digit could tip the result.
"""

import hashlib
import json
from typing import Any

import numpy as np

from pyport.numerics.arrays import Floats

Sketch = dict[str, Any]

LAST_DIGITS = 1e-12  # Relative. Machines differ by less, and so does a number written with 15 digits.
_STEPS = 4  # To which a sum's allowance is divided.
_PERIOD = 4096  # In steps. A gross change hides in one sum once in 512 times, so each element is in two.
_MOST_GROUPS, _LEAST_GROUP = 32, 64


def digest(*parts: Any) -> str:
    """Return a hash so short that many other contents share it."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part.astype("<i8").tobytes() if isinstance(part, np.ndarray) else json.dumps(part).encode())
    return hashed.hexdigest()[:6]


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0.0)


def _gaps(values: Floats) -> str:
    return digest(np.isnan(values) + 2 * np.isposinf(values) + 3 * np.isneginf(values))


def _whole(values: Floats, key: int) -> str:
    return digest(key, np.rint(np.clip(_finite(values), -(2.0**53), 2.0**53)))


def allowance(count: int, groups: int) -> float:
    """Return the units by which a sum may move. Every element can drift by a tenth of one, and it stays within that."""
    return max(1.5, 0.75 * float(np.sqrt(count / groups)))


def _sums(values: Floats, knee: float, unit: float, groups: int, key: int = 0) -> Floats:
    """A change counts in absolute terms for values below `knee`, and in relative terms above it."""
    steps = np.arcsinh(_finite(values) / knee) * (_STEPS / unit / allowance(len(values), groups))
    random = np.random.RandomState(key)  # Its stream never changes.
    sums = []
    for _ in range(min(2, len(values))):  # A lone value could be solved from two.
        size, sign, place = random.random_sample((3, len(values)))
        terms = np.where(sign < 0.5, -1, 1) * (1 + size) * steps % _PERIOD
        sums.append(np.bincount((place * groups).astype(np.int64), terms, groups))
    return np.array(sums, dtype=np.float64).ravel() % _PERIOD


def _sketch(values: Floats, knee: float, unit: float, groups: int, key: int = 0) -> Sketch:
    sums = np.rint(_sums(values, knee, unit, groups, key)).astype(int).tolist()
    return {"count": len(values), "gaps": _gaps(values), "knee": knee, "unit": unit, "groups": groups, "sums": sums}


def exact_sketch(values: Floats, key: int = 0) -> Sketch:
    """Return a sketch that allows only for the last digits. No guess can be tested on it without the `key`."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    power = int(np.clip(np.log10(np.median(sizes)), -290, 290)) if len(sizes) else 0
    sketch = _sketch(values, float(f"1e{power}"), LAST_DIGITS, 1, key)
    if 1e8 < sizes.max(initial=0) < 2**53 and (sizes % 1 == 0).all():  # Every digit of an identifier counts.
        sketch["whole"] = _whole(values, key)
    return sketch


def tolerant_sketch(values: Floats, tolerances: Floats) -> Sketch:
    """Return a sketch whose unit follows the elements' tolerances, which themselves could reveal rows."""
    usable = np.isfinite(values) & np.isfinite(tolerances) & (tolerances > 0)
    if not usable.any():
        return exact_sketch(values)
    own, allowed = values[usable], tolerances[usable]
    top = int(np.log10(max(np.abs(own).max(), allowed.max()))) + 2
    choices = []
    for knee in (float(f"1e{power}") for power in range(top, max(top - 12, -300), -1)):
        relative = np.maximum(allowed / np.hypot(knee, own), 1e-150)
        unit = np.sqrt(np.mean(relative**2))
        choices.append((np.mean(np.log(unit / relative)), knee, unit))  # By how much the unit is too lenient.
    _, knee, unit = min(choices)
    groups = int(np.clip(len(values) // _LEAST_GROUP, 1, _MOST_GROUPS))
    return _sketch(values, knee, max(float(f"{unit:.0e}"), LAST_DIGITS), groups)


def distance(sketch: Sketch, values: Floats, key: int = 0) -> float:
    """Return the least by which the values have moved, in allowances: they have changed if it is over 1."""
    if len(values) != sketch["count"] or _gaps(values) != sketch["gaps"]:
        return np.inf
    if "whole" in sketch and _whole(values, key) != sketch["whole"]:
        return np.inf
    moved = _sums(values, sketch["knee"], sketch["unit"], sketch["groups"], key) - np.array(sketch["sums"])
    return float(np.abs((moved + _PERIOD / 2) % _PERIOD - _PERIOD / 2).max(initial=0) / _STEPS)
