"""What fits with a family and a link share, with or without random effects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyport.errors import Problem, SingularFitWarning
from pyport.formula.design import Design
from pyport.numerics.arrays import Floats
from pyport.numerics.families import GlmFamily, Link, Response, ShapedFamily
from pyport.numerics.irls import GlmSolution
from pyport.numerics.row_likelihood import EXPECTED, MEAN, SCORE
from pyport.results.estimates import Parameter
from pyport.results.scales import ON_RESPONSE, Scale, exponential


def separated_columns(design: Design, solution: GlmSolution) -> tuple[int, ...]:
    """Return the columns of the model matrix whose coefficients grow without bound."""
    if solution.escape is None:
        return ()
    kept = solution.basis.kept
    reach = np.abs(solution.escape) * np.abs(design.matrix).max(axis=0)[kept]
    return tuple(kept[i] for i in np.flatnonzero(reach > 1e-3 * reach.max()).tolist())


def separation_message(design: Design, columns: tuple[int, ...]) -> str:
    labels = ["(Intercept)", *design.coding.terms.labels]
    terms = list(dict.fromkeys(labels[design.coding.assign[column]] for column in columns))
    culprits = [term for term in terms if term != labels[0]] or terms
    return (
        f"Separation: {' and '.join(culprits)} predicts some responses perfectly, so there is no finite estimate for "
        f"{', '.join(design.coding.names[column] for column in columns[:20])}. Merge levels or remove the term."
    )


def link_scale(link: Link) -> Scale | None:
    if link.is_identity:
        return None
    return Scale(ON_RESPONSE, link.inverse, link.slope, exponential(link.ratios) if link.ratios else None)


@dataclass(frozen=True, eq=False)
class Modelled:
    """A response under its family, at a fit's linear predictor."""

    family: GlmFamily
    response: Response
    predictor: Floats

    @cached_property
    def terms(self) -> Floats:
        return self.family.terms(self.predictor, self.response)

    @property
    def means(self) -> Floats:
        return self.terms[MEAN]

    @property
    def deviance(self) -> float:
        return float(self.family.deviances(self.terms, self.response).sum())

    def _signed(self, sizes: Floats) -> Floats:
        return np.sign(self.terms[SCORE]) * self.family.link.direction * sizes

    def residuals(self, *types: str) -> dict[str, Callable[[], Floats]]:
        """Return R's four types, with these first."""
        terms = self.terms
        by_type: dict[str, Callable[[], Floats]] = {
            "deviance": lambda: self._signed(np.sqrt(self.family.deviances(terms, self.response))),
            "pearson": lambda: self._signed(np.abs(terms[SCORE]) / np.sqrt(np.maximum(terms[EXPECTED], 1e-300))),
            "working": lambda: terms[SCORE] / np.maximum(terms[EXPECTED], 1e-300),
            "response": lambda: self.response.values - terms[MEAN],
        }
        return {type: by_type[type] for type in (*types, *by_type)}

    def draw(self, predictors: Floats, dispersion: float, generator: np.random.Generator) -> Floats:
        """Draw responses around (draws, rows) linear predictors."""
        return self.family.draw(self.family.mean(predictors), self.response, dispersion, generator)


def reported_shape(family: GlmFamily) -> float | None:
    """Return the negative binomial's theta, or its like."""
    return family.reported()[0] if isinstance(family, ShapedFamily) else None


def shape_parameters(family: GlmFamily) -> list[Parameter]:
    if not isinstance(family, ShapedFamily):
        return []
    return [Parameter("dispersion", None, family.reported_name, family.reported()[0])]


def shape_problems(family: GlmFamily) -> list[Problem]:
    if isinstance(family, ShapedFamily) and not family.shape:
        return [Problem(family.boundary_message, SingularFitWarning)]
    return []
