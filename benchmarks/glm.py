"""`glm` and `lm` on a million rows, beside R and statsmodels. The number that all must share is the log-likelihood."""

import numpy as np
import pandas as pd

import pyport as pp
from benchmarks.harness import main, timed, timed_in_r

TERMS = "x0 + x1 + x2 + x3 + x4 + site"
WORKLOADS = {
    "logistic, 1,000,000 rows": (1_000_000, "binary", "binomial"),
    "Poisson, 1,000,000 rows": (1_000_000, "count", "poisson"),
    "logistic, 500 rows": (500, "binary", "binomial"),
}


def _problem(workload):
    rows, response, family = workload
    rng = np.random.default_rng(5)
    frame = pd.DataFrame(rng.normal(size=(rows, 5))).add_prefix("x")
    frame["site"] = pd.Categorical.from_codes(rng.integers(6, size=rows), list("abcdef"))
    signal = frame.x0 * 0.5 - frame.x1 * 0.3 + frame.site.cat.codes * 0.1
    frame = frame.assign(binary=(rng.logistic(size=rows) < signal) * 1, count=rng.poisson(np.exp(signal)))
    return f"{response} ~ {TERMS}", frame, family


def pyport(workload):
    formula, frame, family = _problem(workload)

    def run():
        fit = pp.glm(formula, frame, family=family)
        return fit, fit.coef(), fit.vcov()

    return timed(run, lambda result: result[0].loglik())


def r(workload):
    formula, frame, family = _problem(workload)
    return timed_in_r(pp.glm(formula, frame, family=family))


def statsmodels(workload):
    import statsmodels.api as sm

    formula, frame, family = _problem(workload)
    return timed(
        lambda: sm.formula.glm(formula, frame, family=getattr(sm.families, family.title())()).fit(), lambda fit: fit.llf
    )


if __name__ == "__main__":
    main(WORKLOADS, {"pyport": pyport, "R": r, "statsmodels": statsmodels})
