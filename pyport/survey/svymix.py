"""Multilevel models with design weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyport.errors import ModelError, require_choice
from pyport.formula.model_formula import read_formula
from pyport.formula.specification import Specification, specify
from pyport.formula.table import Source
from pyport.numerics.families import GlmFamily
from pyport.numerics.quadrature import MAX_NODES
from pyport.survey.cluster_weights import read_cluster_weights
from pyport.survey.fit import Settings, SurveyFit, estimate
from pyport.survey.generalised import QUASI_METHODS
from pyport.survey.sample import read_sample
from pyport.survey.solution import ERRORS
from pyport.survey.weights import SCALINGS


def _settings(
    specification: Specification, family: str, method: str, nagq: int | None, errors: str, scale: str | None
) -> Settings:
    require_choice("family", family, ("gaussian", "binomial", "poisson"))
    chosen = GlmFamily.named(family)
    require_choice("method", method := str(method).lower(), ("ml", *QUASI_METHODS))
    require_choice("errors", errors := str(errors).lower(), ERRORS)
    if method != "ml" and (chosen.is_normal or not specification.formula.random or nagq is not None):
        raise ModelError(f"method={method!r} is for binomial or Poisson models with random terms, and takes no nagq=.")
    if nagq is not None and (not isinstance(nagq, int | np.integer) or not 1 <= nagq <= MAX_NODES):
        raise ModelError(f"nagq must be None or a whole number from 1 to {MAX_NODES}, not {nagq!r}.")
    if errors == "model" and set(specification.row_options) - {"subset", "offset"}:
        raise ModelError("Model-based errors are not valid with design weights or sampling units.")
    return Settings(chosen, method, nagq, errors, scale)


def svymix(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    cluster_weights: Any = None,
    scale: str | None = "auto",
    family: str = "gaussian",
    errors: str = "wemix",
    method: str = "ml",
    nagq: int | None = None,
    cluster: Any = None,
    strata: Any = None,
    psu: Any = None,
    subset: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | Sequence[str] | None = None,
    na_action: str = "omit",
) -> SurveyFit:
    """Fit a multilevel model to a survey by pseudo-maximum likelihood, with sandwich errors.

    Args:
        formula: An R formula with nested random terms, or with none.
        weights: Each row's design weight given its cluster. When it is scaled, the overall weight serves as well.
        cluster_weights: Each cluster's weight given the level above, or with several levels `{group: column}`.
            1 declares that all had the same chance. It is needed where scaling would discard a difference between
            the clusters' mean row weights.
        scale: Scale row weights to sum to their cluster's size ("A") or effective size ("B"), or None to leave them.
            `"auto"` is "A" for a model with random terms, and None for one without.
        family: `"gaussian"`, `"binomial"` (logistic) or `"poisson"`.
        errors: The sandwich of `"wemix"` or `"stata"`, or the `"full"` one. Without weights, also `"model"`.
        method: `"ml"`, or MLwiN's `"mql1"`, `"mql2"`, `"pql1"` or `"pql2"`.
        nagq: Quadrature nodes per effect. By default they are raised until the estimates settle.
        cluster: Without random terms, the clusters by which to compute errors, and within which `scale` works.
        strata: Of the sampling units.
        psu: Sampling units above the model's top level.
        subset: A subpopulation. Other rows still count in the scaling and in the number of units.

    The other arguments are those of `lmer`.
    """
    if scale is not None:
        require_choice("scale", scale, (*SCALINGS, "auto"))
    options = {"weights": weights, "cluster": cluster, "strata": strata, "psu": psu, "subset": subset, "offset": offset}
    source = data if isinstance(data, Source) else Source(data)
    levels = read_cluster_weights(read_formula(formula, source.names), cluster_weights, cluster, source.names)
    specification = specify(formula, source, contrasts=contrasts, na_action=na_action, **options, **levels.options)
    settings = _settings(specification, family, method, nagq, errors, scale)
    if scale == "auto":
        scale = "A" if specification.formula.random else None
    fit = estimate(
        read_sample(specification, scale, settings.family.support.has_trials, levels.equal_chances), settings
    )
    fit._warn_of_problems()
    return fit
