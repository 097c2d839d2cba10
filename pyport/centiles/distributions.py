"""The distributions of gamlss: the normal, and the Box-Cox families, which are truncated to positive values."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import exprel, ndtri

from pyport.centiles.kernels import Kernel, Normal, PowerExponential, Student
from pyport.errors import ModelError, require_choice
from pyport.numerics.arrays import Floats

PARAMETERS = ("mu", "sigma", "nu", "tau")
_KERNELS: dict[str, type[Kernel]] = {"BCCG": Normal, "BCT": Student, "BCPE": PowerExponential}


class Distribution(ABC):
    """Parameters and arguments broadcast, as in numpy."""

    def __init__(self, mu: Floats, sigma: Floats) -> None:
        self.mu, self.sigma = mu, sigma

    @abstractmethod
    def logpdf(self, y: Any) -> Floats: ...

    @abstractmethod
    def _tails(self, y: Floats) -> tuple[Floats, Floats]:
        """The probabilities below and above."""

    @abstractmethod
    def ppf(self, p: Any) -> Floats:
        """Return the quantiles."""

    @abstractmethod
    def working(self, parameter: int, y: Floats) -> tuple[Floats, Any]:
        """Return the score and the working weight in μ, log σ, ν or log τ; for a Box-Cox family in log μ."""

    def pdf(self, y: Any) -> Floats:
        return np.exp(self.logpdf(y))

    def cdf(self, y: Any) -> Floats:
        return self._tails(np.asarray(y, dtype=np.float64))[0]

    def zscore(self, y: Any) -> Floats:
        """Return the normal quantile of `cdf`, accurate in both tails."""
        below, above = self._tails(np.asarray(y, dtype=np.float64))
        return np.where(below < above, ndtri(below), -ndtri(above))

    def rvs(self, size: Any = None, seed: Any = None) -> Floats:
        """Draw values, by default one for each set of parameters."""
        return self.ppf(
            1 - np.random.default_rng(seed).uniform(2**-53, 1, np.shape(self.ppf(0.5)) if size is None else size)
        )


class NormalDistribution(Distribution):
    def logpdf(self, y: Any) -> Floats:
        return Normal().log_density((y - self.mu) / self.sigma) - np.log(self.sigma)

    def _tails(self, y: Floats) -> tuple[Floats, Floats]:
        return Normal().tail((y - self.mu) / self.sigma), Normal().tail((self.mu - y) / self.sigma)

    def ppf(self, p: Any) -> Floats:
        return self.mu + self.sigma * ndtri(p)

    def working(self, parameter: int, y: Floats) -> tuple[Floats, Any]:
        z = (y - self.mu) / self.sigma
        return (z * z - 1, 2.0) if parameter else (z / self.sigma, self.sigma**-2)


def box_cox_z(y: Floats, mu: Floats, sigma: Floats, nu: Floats) -> tuple[Floats, Floats]:
    """Return Cole's z, and log(y / μ)."""
    ratio = np.log(y / mu)
    return ratio * exprel(nu * ratio) / sigma, ratio


def box_cox_inverse(z: Floats, nu: Any) -> Floats:
    """Return (1 + νz)^(1 / ν), which is NaN where the base is not positive."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.exp(np.where(nu == 0, z, np.log1p(nu * z) / nu))


class BoxCox(Distribution):
    def __init__(self, kernel: Kernel, mu: Floats, sigma: Floats, nu: Floats) -> None:
        super().__init__(mu, sigma)
        self.kernel, self.nu, self.edge = kernel, nu, 1 / np.maximum(sigma * np.abs(nu), 1e-100)

    @cached_property
    def _lost(self) -> Floats:
        """The kernel's mass beyond the edge."""
        return self.kernel.tail(-self.edge)

    def logpdf(self, y: Any) -> Floats:
        outside = np.asarray(y) <= 0
        z, ratio = box_cox_z(y := np.where(outside, 1.0, y), self.mu, self.sigma, self.nu)
        return np.where(
            outside,
            -np.inf,
            self.nu * ratio - np.log(self.sigma * y) + self.kernel.log_density(z) - np.log1p(-self._lost),
        )

    def _tails(self, y: Floats) -> tuple[Floats, Floats]:
        z = box_cox_z(np.clip(y, 1e-300, 1e300), self.mu, self.sigma, self.nu)[0]
        below, above = (
            np.maximum(self.kernel.tail(sign * z) - self._lost * (sign * self.nu > 0), 0) / (1 - self._lost)
            for sign in (1, -1)
        )
        return np.where(y <= 0, 0.0, below), np.where(y <= 0, 1.0, above)

    def ppf(self, p: Any) -> Floats:
        p = np.asarray(p, dtype=np.float64)
        values = self.mu * box_cox_inverse(
            self.sigma * self.kernel.quantile(p * (1 - self._lost) + self._lost * (self.nu > 0)), self.nu
        )
        return np.where(p == 0, 0.0, np.where(p == 1, np.inf, values))

    def working(self, parameter: int, y: Floats) -> tuple[Floats, Any]:
        kernel, sigma, nu = self.kernel, self.sigma, self.nu
        z, ratio = box_cox_z(y, self.mu, sigma, nu)
        if parameter == 3:
            slope, information = kernel.shape_terms(z)
            if self._lost.max() > 1e-15:
                slope = (
                    slope
                    - (np.log1p(-type(kernel)(kernel.tau + kernel.step).tail(-self.edge)) - np.log1p(-self._lost))
                    / kernel.step
                )
            return kernel.tau * slope, kernel.tau**2 * np.maximum(information, 1e-15)
        pull = kernel.pull(z)
        if parameter == 0:
            score = pull / sigma + nu * (pull * z - 1)
            return score, score**2 if isinstance(kernel, PowerExponential) and np.min(
                kernel.tau
            ) < 1.05 else kernel.weight(0, sigma, nu)
        hazard = np.exp(kernel.log_density(self.edge)) * self.edge
        hazard = hazard / (1 - self._lost) if hazard.max() > 1e-8 else hazard
        if parameter == 1:
            return pull * z - 1 + hazard, kernel.weight(1, sigma, nu)
        x = nu * ratio
        with np.errstate(divide="ignore", invalid="ignore"):
            bend = np.where(np.abs(x) < 1e-4, 0.5 + x / 3 + x * x / 8, (x + (x - 1) * np.expm1(x)) / (x * x))
        return ratio - pull * ratio**2 * bend / sigma + hazard * self.edge * sigma * np.sign(nu), kernel.weight(
            2, sigma, nu
        )


class Family(NamedTuple):
    name: str
    kernel: type[Kernel] | None
    logged: tuple[bool, ...]  # Which parameters have a log link.

    def of(self, values: Any) -> Distribution:
        return NormalDistribution(*values) if self.kernel is None else BoxCox(self.kernel(*values[3:]), *values[:3])

    def at(self, predictors: Any) -> Distribution:
        return self.of(self.inverse_links(predictors))

    def inverse_links(self, predictors: Any) -> list[Floats]:
        return [
            np.exp(np.minimum(own, 300.0)) if logged else own
            for own, logged in zip(predictors, self.logged, strict=True)
        ]

    def working(self, parameter: int, predictors: Floats, y: Floats) -> tuple[Floats, Any]:
        """The score and working weight in one predictor."""
        score, weight = self.at(predictors).working(parameter, y)
        return (
            (score / predictors[0], weight / predictors[0] ** 2)
            if self.kernel and not parameter and not self.logged[0]
            else (score, weight)
        )

    def start(self, y: Floats) -> Floats:
        values = [(y + y.mean()) / 2, *([0.1, *self.kernel.start] if self.kernel else [y.std(ddof=1)])]
        return np.array(
            [(np.log(value) if logged else value) + 0 * y for value, logged in zip(values, self.logged, strict=True)]
        )


FAMILIES = {"NO": Family("NO", None, (False, True))} | {
    name + ending: Family(name + ending, kernel, (bool(ending), True, False, True)[: 2 + len(kernel.start)])
    for name, kernel in _KERNELS.items()
    for ending in ("", "o")
}


def read_family(name: str) -> Family:
    spelled = {known.lower(): known for known in FAMILIES}.get(str(name).lower(), name)
    require_choice("family", spelled, FAMILIES)
    return FAMILIES[spelled]


def distribution(family: str, mu: Any, sigma: Any, nu: Any = None, tau: Any = None) -> Distribution:
    """Return a gamlss distribution, with `pdf`, `logpdf`, `cdf`, `ppf`, `rvs` and `zscore`."""
    chosen, given = read_family(family), (mu, sigma, nu, tau)
    if [value is not None for value in given] != [i < len(chosen.logged) for i in range(4)]:
        raise ModelError(f"The {chosen.name} distribution takes {', '.join(PARAMETERS[: len(chosen.logged)])}.")
    values = [np.asarray(value, dtype=np.float64) for value in given if value is not None]
    for name, value in zip(PARAMETERS, values, strict=False):
        if name != "nu" and (name != "mu" or chosen.kernel) and (value <= 0).any():
            raise ModelError(f"{name} must be positive, but is {value.min():g}.")
    return chosen.of(values)
