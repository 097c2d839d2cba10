"""exp and log1p without branches or library calls, so that loops which use them run on vector registers.

Both are accurate to a few units in the last place. Reassociating their sums would undo that.
"""

import math

from pyport.numerics.compiled import exact, two_to

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # The first has spare zero bits.
_ROUNDER = 1.5 * 2.0**52  # Adding it leaves the nearest integer in the low bits.
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(21, 0, -2))


@exact
def exp(x: float) -> float:
    """Beyond ±700 the result stays at its value there."""
    x = -700.0 if x < -700.0 else 700.0 if x > 700.0 else x
    rounded = x * (1 / math.log(2)) + _ROUNDER
    whole = rounded - _ROUNDER
    rest = x - whole * _LN2_HIGH - whole * _LN2_LOW
    total = 0.0
    for coefficient in _EXP_SERIES:
        total = total * rest + coefficient
    return total * two_to(rounded)


@exact
def log1p(x: float) -> float:
    """For x from 0 to 1."""
    halved = x > 0.4142
    ratio = (x - 1.0 if halved else x) / (x + 3.0 if halved else x + 2.0)
    total = 0.0
    for coefficient in _ATANH_SERIES:
        total = total * (ratio * ratio) + coefficient
    return total * ratio + (math.log(2) if halved else 0.0)
