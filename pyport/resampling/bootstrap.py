"""The bootstrap of any statistic of any fit."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pyport.errors import ConvergenceWarning, DataWarning, ModelError, require_choice, require_count, warn
from pyport.formula.grouping import Grouping
from pyport.numerics.arrays import Floats, Ints
from pyport.resampling import intervals
from pyport.resampling.replicates import Failure, Replicator, read_seed, run_replicates
from pyport.results.fit import Fit
from pyport.results.text import frame_lines
from pyport.results.wald import interval_frame, tail_probabilities

Statistic = Callable[[Any], Any]
KINDS = ("parametric", "cluster", "residual")
MAX_REPLICATES = 10_000_000
_JACKKNIFE_BLOCKS = 500


def _evaluate(statistic: Statistic, fit: Fit) -> tuple[Floats, pd.Index | None]:
    result = statistic(fit)
    labelled = pd.Series(result) if isinstance(result, dict) else result
    if isinstance(labelled, pd.Series):
        return np.asarray(labelled.values, dtype=np.float64), labelled.index
    return np.asarray(result, dtype=np.float64).ravel(), None


def _measure(statistic: Statistic, expected: pd.Series, fit: Fit) -> Floats | Failure:
    if not fit.converged:
        return Failure("The fit did not converge.")
    values, names = _evaluate(statistic, fit)
    if len(values) != len(expected) or not (names is None or names.is_(expected.index) or names.equals(expected.index)):
        return Failure("The statistic has other elements, as when a resample lacks a level.")
    return values


def _prepare(fit: Fit, kind: str, clusters: Grouping | None, measure: Callable[[Fit], Any]) -> Replicator:
    if clusters:
        resampled, count = fit._cluster_refitter(clusters), clusters.count
        return lambda _, generator: measure(resampled(generator.integers(count, size=count)))
    refit, draw = (
        fit._refitter(),
        fit._residual_sampler() if kind == "residual" else lambda rng: fit._simulate(1, rng)[0],
    )
    return lambda _, generator: measure(refit(draw(generator)))


def delete_each(
    fit: Fit, clusters: Grouping, blocks: Ints, measure: Callable[[Fit], Any], n_jobs: int, progress: str | None
) -> list[Any]:
    """Measure the fit without each block of clusters in turn; `blocks` numbers the block of each cluster."""

    def prepare() -> Replicator:
        refit = fit._cluster_refitter(clusters)
        return lambda number, _: measure(refit(np.flatnonzero(blocks != number)))

    return run_replicates(prepare, int(blocks.max()) + 1, 0, n_jobs, progress)


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    estimate: pd.Series
    replicates: pd.DataFrame  # One row for each replicate that succeeded, indexed by its number.
    failures: pd.Series  # The reason for each that did not.
    kind: str
    seed: int  # Passing it again repeats the run.
    _jackknife: Callable[[], list[Any]]

    @property
    def failed(self) -> int:
        return len(self.failures)

    @cached_property
    def _accelerations(self) -> list[float]:
        values = np.array([result for result in self._jackknife() if not isinstance(result, Failure)])
        if len(values) < 2:
            raise ModelError("BCa intervals need fits without each cluster in turn, and those failed.")
        return [intervals.acceleration(column[np.isfinite(column)]) for column in values.T]

    def confint(self, level: float = 0.95, method: str = "percentile") -> pd.DataFrame:
        """Return "percentile", "basic", "normal" or "bca" intervals. BCa refits without each cluster in turn."""
        require_choice("method", method, intervals.METHODS)
        rows, doubtful = np.full((len(self.estimate), 2), np.nan), []
        for i, (estimate, column) in enumerate(zip(self.estimate, self.replicates.to_numpy().T, strict=True)):
            draws, tails = column[~np.isnan(column)], tail_probabilities(level)
            if len(draws) > 1:
                if method == "bca":
                    tails = intervals.bca_probabilities(estimate, draws, tails, self._accelerations[i])
                rows[i] = intervals.limits(method, estimate, draws, tails)
            if len(draws) < len(column) or not (
                method == "normal" or min(tails[0], 1 - tails[1]) * (len(draws) + 1) >= 1 - 1e-9
            ):
                doubtful.append(str(self.estimate.index[i]))
        if doubtful:
            warn(
                f"The limits of {', '.join(doubtful[:10])} rest on the most extreme replicates, or some were NaN.",
                DataWarning,
            )
        return interval_frame(rows, self.estimate.index, level)

    def tidy(self, level: float = 0.95, method: str = "percentile") -> pd.DataFrame:
        """Return each element's estimate, bias, standard error and interval."""
        lower, upper = self.confint(level, method).to_numpy().T
        columns = {"term": self.estimate.index, "estimate": self.estimate.to_numpy()}
        columns |= {"bias": self.replicates.mean().to_numpy() - columns["estimate"]}
        return pd.DataFrame(columns | {"std_error": self.replicates.std().to_numpy(), "lower": lower, "upper": upper})

    def __repr__(self) -> str:
        counts = f"{len(self.replicates)} replicates used, {self.failed} failed, seed {self.seed}"
        return "\n".join([f"{self.kind.title()} bootstrap: {counts}", *frame_lines(self.tidy(), index=False)])


def bootstrap(
    fit: Fit,
    statistic: Statistic | None = None,
    *,
    n: int = 1000,
    kind: str | None = None,
    cluster: str | None = None,
    seed: int | None = None,
    n_jobs: int = 1,
    progress: bool = True,
) -> Bootstrap:
    """Refit a model to resampled data, and collect a statistic of each fit.

    Args:
        statistic: A function from a fit to a number, array, dict or series. By default, every estimate in `tidy()`.
        n: The number of replicates.
        kind: `"parametric"` simulates from the fit; `"cluster"` resamples whole clusters; `"residual"` resamples
            predicted random effects and residuals, re-inflated to their fitted variances. The default is the first,
            or the second for fits whose errors do not come from one likelihood.
        cluster: The clusters, by default the outermost grouping factor, or rows if there is none.
        seed: The same seed gives the same numbers with any `n_jobs`.
        n_jobs: Workers, as in joblib; -1 uses every core.
    """
    require_count("n", n, MAX_REPLICATES)
    if not isinstance(fit, Fit) or not (statistic is None or callable(statistic)):
        raise ModelError("bootstrap takes a pyport fit, and a function of a fit such as lambda fit: fit.fixef().")
    require_choice("kind", kind := kind or ("cluster" if cluster else fit._default_bootstrap), KINDS)
    statistic, seed = statistic or type(fit)._all_estimates, read_seed(seed)
    values, names = _evaluate(statistic, fit)
    estimate = pd.Series(values, index=names)
    measure, units = (partial(_measure, statistic, estimate), fit._clusters(cluster, required=kind == "cluster"))
    prepare = partial(_prepare, fit, kind, units if kind == "cluster" else None, measure)
    results = run_replicates(prepare, n, seed, n_jobs, "Bootstrap" if progress else None)
    failures = pd.Series(
        {i: result.reason for i, result in enumerate(results) if isinstance(result, Failure)}, dtype=object
    )
    if len(failures):
        message = f"{len(failures)} of {n} replicates failed, most often so: {Counter(failures).most_common(1)[0][0]}"
        if len(failures) == n:
            raise ModelError(message)
        warn(message, ConvergenceWarning)
    numbers = [i for i, result in enumerate(results) if not isinstance(result, Failure)]
    replicates = pd.DataFrame(np.array([results[i] for i in numbers]), index=numbers, columns=estimate.index)
    blocks = np.arange(units.count) % _JACKKNIFE_BLOCKS
    jackknife = partial(delete_each, fit, units, blocks, measure, n_jobs, "Jackknife" if progress else None)
    return Bootstrap(estimate, replicates, failures, kind, seed, jackknife)
