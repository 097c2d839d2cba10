"""`lm` and `glm`."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pyport.errors import ModelError, require_choice
from pyport.formula.design import build_design
from pyport.formula.specification import Specification, specify
from pyport.numerics.families import GlmFamily
from pyport.regression.fit import GlmFit, LmFit

_Result = TypeVar("_Result", bound=GlmFit)


def _error_type(robust: bool | str, clustered: bool, linear: bool) -> str | None:
    """Apply the defaults of R's sandwich package."""
    if isinstance(robust, bool):
        return ("HC1" if linear else "HC0") if clustered else "HC3" if robust else None
    require_choice(
        "With cluster=, robust" if clustered else "robust",
        robust,
        ("HC0", "HC1", "HC2", "HC3")[: 2 if clustered else 4],
    )
    return robust


def _fit(result: type[_Result], specification: Specification, family: GlmFamily, robust: bool | str) -> _Result:
    if random := specification.formula.random:
        raise ModelError(f"{random[0].text} is a random term. Use {'lmer' if family.is_normal else 'glmer'}.")
    errors = _error_type(robust, "cluster" in specification.row_options, result is LmFit)
    fit = result.of(build_design(specification, counts_trials=family.support.has_trials), family, errors)
    fit._warn_of_problems()
    return fit


def lm(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | Sequence[str] | None = None,
    subset: Any = None,
    na_action: str = "omit",
    robust: bool | str = False,
    cluster: Any = None,
) -> LmFit:
    """Fit a linear model by least squares, as R's `lm` does.

    Args:
        robust: `"HC0"` to `"HC3"` for errors that allow unequal variances; True is `"HC3"`.
        cluster: A column, expression or array of cluster labels, for clustered errors.

    The other arguments are those of `lmer`.
    """
    options = {"weights": weights, "offset": offset, "subset": subset, "cluster": cluster}
    specification = specify(formula, data, contrasts=contrasts, na_action=na_action, **options)
    return _fit(LmFit, specification, GlmFamily.named("gaussian"), robust)


def glm(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    link: str | None = None,
    variance: str | None = None,
    weights: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | Sequence[str] | None = None,
    subset: Any = None,
    na_action: str = "omit",
    robust: bool | str = False,
    cluster: Any = None,
) -> GlmFit:
    """Fit a generalised linear model, as R's `glm` and `MASS::glm.nb` do.

    Args:
        family: `"gaussian"`, `"binomial"`, `"poisson"`, `"Gamma"`, `"negbin"`, `"quasibinomial"`, `"quasipoisson"`
            or `"quasi"`. Binomial responses take the forms that `glmer` accepts.
        link: By default the family's own, as in R.
        variance: For `"quasi"`: `"constant"`, `"mu"`, `"mu^2"` or `"mu(1-mu)"`.

    The other arguments are those of `lm`.
    """
    options = {"weights": weights, "offset": offset, "subset": subset, "cluster": cluster}
    specification = specify(formula, data, contrasts=contrasts, na_action=na_action, **options)
    return _fit(GlmFit, specification, GlmFamily.named(family, link, variance), robust)
