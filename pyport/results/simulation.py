"""The limit on simulated responses."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyport.errors import LimitError, require_count

MAX_SIMULATED = 100_000_000  # Drawing them takes a few arrays of this size, at 0.8 GB each.
_MAX_SIMULATIONS = 1_000_000


@contextmanager
def room_to_simulate(nsim: int, rows: int) -> Iterator[None]:
    """Refuse too many draws before making any, and name the cause if a small machine runs out of memory below that."""
    require_count("nsim", nsim)
    remedy = "Draw them in batches, and pass each call the same numpy Generator as seed=."
    if nsim > (limit := min(max(MAX_SIMULATED // rows, 1), _MAX_SIMULATIONS)):
        raise LimitError(f"nsim={nsim:,} is past the limit, which for {rows:,} responses is {limit:,}. {remedy}")
    try:
        yield
    except MemoryError:
        raise LimitError(f"{nsim:,} draws of {rows:,} responses do not fit in memory. {remedy}") from None
