"""Run numbered replicates on any number of workers, with the same results."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyport.errors import PyportWarning
from pyport.numerics.threads import single_threaded

# Given a replicate's number and random stream, returns its result. Made once per batch, so it may hold a workspace.
Replicator = Callable[[int, np.random.Generator], Any]
_BATCHES_PER_WORKER = 20


@dataclass(frozen=True, slots=True)
class Failure:
    reason: str


def _run_batch(prepare: Callable[[], Replicator], numbers: range, seed: int) -> list[Any]:
    results: list[Any] = []
    with single_threaded(), warnings.catch_warnings():  # Sums must not depend on how threads divide them.
        warnings.simplefilter("ignore", PyportWarning)
        replicate = prepare()
        for number in numbers:
            try:
                results.append(replicate(number, np.random.default_rng([number, seed])))
            except Exception as error:  # One bad replicate must not lose the others.
                results.append(Failure(f"{type(error).__name__}: {error}"))
    return results


def run_replicates(
    prepare: Callable[[], Replicator], count: int, seed: int, n_jobs: int, progress: str | None
) -> list[Any]:
    """Return each replicate's result or `Failure`. `progress` labels the progress bar, if one is wanted."""
    from joblib import Parallel, delayed, effective_n_jobs
    from tqdm.auto import tqdm

    size = -(-count // (_BATCHES_PER_WORKER * effective_n_jobs(n_jobs)))
    batches = (range(start, min(start + size, count)) for start in range(0, count, size))
    results: list[Any] = []
    with tqdm(total=count, desc=progress, disable=progress is None, leave=False) as bar:
        for batch in Parallel(n_jobs, return_as="generator")(
            delayed(_run_batch)(prepare, own, seed) for own in batches
        ):
            results += batch
            bar.update(len(batch))
    return results
