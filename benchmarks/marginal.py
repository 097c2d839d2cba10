"""`geeglm` beside geepack and statsmodels, and `sor` beside its R reference. All must share one coefficient."""

import numpy as np

import pyport as pp
from benchmarks.harness import main, timed, timed_in_r
from benchmarks.workloads import repeated_measures
from pyport.studies.auxiliary_sampling import COVARIATES, SAMPLED, draw_cohort

_RESPONSES = {"gaussian": "y", "binomial": "binary", "poisson": "count"}
WORKLOADS = {
    f"{family}, {corstr}, {5 * subjects:,} rows": (family, corstr, subjects)
    for family, corstr, subjects in (
        ("binomial", "exchangeable", 200),
        ("binomial", "independence", 8_000),
        ("binomial", "exchangeable", 8_000),
        ("gaussian", "ar1", 8_000),
        ("poisson", "unstructured", 8_000),
        ("binomial", "exchangeable", 80_000),
    )
} | {"SOR, 800 subjects, 22 coefficients": None}


def _fitter(workload):
    if workload is None:
        rng = np.random.default_rng(1)
        frame = pp.sampling_design(draw_cohort(rng, "free"), SAMPLED, aux="z", id="id").draw(rng)
        return lambda: pp.sor(f"y ~ {COVARIATES}", frame, aux=f"z ~ {COVARIATES} + y + y:year", id="id", ratio="ratio")
    (family, corstr, _), frame = workload, repeated_measures(workload[2])
    return lambda: pp.geeglm(f"{_RESPONSES[family]} ~ time + arm", frame, id="subject", family=family, corstr=corstr)


def pyport(workload):
    return timed(_fitter(workload), lambda fit: fit.coef().iloc[1])


def r(workload):
    return timed_in_r(_fitter(workload)())


def statsmodels(workload):
    import statsmodels.api as sm

    if workload is None:
        return None
    (family, corstr, subjects), frame = workload, repeated_measures(workload[2])

    def run():
        structure = (
            sm.cov_struct.Autoregressive(grid=True) if corstr == "ar1" else getattr(sm.cov_struct, corstr.title())()
        )
        options = {"family": getattr(sm.families, family.title())(), "time": np.tile(np.arange(5), subjects)}
        return sm.formula.gee(
            f"{_RESPONSES[family]} ~ time + arm", "subject", frame, cov_struct=structure, **options
        ).fit()

    return timed(run, lambda fit: fit.params.iloc[1])


if __name__ == "__main__":
    main(WORKLOADS, {"pyport": pyport, "R": r, "statsmodels": statsmodels})
