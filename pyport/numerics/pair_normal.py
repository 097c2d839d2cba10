"""Compiled chances and draws for a pair of correlated normal values, each on one side of zero."""

import math
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import cheb2poly, chebinterpolate
from scipy.special import erfcx

from pyport.numerics.compiled import inlined
from pyport.numerics.elementary import exp

_ROOT_HALF, _ROOT_TWO_PI = math.sqrt(0.5), math.sqrt(2 * math.pi)
_NODES, _WEIGHTS = (np.ascontiguousarray(half[8:]) for half in np.polynomial.legendre.leggauss(16))


def _scaled_tail(u: Any) -> Any:
    """The tail beyond x over the density there, times x + 4. It is smooth in u = (x - 4) / (x + 4)."""
    x = 4 * (1 + u) / (1 - u)
    return (x + 4) * erfcx(x * _ROOT_HALF) * _ROOT_TWO_PI / 2


_TAIL_SERIES = cheb2poly(chebinterpolate(_scaled_tail, 23))[::-1].copy()


@inlined
def density(x: float) -> float:
    return exp(max(-0.5 * x * x, -300.0)) / _ROOT_TWO_PI


@inlined
def below(x: float) -> float:
    """Unlike the library's erfc, this lets a loop run on vector registers."""
    scale = 1 / (abs(x) + 4)
    total = 0.0
    for i in range(len(_TAIL_SERIES)):
        total = total * (1 - 8 * scale) + _TAIL_SERIES[i]
    tail = density(x) * total * scale
    return 1 - tail if x > 0 else tail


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
    larger = max(h, abs(ah))
    integral = _owens_integral(larger, min(h, abs(ah)) / larger)
    return math.copysign(integral if abs(ah) <= h else 0.5 * (h_tail + ah_tail) - h_tail * ah_tail - integral, ah)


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
    while True:
        value = positive(low, stream)
        # Under a negative slope, only what is already positive can remain so.
        other = spread * ((positive(origin, stream) if slope < 0 else origin + normal(stream)) + slope * value)
        if other > 0:
            return (value, other) if first <= second else (other, value)
