"""The symmetric distributions under the Box-Cox families: normal, Student's t and the power exponential."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from scipy import special

from pyport.numerics.arrays import Floats

_LOG_2 = math.log(2)


class Kernel(ABC):
    """Working weights are gamlss's, some of them approximate, because they decide the smoothing."""

    start: ClassVar[tuple[float, ...]]  # Of ν and any τ.
    step: ClassVar[float] = 0.0  # By which gamlss differences the truncation in τ.

    def __init__(self, tau: Any = None) -> None:
        self.tau = tau

    @abstractmethod
    def log_density(self, z: Floats) -> Floats: ...

    @abstractmethod
    def tail(self, z: Floats) -> Floats:
        """The probability below z."""

    @abstractmethod
    def quantile(self, p: Floats) -> Floats: ...

    @abstractmethod
    def pull(self, z: Floats) -> Floats:
        """Minus the slope of the log density."""

    @abstractmethod
    def weight(self, parameter: int, sigma: Floats, nu: Floats) -> Any:
        """For log μ, log σ or ν."""

    def shape_terms(self, z: Floats) -> tuple[Floats, Floats]:
        """The log density's slope in τ, and the information."""
        raise NotImplementedError


class Normal(Kernel):
    start = (0.5,)

    def log_density(self, z: Floats) -> Floats:
        return -0.5 * (z * z + math.log(2 * math.pi))

    def tail(self, z: Floats) -> Floats:
        return special.ndtr(z)

    def quantile(self, p: Floats) -> Floats:
        return special.ndtri(p)

    def pull(self, z: Floats) -> Floats:
        return z

    def weight(self, parameter: int, sigma: Floats, nu: Floats) -> Any:
        if parameter == 0:
            return 1 / sigma**2 + 2 * nu**2
        return 2.0 if parameter == 1 else 1.75 * sigma**2


def _trigamma(x: Floats) -> Floats:
    """By its asymptotic series, after eight steps of recurrence. scipy's is many times slower."""
    inverse = 1 / (x + 8)
    square = inverse * inverse
    higher = 1 / 6 - square * (1 / 30 - square * (1 / 42 - square * (1 / 30 - square * 5 / 66)))
    series = inverse * (1 + inverse / 2 + square * higher)
    return series + sum(1 / (x + step) ** 2 for step in range(8))


class Student(Kernel):
    start = (0.5, 10.0)
    step = 0.01

    def log_density(self, z: Floats) -> Floats:
        tau = self.tau
        constant = np.where(
            tau > 1e4,
            -0.5 * math.log(2 * math.pi) - 0.25 / tau,
            special.gammaln((tau + 1) / 2) - special.gammaln(tau / 2) - 0.5 * np.log(math.pi * tau),
        )
        return constant - (tau + 1) / 2 * np.log1p(z * z / tau)

    def tail(self, z: Floats) -> Floats:
        return special.stdtr(self.tau, z)

    def quantile(self, p: Floats) -> Floats:
        return special.stdtrit(self.tau, p)

    def pull(self, z: Floats) -> Floats:
        return (self.tau + 1) * z / (self.tau + z * z)

    def weight(self, parameter: int, sigma: Floats, nu: Floats) -> Any:
        tau = self.tau
        if parameter == 0:
            return ((tau + 1) / sigma**2 + 2 * nu**2 * tau) / (tau + 3)
        return 2 * tau / (tau + 3) if parameter == 1 else 1.75 * sigma**2

    def shape_terms(self, z: Floats) -> tuple[Floats, Floats]:
        """For large τ the differences of digamma and trigamma functions give way to their series."""
        tau = self.tau
        large = tau > 300
        constant = special.digamma((tau + 1) / 2) - special.digamma(tau / 2) - 1 / tau
        constant = np.where(large, (0.5 - 0.25 / tau**2) / tau**2, constant)
        trigammas = _trigamma(tau / 2) - _trigamma((tau + 1) / 2)
        information = trigammas / 4 - (tau + 5) / (2 * tau * (tau + 1) * (tau + 3))
        information = np.where(large, (3.5 - (13 - 39.5 / tau) / tau) * (1 / tau) ** 4, information)
        return 0.5 * (self.pull(z) * z / tau - np.log1p(z * z / tau) + constant), information


class PowerExponential(Kernel):
    """Of unit variance."""

    start = (1.0, 2.0)
    step = 0.001

    def __init__(self, tau: Any) -> None:
        super().__init__(tau)
        self.log_gamma = special.gammaln(1 / tau)
        self.log_scale = 0.5 * (self.log_gamma - special.gammaln(3 / tau)) - _LOG_2 / tau

    def _power(self, z: Floats) -> Floats:
        return np.exp(np.minimum(self.tau * (np.log(np.maximum(np.abs(z), 1e-300)) - self.log_scale), 700))

    def log_density(self, z: Floats) -> Floats:
        return np.log(self.tau) - self._power(z) / 2 - self.log_scale - (1 + 1 / self.tau) * _LOG_2 - self.log_gamma

    def tail(self, z: Floats) -> Floats:
        beyond = special.gammaincc(1 / self.tau, self._power(z) / 2) / 2
        return np.where(z < 0, beyond, 1 - beyond)

    def quantile(self, p: Floats) -> Floats:
        power = 2 * special.gammainccinv(1 / self.tau, 2 * np.minimum(p, 1 - p))
        return np.sign(p - 0.5) * np.exp(self.log_scale) * power ** (1 / self.tau)

    def pull(self, z: Floats) -> Floats:
        return self.tau * self._power(z) / (2 * np.where(z == 0, np.inf, z))

    def weight(self, parameter: int, sigma: Floats, nu: Floats) -> Any:
        tau = self.tau
        if parameter:
            return tau if parameter == 1 else sigma**2 * (3 * tau + 1) / 4
        log_factor = special.gammaln(2 - 1 / tau) - self.log_gamma - 2 * self.log_scale - 2 * _LOG_2 / tau
        return (tau / sigma) ** 2 * np.exp(log_factor) + tau * nu**2

    def shape_terms(self, z: Floats) -> tuple[Floats, Floats]:
        tau = self.tau
        power = self._power(z)
        first, third = special.digamma(1 / tau), special.digamma(3 / tau)
        drift = (2 * _LOG_2 - first + 3 * third) / (2 * tau**2)
        shifted = first + tau
        slope = (1 - special.xlogy(power, power) / 2) / tau + (_LOG_2 + first) / tau**2 + (tau * power / 2 - 1) * drift
        information = (1 + 1 / tau) * _trigamma(1 + 1 / tau) + shifted * (2 * shifted + _LOG_2 + 3 - 3 * third - tau)
        information += tau**4 * drift**2 - 3 * (1 + _LOG_2) * third - (tau + _LOG_2) * _LOG_2 - tau
        return slope, information / tau**3
