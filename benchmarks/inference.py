"""What follows an `lmer` fit, beside lmerTest, pbkrtest and lme4. The fit itself is not timed on either side."""

import pyport as pp
from benchmarks.harness import main, timed, timed_in_r, uncached
from benchmarks.workloads import repeated_measures

TASKS = {
    "satterthwaite": (lambda fit: fit.summary(), lambda summary: summary.coefficients.df.iloc[1]),
    "kenward_roger": (lambda fit: fit.summary("kenward-roger"), lambda summary: summary.coefficients.df.iloc[1]),
    "profile": (lambda fit: fit.confint(), lambda limits: limits.iloc[0, 0]),
    "bootstrap": (
        lambda fit: pp.bootstrap(fit, lambda own: own.fixef(), n=1000, seed=1, progress=False),
        lambda result: result.estimate.iloc[1],
    ),
}
WORKLOADS = {
    "Satterthwaite summary, sleepstudy": ("satterthwaite", None),
    "Satterthwaite summary, 5,000 rows": ("satterthwaite", 1_000),
    "Kenward-Roger summary, 5,000 rows": ("kenward_roger", 1_000),
    "Kenward-Roger summary, 100,000 rows": ("kenward_roger", 20_000),
    "profile intervals, sleepstudy": ("profile", None),
    "profile intervals, 5,000 rows": ("profile", 1_000),
    "1,000 parametric replicates, sleepstudy": ("bootstrap", None),
}


def _fit(subjects):
    if subjects is None:
        return pp.lmer("Reaction ~ Days + (Days | Subject)", pp.dataset("sleepstudy"))
    return pp.lmer("y ~ time + arm + (time | subject)", repeated_measures(subjects))


def pyport(workload):
    (run, check), fit = TASKS[workload[0]], _fit(workload[1])
    return timed(lambda: run(uncached(fit)), check)


def r(workload):
    if (workload[1] or 0) > 5_000:  # pbkrtest forms a matrix of rows by rows.
        return None
    return timed_in_r(_fit(workload[1]), "benchmark_inference", task=workload[0])


if __name__ == "__main__":
    main(WORKLOADS, {"pyport": pyport, "R": r})
