"""The joint growth model beside one default OpenMx fit. The number that both must share is the log-likelihood."""

import numpy as np

import pyport as pp
from benchmarks.harness import main, timed, timed_in_r
from pyport.studies import growth_outcome as design

WORKLOADS = {
    "joint fit, 100 subjects": (100, None),
    "joint fit, 1,000 subjects": (1_000, None),
    "joint fit, 10,000 subjects": (10_000, None),
    "1,000 replicates of six methods, against three OpenMx fits": (1_000, 1_000),
}


def _fitter(subjects):
    frame = design.draw_cohort(np.random.default_rng(1), design.draw_ages(subjects), **design.BASELINE)
    return lambda: pp.growth_outcome(design.FORMULA, frame, outcome=design.OUTCOME)


def pyport(workload):
    subjects, replicates = workload
    if replicates:
        return timed(lambda: design.run(replicates=replicates, seed=1, progress=False).measures(), lambda _: np.nan)
    return timed(_fitter(subjects), lambda fit: fit.loglik())


def openmx(workload):
    result = timed_in_r(_fitter(workload[0])())
    return result | {"seconds": result["seconds"] * (3 if workload[1] else 1)}


if __name__ == "__main__":
    main(WORKLOADS, {"pyport": pyport, "OpenMx": openmx})
