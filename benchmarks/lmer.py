"""`lmer` beside lme4 and the Python peers: from formula and frame to estimates with standard errors.

The number that all must share is the REML log-likelihood.
"""

from collections.abc import Callable
from typing import NamedTuple

import pyport as pp
from benchmarks import workloads as data
from benchmarks.harness import main, timed, timed_in_r
from pyport.parity.transfer import r_dataset


class Workload(NamedTuple):
    make: Callable
    fixed: str
    random: dict[str, str]  # The effects of each grouping factor.

    @property
    def formula(self):
        return " + ".join([self.fixed, *(f"({effects} | {group})" for group, effects in self.random.items())])


_LEVELS = ("group", "school", "district")
WORKLOADS = {
    "sleepstudy": Workload(lambda: pp.dataset("sleepstudy"), "Reaction ~ Days", {"Subject": "1 + Days"}),
    "60 subjects × 5": Workload(lambda: data.repeated_measures(60), "y ~ time + arm", {"subject": "1 + time"}),
    "1,000 subjects × 5": Workload(lambda: data.repeated_measures(1_000), "y ~ time + arm", {"subject": "1 + time"}),
    "100,000 subjects × 5": Workload(
        lambda: data.repeated_measures(100_000), "y ~ time + arm", {"subject": "1 + time"}
    ),
    "three nested intercepts": Workload(data.nested, "y ~ x", dict.fromkeys(_LEVELS, "1")),
    "three nested slopes": Workload(data.nested, "y ~ x", dict.fromkeys(_LEVELS, "1 + x")),
    "InstEval": Workload(lambda: r_dataset("lme4", "InstEval"), "y ~ service", dict.fromkeys(("s", "d", "dept"), "1")),
    "moving pupils": Workload(data.moving_pupils, "y ~ year", dict.fromkeys(("pupil", "teacher", "school"), "1")),
    "subjects × items, maximal": Workload(
        data.subjects_by_items, "y ~ a + b + ab", dict.fromkeys(("subject", "item"), "1 + a + b + ab")
    ),
}


def _frame(workload):
    frame = workload.make()
    return frame.assign(ab=frame.a * frame.b) if "a" in frame else frame


def pyport(workload):
    frame, formula = _frame(workload), workload.formula

    def run():
        fit = pp.lmer(formula, frame)
        return fit, fit.fixef(), fit.vcov()

    return timed(run, lambda result: result[0].loglik())


def lme4(workload):
    return timed_in_r(pp.lmer(workload.formula, _frame(workload)))


def glmm(workload):
    import glmm

    frame, formula = _frame(workload), workload.formula
    frame = frame.astype(dict.fromkeys(workload.random, "category"))
    return timed(lambda: glmm.fit(frame, formula), lambda fit: fit.loglik)


def _statsmodels_interface(workload, mixedlm):
    if len(workload.random) > 1:
        return None
    frame, [(group, effects)] = _frame(workload), workload.random.items()

    def run():
        fit = mixedlm(workload.fixed, frame, groups=frame[group], re_formula=f"~ {effects}").fit()
        return fit, fit.bse_fe

    return timed(run, lambda result: result[0].llf)


def mixedlm_rs(workload):
    import mixedlm_rs

    return _statsmodels_interface(workload, mixedlm_rs.mixedlm)


def statsmodels(workload):
    import statsmodels.formula.api

    return _statsmodels_interface(workload, statsmodels.formula.api.mixedlm)


if __name__ == "__main__":
    main(
        WORKLOADS, {"pyport": pyport, "lme4": lme4, "glmm": glmm, "mixedlm-rs": mixedlm_rs, "statsmodels": statsmodels}
    )
