"""The residual bootstrap of a linear mixed model, on effects whose shrinkage has been undone."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from pyport.numerics.arrays import Floats
from pyport.numerics.reinflation import reinflate, residual_draws

if TYPE_CHECKING:
    from pyport.mixed.lmer import LmerFit


def reinflated_effects(fit: "LmerFit", factor: int) -> Floats:
    """Return a grouping factor's (effects, levels) predictions with exactly their fitted covariance."""
    own = [pair for pair in zip(fit.random.terms, fit.term_covariances(), strict=True) if pair[0].factor == factor]
    modes = np.concatenate([fit.random.term_values(placed, fit.modes) for placed, _ in own])
    covariance = np.zeros((len(modes), len(modes)))
    for placed, term in own:
        covariance[placed.local, placed.local] = term.covariance
    return reinflate(modes, covariance)


def residual_sampler(fit: "LmerFit") -> Callable[[np.random.Generator], Floats]:
    fixed, errors = (
        fit._fixed_predictor(fit.design),
        residual_draws(fit._residuals(weighted=True), fit.sigma(), fit.design.weights),
    )
    factors = [
        (
            grouping,
            reinflated_effects(fit, factor),
            np.concatenate([term.design.matrix.T for term in fit.random.terms if term.factor == factor]),
        )
        for factor, grouping in enumerate(fit.random.groupings)
    ]

    def draw(generator: np.random.Generator) -> Floats:
        response = fixed + errors(generator)
        for grouping, effects, columns in factors:
            response += (
                columns * effects[:, generator.integers(grouping.count, size=grouping.count)[grouping.codes]]
            ).sum(axis=0)
        return response

    return draw
