"""The saturated model, its tests of assumptions, and the table of submodels."""

import math
from itertools import pairwise

import numpy as np
import pandas as pd

from pyport.errors import ConvergenceWarning, warn
from pyport.results.hypotheses import upper_tail
from pyport.results.table import Table
from pyport.results.wald import wald_limits
from pyport.twin.estimate import Optimum, Prepared
from pyport.twin.pairs import require_pairs
from pyport.twin.structure import MODELS, RESEMBLANCE, PairModel, full_model
from pyport.twin.zygosity import ZYGOSITIES

_ASSUMPTIONS = {
    "saturated": ("free", "free"),
    "equal means across twin order": ("zygosity", "free"),
    "equal means across zygosity": ("equal", "free"),
    "equal variances across twin order": ("equal", "zygosity"),
    "equal variances across zygosity": ("equal", "equal"),
}
_COLUMNS = ["npar", "loglik", "aic", "bic", "against", "statistic", "df", "p_value"]


def _maximise(prepared: Prepared, name: str, structure: PairModel) -> Optimum:
    require_pairs(prepared.twins, "ACE")
    optimum = prepared.maximise(structure)
    if not (optimum.convergence.converged and optimum.convergence.identified):
        warn(f"The model '{name}' did not converge, so its results are not valid.", ConvergenceWarning)
    return optimum


def _test(fit: Optimum, parent: Optimum, mixture: list[float] | None) -> tuple[float, float, float]:
    """`mixture` gives the chances of 1, 2, ... degrees of freedom, if the test is not a plain chi-square."""
    statistic = fit.point.value - parent.point.value
    df = len(parent.parameters) - len(fit.parameters)
    if not statistic > 1e-8:
        return 0.0, df, 1.0
    chances = enumerate(mixture, start=1) if mixture else [(df, 1.0)]
    return statistic, df, sum(chance * upper_tail(statistic, own) for own, chance in chances)


def _table(
    prepared: Prepared, fits: dict[str, Optimum], parents: dict[str, str], mixtures: dict[str, list[float]]
) -> Table:
    twins, rows = prepared.twins, []
    for name, fit in fits.items():
        count, value = len(fit.parameters), fit.point.value
        test = _test(fit, fits[parents[name]], mixtures.get(name)) if name in parents else (math.nan,) * 3
        criteria = value + 2 * count, value + math.log(twins.pairs.count) * count
        rows.append((count, -value / 2, *criteria, parents.get(name), *test))
    heading = ["Likelihood-ratio tests"]
    if mixtures:
        heading.append(f"Those of {', '.join(mixtures)} use chi-square mixtures")
    if twins.modelled:
        heading.append(f"Each is a likelihood of {twins.likelihood_of}")
    return Table(rows, index=pd.Index(fits, name="model"), columns=_COLUMNS, heading=heading)


def assumption_table(prepared: Prepared) -> Table:
    liability = bool(prepared.twins.categories)
    steps = {
        name.replace("means", "thresholds") if liability else name: step
        for name, step in list(_ASSUMPTIONS.items())[: 3 if liability else None]
    }
    fits = {name: _maximise(prepared, name, PairModel.saturated(*step, liability)) for name, step in steps.items()}
    return _table(prepared, fits, {later: earlier for earlier, later in pairwise(fits)}, {})


def submodel_table(prepared: Prepared, model: str, bounded: bool) -> Table:
    full = full_model(model)
    liability = bool(prepared.twins.categories)
    structures = {"saturated": PairModel.saturated("free", "free", liability)} | {
        name: PairModel.of_components(name, bounded, liability) for name in MODELS
    }
    fits = {name: _maximise(prepared, name, structure) for name, structure in structures.items()}
    # With two components on their bounds, the mixture depends on the angle between their scores (Self and Liang, 1987).
    first, second = (np.sqrt(prepared.twins.complete_pairs()) * RESEMBLANCE[letter] for letter in full[:2])
    both = math.acos(first @ second / math.sqrt((first @ first) * (second @ second))) / (2 * math.pi)
    parents = {"ACE": "saturated", "ADE": "saturated", "AE": full, "CE": "ACE", "E": full}
    return _table(prepared, fits, parents, {"AE": [0.5], "CE": [0.5], "E": [0.5, both]} if bounded else {})


def correlation_table(prepared: Prepared, level: float) -> Table:
    liability = bool(prepared.twins.categories)
    optimum = _maximise(prepared, "correlations", PairModel.saturated("equal", "equal", liability))
    units = np.eye(2 if liability else 3)
    variance = (1.0, 0 * units[0]) if liability else (0.0, units[2])
    estimates, errors = np.array([optimum.delta(optimum.ratio((0.0, own), variance, -1, 1)) for own in units[:2]]).T
    lower, upper = np.tanh(wald_limits(np.arctanh(estimates), errors / (1 - estimates**2), np.inf, level)).T
    columns = {"estimate": estimates, "std_error": errors, "lower": lower, "upper": upper}
    title = f"Twin correlations, with {100 * level:g}% Wald intervals on Fisher's scale"
    index = pd.Index(ZYGOSITIES, name="zygosity")
    return Table({"pairs": prepared.twins.complete_pairs()} | columns, index=index, heading=[title])
