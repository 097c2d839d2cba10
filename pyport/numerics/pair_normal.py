"""Compiled chances and draws for a pair of correlated normal values, each on one side of zero."""

import math
from typing import Any

import numpy as np

from pyport.numerics.compiled import inlined
from pyport.numerics.elementary import exp

_ROOT_HALF, _ROOT_TWO_PI = math.sqrt(0.5), math.sqrt(2 * math.pi)
_NODES, _WEIGHTS = (np.ascontiguousarray(half[8:]) for half in np.polynomial.legendre.leggauss(16))


@inlined
def below(x: float) -> float:
    return 0.5 * math.erfc(-x * _ROOT_HALF)


@inlined
def density(x: float) -> float:
    return exp(max(-0.5 * x * x, -300.0)) / _ROOT_TWO_PI


@inlined
def _owens_integral(h: float, a: float) -> float:
    """Owen's T for `a` of at most 1. The integrand is even, so half of a Gauss rule serves."""
    total = 0.0
    for i in range(len(_NODES)):
        square = 1 + (a * _NODES[i]) ** 2
        total += _WEIGHTS[i] * exp(max(-0.5 * h * h * square, -300.0)) / square
    return a * total / (2 * math.pi)


@inlined
def owens_t(h: float, ah: float, h_tail: float, ah_tail: float) -> float:
    """T(h, ah / h) for a positive h, given the normal tails beyond h and beyond the size of ah."""
    if abs(ah) <= h:
        return _owens_integral(h, ah / h)
    return math.copysign(0.5 * (h_tail + ah_tail) - h_tail * ah_tail - _owens_integral(ah, h / abs(ah)), ah)


@inlined
def uniform(stream: Any) -> float:
    """SplitMix64, since a kernel cannot hold numpy's generator. That seeds the one word of `stream`."""
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (stream[0] ^ (stream[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (float((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52


@inlined
def normal(stream: Any) -> float:
    while True:
        x, y = 2 * uniform(stream) - 1, 2 * uniform(stream) - 1
        square = x * x + y * y
        if square < 1:
            return x * math.sqrt(-2 * math.log(square) / square)


@inlined
def positive(mean: float, stream: Any) -> float:
    """Draw a normal value of unit variance, given that it is positive; in the tail as Robert (1995) does."""
    while mean > 0.3:
        value = mean + normal(stream)
        if value > 0:
            return value
    rate = (math.sqrt(mean * mean + 4) - mean) / 2
    while True:
        value = -math.log(uniform(stream)) / rate
        if uniform(stream) < exp(max(-0.5 * (value - mean - rate) ** 2, -300.0)):
            return value


@inlined
def positive_pair(first: float, second: float, correlation: float, spread: float, stream: Any) -> tuple[float, float]:
    """Draw values with these means, given that both are positive. `spread` is the deviation of one given the other."""
    low = min(first, second)
    high = max(first, second)
    origin, slope = (high - correlation * low) / spread, correlation / spread
    ceiling = below(origin) if slope < 0 else 1.0
    value = positive(low, stream)
    while uniform(stream) * ceiling > below(origin + slope * value):
        value = positive(low, stream)
    other = spread * positive(origin + slope * value, stream)
    return (value, other) if first <= second else (other, value)
