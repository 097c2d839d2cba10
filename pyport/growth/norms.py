"""Growth norms from a two-stage sample."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Annotated, Any

import numpy as np

from pyport.errors import ModelError
from pyport.fit.model import model
from pyport.fit.options import About, Contrasts
from pyport.growth.children import read_children
from pyport.growth.norm_estimation import Choices
from pyport.growth.norms_audit import declare
from pyport.growth.norms_fit import GrowthNormsFit
from pyport.growth.norms_solution import NormsSolution
from pyport.growth.questions import NORMS_ASKERS
from pyport.growth.screening import FAMILIES


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


@model(GrowthNormsFit, script="growth_norms", declare=declare, askers=NORMS_ASKERS)
def growth_norms(
    formula: str,
    data: Any,
    *,
    aux: str | Sequence[str] | None = None,
    aux_family: Annotated[str | Sequence[str], About(FAMILIES)] = "negbin",
    zero_skew: bool = True,
    missingness: bool = False,
    weights: str | None = None,
    corrected: bool = False,
    boxcox: Annotated[float | str | None, About(metavar="POWER|ml")] = None,
    contrasts: Contrasts = None,
) -> NormsSolution:
    """Fit the growth of a population from children who were sampled on a screening score.

    The models are those of Vamvakas et al. (2021).

    Args:
        formula: Such as `"y ~ age + (age | id)"`. Scores depend on the level at age zero, so centre the age.
        data: A row per measurement, and one row without a measurement for each child who was only screened.
        aux: The score, such as `"score"` or `"score ~ sex"`, or a list of them.
        aux_family: `"negbin"`, `"poisson"`, `"binomial"` or `"gaussian"`, or a list with one for each score.
        zero_skew: Whether a Gaussian score is first made symmetric by a shifted logarithm.
        missingness: Add an equation for being sampled. It is biased whenever sampling depends on a score.
        weights: Instead of `aux`, a column of inverse probabilities, or their logistic model, such as `"~ score"`.
        corrected: Allow in the sandwich errors for the estimation of the weights.
        boxcox: The power λ of the measurements, or `"ml"` to choose it by likelihood.

    Returns:
        The fit, which has `centiles`, `zscores` and `chart`.

    Example:
        >>> from pyport.studies.auxiliary_growth import draw_children
        >>> children = draw_children(np.random.default_rng(1), 300, alpha=0.5)
        >>> table = pp.growth_norms("y ~ age + (age | id)", children, aux="score").centiles([-24, 0, 24])
    """
    scores = _listed(aux)
    families = (aux_family,) * len(scores) if isinstance(aux_family, str) else tuple(_listed(aux_family))
    if len(families) != len(scores):
        raise ModelError(f"aux_family= has {len(families)} families for {len(scores)} scores.")
    if weights is not None and (scores or missingness):
        raise ModelError("weights= and aux= or missingness= each correct for the sampling. Fit them separately.")
    if corrected and "~" not in str(weights):
        raise ModelError("corrected=True needs a selection model, such as weights='~ score'.")
    if isinstance(boxcox, bool) or not (math.isfinite(boxcox) if isinstance(boxcox, Real) else boxcox in (None, "ml")):
        raise ModelError(f"boxcox= must be a number or 'ml', not {boxcox!r}.")
    choices = Choices(families, zero_skew, missingness, corrected, boxcox)
    children = read_children(formula, data, scores, weights, contrasts)
    if scores:
        children.require_unmeasured("aux=", among=np.any([score.known for score in children.scores], axis=0))
    return NormsSolution.of(children, choices)
