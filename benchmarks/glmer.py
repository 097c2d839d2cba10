"""`glmer` beside lme4 and glmm, standard errors included. The number that all must share is the log-likelihood."""

from collections.abc import Callable
from typing import NamedTuple

import pyport as pp
from benchmarks import workloads as data
from benchmarks.harness import main, timed, timed_in_r
from pyport.parity.transfer import r_dataset


class Workload(NamedTuple):
    make: Callable
    formula: str
    groups: tuple[str, ...]
    family: str = "binomial"

    @property
    def options(self):
        return {"family": self.family}


def _subjects(count, effects, response="binary", family="binomial"):
    formula = f"{response} ~ time + arm + ({effects} | subject)"
    return Workload(lambda: data.repeated_measures(count, 10), formula, ("subject",), family)


def _verbal_aggression():
    frame = r_dataset("lme4", "VerbAgg")
    return frame.assign(yes=(frame.r2 == "Y").astype(int))


WORKLOADS = {
    "cbpp": Workload(
        lambda: pp.dataset("cbpp").eval("healthy = size - incidence"),
        "cbind(incidence, healthy) ~ period + (1 | herd)",
        ("herd",),
    ),
    "intercept, 2,000 rows": _subjects(200, "1"),
    "intercept, 200,000 rows": _subjects(20_000, "1"),
    "Poisson intercept, 20,000 rows": _subjects(2_000, "1", "count", "poisson"),
    "slopes, 2,000 rows": _subjects(200, "1 + time"),
    "slopes, 200,000 rows": _subjects(20_000, "1 + time"),
    "nested, 50,000 rows": Workload(data.nested, "binary ~ x + (1 | group) + (1 | school)", ("group", "school")),
    "crossed, VerbAgg": Workload(
        _verbal_aggression, "yes ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)", ("id", "item")
    ),
    "crossed, 97,000 rows": Workload(
        lambda: data.subjects_by_items(1000, 100), "binary ~ a + b + (1 | subject) + (1 | item)", ("subject", "item")
    ),
}


def pyport(workload):
    frame = workload.make()

    def run():
        fit = pp.glmer(workload.formula, frame, family=workload.family)
        return fit, fit.fixef(), fit.vcov()

    return timed(run, lambda result: result[0].loglik())


def lme4(workload):
    return timed_in_r(pp.glmer(workload.formula, workload.make(), family=workload.family))


def glmm(workload):
    import glmm

    frame = workload.make().astype(dict.fromkeys(workload.groups, "category"))
    return timed(lambda: glmm.fit(frame, workload.formula, workload.family), lambda fit: fit.loglik)


if __name__ == "__main__":
    main(WORKLOADS, {"pyport": pyport, "lme4": lme4, "glmm": glmm})
