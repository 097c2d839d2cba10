"""The saturated model, its tests of assumptions, and the table of submodels."""

import math
from itertools import pairwise

import numpy as np
import pandas as pd

from pyport.errors import ConvergenceWarning, warn
from pyport.results.hypotheses import upper_tail
from pyport.results.wald import wald_limits
from pyport.twin.estimate import Optimum, Problem
from pyport.twin.structure import MODELS, RESEMBLANCE, PairModel
from pyport.twin.zygosity import ZYGOSITIES

_ASSUMPTIONS = {
    "saturated": ("free", "free"),
    "equal means across twin order": ("zygosity", "free"),
    "equal means across zygosity": ("equal", "free"),
    "equal variances across twin order": ("equal", "zygosity"),
    "equal variances across zygosity": ("equal", "equal"),
}
_COLUMNS = ["npar", "loglik", "aic", "bic", "against", "statistic", "df", "p_value"]


def _maximise(problem: Problem, name: str, structure: PairModel) -> Optimum:
    optimum = problem.maximise(structure)
    if not (optimum.convergence.converged and optimum.convergence.identified):
        warn(f"The model '{name}' did not converge, so its results are not valid.", ConvergenceWarning)
    return optimum


def _table(
    problem: Problem, fits: dict[str, Optimum], parents: dict[str, str], mixtures: dict[str, list[float]]
) -> pd.DataFrame:
    """`mixtures` gives the chances of 1, 2, ... degrees of freedom, where a test is not a plain chi-square."""
    rows = []
    for name, fit in fits.items():
        count, value, test = len(fit.parameters), fit.point.value, [math.nan] * 3
        if parent := fits.get(parents.get(name, "")):
            statistic, df = value - parent.point.value, len(parent.parameters) - count
            chances = enumerate(mixtures[name], start=1) if name in mixtures else [(df, 1.0)]
            test = (
                [statistic, df, sum(chance * upper_tail(statistic, own) for own, chance in chances)]
                if statistic > 1e-8
                else [0.0, df, 1.0]
            )
        rows.append(
            (
                count,
                -value / 2,
                value + 2 * count,
                value + math.log(problem.twins.pairs.count) * count,
                parents.get(name),
                *test,
            )
        )
    heading = f"likelihood of {problem.twins.likelihood_of}" if problem.twins.modelled else None
    return pd.DataFrame(rows, index=pd.Index(fits, name="model"), columns=pd.Index(_COLUMNS, name=heading))


def assumption_table(problem: Problem) -> pd.DataFrame:
    liability = bool(problem.twins.categories)
    steps = {
        name.replace("means", "thresholds") if liability else name: step
        for name, step in list(_ASSUMPTIONS.items())[: 3 if liability else None]
    }
    fits = {name: _maximise(problem, name, PairModel.saturated(*step, liability)) for name, step in steps.items()}
    return _table(problem, fits, {later: earlier for earlier, later in pairwise(fits)}, {})


def submodel_table(problem: Problem, full: str, bounded: bool) -> pd.DataFrame:
    liability = bool(problem.twins.categories)
    structures = {"saturated": PairModel.saturated("free", "free", liability)} | {
        name: PairModel.of_components(name, bounded, liability) for name in MODELS
    }
    fits = {name: _maximise(problem, name, structure) for name, structure in structures.items()}
    # With two components on their bounds, the mixture depends on the angle between their scores (Self and Liang, 1987).
    first, second = (np.sqrt(problem.twins.complete_pairs()) * RESEMBLANCE[letter] for letter in full[:2])
    both = math.acos(first @ second / math.sqrt((first @ first) * (second @ second))) / (2 * math.pi)
    parents = {"ACE": "saturated", "ADE": "saturated", "AE": full, "CE": "ACE", "E": full}
    return _table(problem, fits, parents, {"AE": [0.5], "CE": [0.5], "E": [0.5, both]} if bounded else {})


def correlation_table(problem: Problem, level: float) -> pd.DataFrame:
    liability = bool(problem.twins.categories)
    optimum = _maximise(problem, "correlations", PairModel.saturated("equal", "equal", liability))
    units = np.eye(2 if liability else 3)
    variance = (1.0, 0 * units[0]) if liability else (0.0, units[2])
    estimates, errors = np.array(
        [optimum.delta(optimum.ratio((0.0, own), variance, -1, 1).function(optimum.parameters)) for own in units[:2]]
    ).T
    lower, upper = np.tanh(wald_limits(np.arctanh(estimates), errors / (1 - estimates**2), np.inf, level)).T
    columns = {
        "pairs": problem.twins.complete_pairs(),
        "estimate": estimates,
        "std_error": errors,
        "lower": lower,
        "upper": upper,
    }
    return pd.DataFrame(columns, index=pd.Index(ZYGOSITIES, name="zygosity"))
