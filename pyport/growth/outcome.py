"""How early growth relates to a later outcome."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyport.errors import ModelError, require_choice
from pyport.fit.fit import Fit
from pyport.fit.side_by_side import SideBySide
from pyport.growth.cohort import read_cohort
from pyport.growth.methods import METHODS, Analysis
from pyport.growth.outcome_fit import GrowthOutcomeFit


def growth_outcome(
    formula: str,
    data: Any,
    *,
    outcome: str,
    method: str = "sem",
    contrasts: Mapping[str, Any] | Sequence[str] | None = None,
    subset: Any = None,
    na_action: str = "omit",
) -> GrowthOutcomeFit:
    """Estimate the effects of a subject's starting level and slope on a later outcome (Sayers et al., 2017).

    Args:
        formula: The growth model, such as `"height ~ age + (age | id)"`. The level is that at age zero.
        data: One row per measurement. The outcome and its covariates may stand on one of a subject's rows or on all.
        outcome: The outcome and its covariates, such as `"bp ~ 1"` or `"bp ~ sex"`.
        method: The joint `"sem"` or `"bivariate"`, or the two-stage `"mlm_inflated"`, `"mlm"`, `"ols"` or `"simple"`.

    The other arguments are those of `lmer`.
    """
    require_choice("method", method, METHODS)
    fit = Analysis(read_cohort(formula, data, outcome, contrasts, subset=subset, na_action=na_action)).fit(method)
    fit._warn_of_problems()
    return fit


def compare_growth_methods(formula: str, data: Any, *, outcome: str, **options: Any) -> SideBySide:
    """Fit all six methods of `growth_outcome`, which takes the same arguments, and show their effects together."""
    if foreign := set(options) - {"contrasts", "subset", "na_action"}:
        raise ModelError(f"compare_growth_methods has no option {foreign.pop()}=.")
    analysis = Analysis(read_cohort(formula, data, outcome, **options))
    fits: dict[str, Fit] = {}
    refusals = []
    for method in METHODS:
        try:
            fits[method] = analysis.fit(method)
        except ModelError as error:
            refusals.append(f"{method}: {error}")
    if not fits:
        raise ModelError(refusals[-1])
    return SideBySide.of(fits, analysis.cohort.effect_names, refusals)
