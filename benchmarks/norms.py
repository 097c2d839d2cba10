"""`gamlss` beside R's at its defaults, and `growth_norms` beside the brute-force likelihood in R."""

import numpy as np

import pyport as pp
from benchmarks.harness import main, timed, timed_in_r
from pyport.studies.auxiliary_growth import draw_children
from tests.support import load

WORKLOADS = {
    "gamlss BCCG, abdom, 610 rows": ("abdom", "y", "x", "BCCG"),
    "gamlss BCT, abdom": ("abdom", "y", "x", "BCT"),
    "gamlss BCCGo, dbbmi, 7,294 rows": ("dbbmi", "bmi", "age^(1/3)", "BCCGo"),
    "gamlss BCPEo, dbbmi": ("dbbmi", "bmi", "age^(1/3)", "BCPEo"),
    "gamlss BCTo, db, 7,040 rows": ("db", "head", "age^(1/3)", "BCTo"),
    "growth_norms Poisson, 2,000 children": "poisson",
    "growth_norms negative binomial, 2,000 children": "negbin",
}


def _fitter(workload):
    if isinstance(workload, str):
        frame = draw_children(np.random.default_rng(1), alpha=0.5 * (workload == "negbin"))
        return lambda: pp.growth_norms("y ~ age + (age | id)", frame, aux="score", aux_family=workload)
    name, y, age, family = workload
    frame, further = load(f"gamlss.data::{name}"), ["sigma", "nu", "tau"][: 2 if "CG" in family else 3]
    return lambda: pp.gamlss(
        f"{y} ~ pb({age})", frame, family=family, **{f"{own}_formula": f"~ pb({age})" for own in further}
    )


def pyport(workload):
    return timed(_fitter(workload), lambda fit: fit.loglik() if isinstance(workload, str) else fit.deviance())


def r(workload):
    return timed_in_r(_fitter(workload)())


if __name__ == "__main__":
    main(WORKLOADS, {"pyport": pyport, "R": r})
