"""Twin models on 1,000 pairs with 10% of covariates missing, beside OpenMx and JAGS.

`ace` must share its log-likelihood with OpenMx. For `ace_bayes` the time is per effective draw of A.
"""

import numpy as np

import pyport as pp
from benchmarks.harness import main, timed, timed_in_r
from pyport.studies.twin_covariates import draw_twins, formula_for

PAIRS = {"pair": "pair", "zygosity": "zygosity"}
WORKLOADS = {
    **{f"usual, {count} covariates": (count, 1_000, {"missing": "twinwise"}) for count in (2, 5)},
    **{f"full information, {count} covariates": (count, 1_000, {}) for count in (2, 4, 5)},
    "full information, 2 covariates, pooled": (2, 1_000, {"pooled": True}),
    "Bayes, a continuous and a binary covariate": (2, 1_000, None),
    "full information, 10 covariates, 100,000 pairs": (10, 100_000, {}),
}


def _fitter(count, pairs, options):
    frame, formula = draw_twins(np.random.default_rng(1), "MAR", count, 10, pairs), formula_for(count)
    if options is None:
        frame["x2"] = (frame.x2 > 0).where(frame.x2.notna())
        return lambda: pp.ace_bayes(formula, frame, seed=1, progress=False, **PAIRS)

    def run():
        fit = pp.ace(formula, frame, **PAIRS, **options)
        fit.components(), fit.coef(), fit.vcov()
        return fit

    return run


def pyport(workload):
    if workload[2] is not None:
        return timed(_fitter(*workload), lambda fit: fit.loglik())
    fits, run = [], _fitter(*workload)
    result = timed(run, lambda fit: fits.append(fit) or fit.draws["A"].mean())
    return result | {"seconds": result["seconds"] / fits[0].posterior().ess["A"]}


def r(workload):
    return timed_in_r(_fitter(*workload)()) if workload[1] <= 1_000 else None


if __name__ == "__main__":
    main(WORKLOADS, {"pyport": pyport, "OpenMx or JAGS": r})
