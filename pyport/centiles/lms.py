"""The LMS method: smooth curves for every parameter, a power of age, and the best of several families."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from pyport.centiles.distributions import BoxCoxFamily, GamlssFamily
from pyport.centiles.fit import GamlssFit
from pyport.centiles.gamlss import fit_quietly
from pyport.errors import ConvergenceWarning, DataError, FormulaError, ModelError, warn
from pyport.formula.model_formula import read_formula


def lms(
    formula: str,
    data: Any,
    *,
    families: str | Sequence[str] = ("NO", "BCCGo", "BCPEo", "BCTo"),
    power: float | str = 1.0,
    k: float = 2.0,
    weights: Any = None,
    weight_type: str | None = None,
    subset: Any = None,
    na_action: str = "omit",
) -> GamlssFit:
    """Fit each family with `pb(age)` for every parameter, and return the fit with the lowest GAIC.

    Args:
        formula: The measurement and its age, such as `"bmi ~ age"`.
        families: Those to try. The normal one has a constant deviation.
        power: Smooth in this power of age, or in its logarithm for 0. `"search"` finds the best from 0 to 1.5 for
            the normal model, as R's `trans.x` does.
        k: The penalty on each degree of freedom.

    The other arguments are those of `gamlss`.
    """
    parsed = read_formula(formula, ())
    if len(parsed.fixed.variables) != 1 or len(parsed.fixed.terms) != 1 or parsed.random or "pb(" in parsed.text:
        raise FormulaError(
            f"lms takes one measurement and its age, such as 'bmi ~ age', not {formula!r}. For more, use gamlss."
        )
    if power != "search" and not (isinstance(power, numbers.Real) and math.isfinite(power)):
        raise ModelError(f"power must be a number or 'search', not {power!r}.")
    age, options = parsed.fixed.variables[0].text, {"weights": weights, "subset": subset, "na_action": na_action}

    def fit(family: str, exponent: float) -> GamlssFit:
        smooth = f"~ pb({age if exponent == 1 else f'{age}^{exponent!r}' if exponent else f'log({age})'})"
        chosen = GamlssFamily.named(family)
        smoothed = len(chosen.links) if isinstance(chosen, BoxCoxFamily) else 1
        further: list[str | None] = [smooth if i < smoothed else None for i in (1, 2, 3)]
        return fit_quietly(f"{parsed.response.text} {smooth}", data, further, family, weight_type, **options)

    plain = fit("NO", 1.0)
    weight_type, lowest = plain.weight_type, plain.design.matrix[:, 1].min()
    positive = power == "search" or float(power) > 0
    if power not in (1, "1") and (lowest < 0 or not (lowest or positive)):
        raise DataError(f"A power of age needs positive ages, but {age} goes down to {lowest:g}.")
    if power == "search":
        from scipy.optimize import minimize_scalar

        power = round(
            minimize_scalar(lambda own: fit("NO", float(own)).gaic(k), bounds=(0, 1.5), options={"xatol": 1e-4}).x, 4
        )
    fits = {}
    for family in (GamlssFamily.named(name).name for name in ([families] if isinstance(families, str) else families)):
        try:
            fits[family] = fit(family, float(power))
        except ModelError as error:
            warn(f"{family} was left out: {error}", ConvergenceWarning)
    if not fits:
        raise ModelError("No family could be fitted.")
    table = pd.DataFrame(
        {name: (own.gaic(k), own.parameter_count, own.converged) for name, own in fits.items()},
        index=["gaic", "edf", "converged"],
    ).T.infer_objects()
    table = table.sort_values(["converged", "gaic"], ascending=[False, True])
    best = replace(fits[table.index[0]], power=float(power), candidates=table)
    best._warn_of_problems()
    return best
