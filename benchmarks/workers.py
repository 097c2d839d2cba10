"""A study on two workers beside one, with the time that the workers take to start."""

import time

from pyport.studies import growth_outcome

REPLICATES = 5_000


def seconds(replicates, n_jobs):
    started = time.perf_counter()
    growth_outcome.run(replicates=replicates, seed=1, n_jobs=n_jobs, progress=False)
    return time.perf_counter() - started


if __name__ == "__main__":
    seconds(2, 1)
    one, cold, warm = seconds(REPLICATES, 1), seconds(REPLICATES, 2), seconds(REPLICATES, 2)
    print(
        f"{REPLICATES:,} replicates: {one:.1f} s on one worker; two give {one / cold:.2f}×, or {one / warm:.2f}× "
        "once started"
    )
