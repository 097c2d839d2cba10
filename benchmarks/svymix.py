"""`svymix` beside WeMix, sandwich errors included. The number that both must share is the pseudo-log-likelihood."""

import numpy as np

import pyport as pp
from benchmarks.harness import main, timed, timed_in_r
from benchmarks.workloads import repeated_measures

WORKLOADS = {
    f"{name}, {clusters:,} × {size}": (family, clusters, size)
    for clusters, size in ((51, 800), (1_000, 20), (50_000, 20))
    for name, family in (("linear", "gaussian"), ("logistic", "binomial"))
}
_LARGEST_FOR_WEMIX = 100_000


def _frame(clusters, size):
    frame, rng = repeated_measures(clusters, size), np.random.default_rng(6)
    return frame.assign(w=rng.lognormal(3, 0.5, len(frame)), cluster_w=rng.uniform(1, 3, clusters)[frame.subject])


def _fitter(family, clusters, size):
    formula, frame = f"{'y' if family == 'gaussian' else 'binary'} ~ time + arm + (1 | subject)", _frame(clusters, size)
    return lambda: pp.svymix(formula, frame, weights="w", cluster_weights="cluster_w", family=family)


def pyport(workload):
    return timed(_fitter(*workload), lambda fit: fit.loglik())


def wemix(workload):
    return timed_in_r(_fitter(*workload)()) if workload[1] * workload[2] <= _LARGEST_FOR_WEMIX else None


def unweighted_lmer(workload):
    if workload[1] * workload[2] <= _LARGEST_FOR_WEMIX:
        return None
    return timed_in_r(pp.lmer("y ~ time + arm + (1 | subject)", _frame(*workload[1:]))) | {"check": np.nan}


if __name__ == "__main__":
    main(WORKLOADS, {"pyport": pyport, "WeMix": wemix, "unweighted lmer in R": unweighted_lmer})
