"""Families as values: a distribution, a link, and whether the dispersion is estimated."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pyport.errors import ModelError, require_choice
from pyport.numerics import row_likelihood as rows
from pyport.numerics.arrays import Floats

_LINKS = {
    "identity": rows.IDENTITY,
    "log": rows.LOG,
    "inverse": rows.INVERSE,
    "sqrt": rows.SQRT,
    "logit": rows.LOGIT,
    "probit": rows.PROBIT,
    "cloglog": rows.CLOGLOG,
}


class _Kind(NamedTuple):
    distribution: int
    variance: str  # As R's `quasi` names it.
    links: tuple[str, ...]  # The default first.


_KINDS = {
    "gaussian": _Kind(rows.GAUSSIAN, "constant", ("identity", "log", "inverse")),
    "binomial": _Kind(rows.BINOMIAL, "mu(1-mu)", ("logit", "probit", "cloglog", "log", "identity")),
    "poisson": _Kind(rows.POISSON, "mu", ("log", "identity", "sqrt")),
    "gamma": _Kind(rows.GAMMA, "mu^2", ("inverse", "log", "identity")),
    "negbin": _Kind(rows.NEGBIN, "", ("log", "identity", "sqrt")),
}
FAMILIES = (*_KINDS, "quasibinomial", "quasipoisson", "quasi")
_TABULATED_COUNTS = 100_000


@dataclass(frozen=True, eq=False)
class Response:
    """What a family models. A binomial response is a proportion, and its weights include the trials."""

    values: Floats
    weights: Floats
    trials: Floats | None = None  # Where successes and failures were given.

    def as_given(self, responses: Floats) -> Floats:
        """Put modelled responses in the user's form: successes, where those were given."""
        return responses if self.trials is None else (responses * self.trials).round()

    @cached_property
    def tally(self) -> tuple[Floats, Floats]:
        """The distinct values, and the total weight of each."""
        distinct, position = np.unique(self.values, return_inverse=True)
        return distinct, np.bincount(position, self.weights).astype(np.float64)


@dataclass(frozen=True, slots=True)
class Family:
    name: str  # As the user named it.
    kind: str  # The distribution whose variance it has.
    link: str
    alpha: float = 0.0  # The negative binomial's 1 / theta.

    @classmethod
    def named(cls, name: str, link: str | None = None, variance: str | None = None) -> "Family":
        name = name.lower() if isinstance(name, str) else name
        require_choice("family", name, FAMILIES)
        kind = name.removeprefix("quasi")
        if name == "quasi":
            kinds = {kind.variance: known for known, kind in _KINDS.items() if kind.variance}
            require_choice("variance", variance or "constant", kinds)
            kind, link = kinds[variance or "constant"], link or "identity"
        elif variance is not None:
            raise ModelError(f"variance= applies to family='quasi' only, not {name!r}.")
        require_choice(f"For family={name!r}, link", link or _KINDS[kind].links[0], _KINDS[kind].links)
        return cls(name, kind, link or _KINDS[kind].links[0])

    @property
    def variance_name(self) -> str:
        return _KINDS[self.kind].variance

    @property
    def has_likelihood(self) -> bool:
        return self.name == self.kind

    @property
    def estimates_dispersion(self) -> bool:
        return self.name not in ("binomial", "poisson", "negbin")

    @property
    def is_canonical(self) -> bool:
        """Whether observed and expected curvature coincide."""
        return self.link == _KINDS[self.kind].links[0] and self.kind != "negbin"

    @property
    def can_separate(self) -> bool:
        """Whether a mean can approach a possible response only as the predictor grows without bound."""
        return self.kind in ("binomial", "poisson", "negbin") and self.link not in ("identity", "sqrt")

    @property
    def codes(self) -> tuple[int, int]:
        """The distribution and the link, as kernels know them."""
        return _KINDS[self.kind].distribution, _LINKS[self.link]

    def evaluate(self, predictor: Floats, values: Floats, weights: Floats, out: Floats) -> float:
        """Fill the (6, rows) `out` as `row_likelihood` describes, and return the total loss."""
        return rows.evaluate_rows(*self.codes, self.alpha, predictor, values, weights, out)

    def terms(self, predictor: Floats, response: Response) -> Floats:
        out = np.empty((6, len(predictor)))
        self.evaluate(predictor, response.values, response.weights, out)
        return out

    def mean(self, predictor: Floats) -> Floats:
        flat = np.ascontiguousarray(predictor).ravel()
        return self.terms(flat, Response(flat, flat))[rows.MEAN].reshape(predictor.shape).copy()

    def on_scale(self, predictor: Floats, type: str) -> Floats:
        require_choice("type", type, ("link", "response"))
        return predictor if type == "link" else self.mean(predictor)

    def mean_slope(self, predictor: Floats) -> Floats:
        """Return dμ/dη."""
        terms = self.terms(predictor, Response(predictor, np.ones(len(predictor))))
        return np.sqrt(terms[rows.EXPECTED] * self.variance(terms[rows.MEAN])) * (-1 if self.link == "inverse" else 1)

    def predictor(self, mean: Floats) -> Floats:
        """The link function."""
        if self.link == "probit":
            from scipy.special import ndtri

            return ndtri(mean)
        if self.link in ("logit", "cloglog"):
            return np.log(mean / (1 - mean) if self.link == "logit" else -np.log1p(-mean))
        return {"identity": np.positive, "log": np.log, "inverse": np.reciprocal, "sqrt": np.sqrt}[self.link](mean)

    def variance(self, mean: Floats) -> Floats:
        if self.kind in ("gaussian", "gamma"):
            return mean ** (2 * (self.kind == "gamma"))
        return mean * (1 + (-1 if self.kind == "binomial" else self.alpha) * mean)

    def deviances(self, terms: Floats, response: Response) -> Floats:
        """Return each row's loss beyond that of a perfect fit."""
        y = response.values

        def x_log_x(x: Floats) -> Floats:
            return x * np.log(np.where(x > 0, x, 1.0))

        if self.kind == "gaussian":
            return terms[rows.LOSS]
        if self.kind == "binomial":
            perfect = -x_log_x(y) - x_log_x(1 - y)
        elif self.kind == "gamma":
            perfect = 1 + np.log(y)
        else:
            perfect = ((y + 1 / self.alpha) * np.log1p(self.alpha * y) if self.alpha else y) - x_log_x(y)
        return np.maximum(terms[rows.LOSS] - 2 * response.weights * perfect, 0.0)

    def constant(self, response: Response) -> float:
        """Return what -2 log-likelihood of a discrete family has besides the loss and `alpha_constant`."""
        if self.kind != "binomial":
            return 2 * float(response.tally[1] @ [math.lgamma(count + 1) for count in response.tally[0].tolist()])
        mixed = np.flatnonzero((response.values > 0) & (response.values < 1))
        if not len(mixed):
            return 0.0
        from scipy.special import gammaln

        trials = (response.weights if response.trials is None else response.trials)[mixed]
        successes = trials * response.values[mixed]
        ways = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(trials - successes + 1)
        return -2 * float(response.weights[mixed] / trials @ ways)

    def alpha_constant(self, response: Response) -> tuple[float, float]:
        """Return the weighted sums of `alpha_terms`."""
        value, slope = self.alpha_terms(response.tally[0]) @ response.tally[1]
        return float(value), float(slope)

    def alpha_terms(self, counts: Floats) -> Floats:
        """Return each count's -2 Σ log(1 + jα) over j < y, the negative binomial's term free of η, and its derivative.

        Summing directly stays exact as α nears zero, where differences of log-gamma functions do not.
        """
        cut = np.minimum(counts, _TABULATED_COUNTS).astype(np.int64)
        steps = np.maximum(np.arange(-1.0, cut.max()), 0.0)
        value, slope = np.log1p(self.alpha * steps).cumsum()[cut], (steps / (1 + self.alpha * steps)).cumsum()[cut]
        if counts.max() > _TABULATED_COUNTS:
            from scipy.special import digamma, gammaln

            theta = 1 / max(self.alpha, 1e-12)
            value += gammaln(theta + counts) - gammaln(theta + cut) - (counts - cut) * math.log(theta)
            slope += theta * (counts - cut - theta * (digamma(theta + counts) - digamma(theta + cut)))
        return -2 * np.array([value, slope])

    def draw(self, mean: Floats, response: Response, dispersion: float, generator: np.random.Generator) -> Floats:
        """Draw responses around (draws, rows) means."""
        if not self.has_likelihood:
            raise ModelError(f"The {self.name} family has no distribution to simulate from.")
        if self.kind == "gaussian":
            return mean + np.sqrt(dispersion / response.weights) * generator.standard_normal(mean.shape)
        if self.kind == "gamma":
            return generator.gamma(response.weights / dispersion, mean * dispersion / response.weights)
        if self.kind == "binomial":
            trials = response.weights if response.trials is None else response.trials
            trials = trials if (trials == trials.round()).all() else np.ones(len(trials))
            return generator.binomial(trials.astype(np.int64), mean) / trials
        rate = mean * generator.gamma(1 / self.alpha, self.alpha, mean.shape) if self.alpha else mean
        return generator.poisson(rate).astype(np.float64)
