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
from pyport.formula.resample import ClusterSampler, find_clusters, with_response
from pyport.hints import methods_with_hints
from pyport.inference import bootstrap_limits as intervals
from pyport.inference.replicates import Failure, Replicator, read_seed, run_replicates
from pyport.numerics.arrays import Floats, Ints
from pyport.results.call import remembered
from pyport.results.console import Printable
from pyport.results.parts import Lacking, require
from pyport.results.solution import Solution
from pyport.results.table import Table
from pyport.results.text import frame_lines
from pyport.results.wald import interval_table, tail_probabilities

Statistic = Callable[[Solution], Any]
KINDS = ("parametric", "cluster", "residual")
RESAMPLING_OPTIONS = ("kind", "cluster", "seed", "n_jobs", "progress")
MAX_REPLICATES = 10_000_000
_JACKKNIFE_BLOCKS = 500


def _evaluate(statistic: Statistic, solution: Solution) -> tuple[Floats, pd.Index | None]:
    result = statistic(solution)
    labelled = pd.Series(result) if isinstance(result, dict) else result
    if isinstance(labelled, pd.Series):
        return np.asarray(labelled.values, dtype=np.float64), labelled.index
    return np.asarray(result, dtype=np.float64).ravel(), None


def _measure(statistic: Statistic, expected: pd.Series, solution: Solution) -> Floats | Failure:
    if not solution.converged:
        return Failure("The fit did not converge.")
    values, names = _evaluate(statistic, solution)
    if len(values) != len(expected) or not (names is None or names.is_(expected.index) or names.equals(expected.index)):
        return Failure("The statistic has other elements, as when a resample lacks a level.")
    return values


def find_units(solution: Solution, name: str | None, action: str, required: bool = True) -> Grouping:
    """Return the units to resample or delete: those that the model fixes, or else as `find_clusters` does."""
    units = require(solution.resampling, action).units
    if units is None:
        return find_clusters(solution.design, name, required)
    if name not in (None, units.name):
        raise ModelError(f"This fit is resampled by {units.name}, not by {name}.")
    return units


def _unit_refitter(solution: Solution, units: Grouping) -> Callable[[Ints], Solution]:
    """Return a function from the numbers of some units, which may repeat, to their solution."""
    if own := require(solution.resampling, "Resampling").refitter:
        return own()
    sample = ClusterSampler(solution.design, units)
    return lambda chosen: solution.again(sample(chosen))


def _resample(solution: Solution, units: Grouping, measure: Statistic) -> Replicator:
    refit, count = _unit_refitter(solution, units), units.count
    return lambda _, generator: measure(refit(generator.integers(count, size=count)))


def _simulate(solution: Solution, kind: str, measure: Statistic) -> Replicator:
    simulation = require(solution.simulation, f"The {kind} bootstrap")

    def refit_design(responses: Floats) -> Solution:
        return solution.again(with_response(solution.design, simulation.as_given(responses)))

    refit = simulation.refitter() if simulation.refitter else refit_design
    if kind == "parametric":
        return lambda _, generator: measure(refit(simulation.draw(1, generator)[0]))
    draw = require(simulation.residual_draws, "The residual bootstrap")()
    return lambda _, generator: measure(refit(draw(generator)))


def delete_each(
    solution: Solution, units: Grouping, blocks: Ints, measure: Statistic, n_jobs: int, progress: str | None
) -> list[Any]:
    """Measure the fit without each block of units in turn; `blocks` numbers the block of each unit."""

    def prepare() -> Replicator:
        refit = _unit_refitter(solution, units)
        return lambda number, _: measure(refit(np.flatnonzero(blocks != number)))

    return run_replicates(prepare, int(blocks.max()) + 1, 0, n_jobs, progress)


def _jackknife(solution: Solution, cluster: str | None, measure: Statistic, n_jobs: int, progress: bool) -> list[Any]:
    units = find_units(solution, cluster, "A BCa interval", required=False)
    blocks = np.arange(units.count) % _JACKKNIFE_BLOCKS
    return delete_each(solution, units, blocks, measure, n_jobs, "Jackknife" if progress else None)


@methods_with_hints
@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Printable):
    """The result of `bootstrap`.

    Attributes:
        estimate: The statistic of the fit itself.
        replicates: One row for each replicate that succeeded, indexed by its number.
        failures: The reason for each that did not.
        kind: What was resampled.
        seed: Passing it again repeats the run.
    """

    estimate: pd.Series
    replicates: pd.DataFrame
    failures: pd.Series
    kind: str
    seed: int
    _jackknife: Callable[[], list[Any]]

    @property
    def failed(self) -> int:
        """The number of replicates that failed."""
        return len(self.failures)

    @cached_property
    def _accelerations(self) -> list[float]:
        values = np.array([result for result in self._jackknife() if not isinstance(result, Failure)])
        if len(values) < 2:
            raise ModelError("BCa intervals need fits without each cluster in turn, and those failed.")
        return [intervals.acceleration(column[np.isfinite(column)]) for column in values.T]

    @remembered
    def confint(self, level: float = 0.95, method: str = "percentile") -> Table:
        """Return "percentile", "basic", "normal" or "bca" intervals. BCa refits without each cluster in turn."""
        require_choice("method", method, intervals.METHODS)
        rows, doubtful = np.full((len(self.estimate), 2), np.nan), []
        for i, (estimate, column) in enumerate(zip(self.estimate, self.replicates.to_numpy().T, strict=True)):
            draws, tails = column[~np.isnan(column)], tail_probabilities(level)
            if len(draws) > 1:
                if method == "bca":
                    tails = intervals.bca_probabilities(estimate, draws, tails, self._accelerations[i])
                rows[i] = intervals.limits(method, estimate, draws, tails)
            is_inside = method == "normal" or min(tails[0], 1 - tails[1]) * (len(draws) + 1) >= 1 - 1e-9
            if len(draws) < len(column) or not is_inside:
                doubtful.append(str(self.estimate.index[i]))
        if doubtful:
            warn(
                f"The limits of {', '.join(doubtful[:10])} rest on the most extreme replicates, or some were NaN.",
                DataWarning,
            )
        title = f"{self.kind.title()} bootstrap: {method} intervals from {len(self.replicates)} replicates"
        return interval_table(rows, self.estimate.index, level, title)

    @remembered
    def tidy(self, level: float = 0.95, method: str = "percentile") -> Table:
        """Return each element's estimate, bias, standard error and interval."""
        lower, upper = self.confint(level, method).to_numpy().T
        columns = {"term": self.estimate.index, "estimate": self.estimate.to_numpy()}
        columns |= {"bias": self.replicates.mean().to_numpy() - columns["estimate"]}
        return Table(columns | {"std_error": self.replicates.std().to_numpy(), "lower": lower, "upper": upper})

    def __repr__(self) -> str:
        counts = f"{len(self.replicates)} replicates used, {self.failed} failed, seed {self.seed}"
        return "\n".join([f"{self.kind.title()} bootstrap: {counts}", *frame_lines(self.tidy(), index=False)])


def bootstrap(
    solution: Solution,
    statistic: Statistic,
    *,
    n: int,
    kind: str | None = None,
    cluster: str | None = None,
    seed: int | None = None,
    n_jobs: int = 1,
    progress: bool = True,
) -> Bootstrap:
    require_count("n", n, MAX_REPLICATES)
    if kind is None:
        simulation = solution.simulation
        kind = "cluster" if cluster or isinstance(simulation, Lacking) or not simulation.is_default else "parametric"
    require_choice("kind", kind, KINDS)
    seed = read_seed(seed)
    values, names = _evaluate(statistic, solution)
    estimate = pd.Series(values, index=names)
    measure = partial(_measure, statistic, estimate)
    if kind == "cluster":
        prepare = partial(_resample, solution, find_units(solution, cluster, "The cluster bootstrap"), measure)
    else:
        if cluster is not None:  # Only BCa will use it, but a wrong name must not wait until then.
            find_units(solution, cluster, "cluster=")
        prepare = partial(_simulate, solution, kind, measure)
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
    jackknife = partial(_jackknife, solution, cluster, measure, n_jobs, progress)
    return Bootstrap(estimate, replicates, failures, kind, seed, jackknife)
