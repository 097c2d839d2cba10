"""What fits with a family and a link share, with or without random effects."""

from abc import abstractmethod
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyport.errors import ConvergenceWarning, SeparationWarning, SingularFitWarning, require_choice
from pyport.formula.design import Design
from pyport.numerics.arrays import Floats
from pyport.numerics.families import GlmFamily, Link, Response, ShapedFamily
from pyport.numerics.irls import GlmSolution
from pyport.numerics.row_likelihood import EXPECTED, MEAN, SCORE
from pyport.results.comparison import LikelihoodFit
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


@dataclass(frozen=True, eq=False, repr=False)
class GeneralisedFit(LikelihoodFit):
    family: GlmFamily
    response: Response
    separated: tuple[int, ...]  # Columns of the model matrix.

    @property
    @abstractmethod
    def _fitted_predictor(self) -> Floats: ...

    @property
    def dispersion(self) -> float:
        return 1.0

    @property
    def theta(self) -> float | None:
        """The negative binomial's shape, with variance μ + μ² / theta; None for other families."""
        return self.family.reported()[0] if isinstance(self.family, ShapedFamily) else None

    @cached_property
    def _terms(self) -> Floats:
        return self.family.terms(self._fitted_predictor, self.response)

    def deviance(self) -> float:
        """Return the sum of squared deviance residuals."""
        return float(self.family.deviances(self._terms, self.response).sum())

    def fitted(self) -> pd.Series:
        """Return the fitted means."""
        return self.design.by_row(self._terms[MEAN])

    def _residuals(self, type: str) -> Floats:
        require_choice("type", type, ("deviance", "pearson", "working", "response"))
        terms = self._terms
        if type == "response":
            return self.response.values - terms[MEAN]
        sign = np.sign(terms[SCORE]) * self.family.link.direction
        if type == "deviance":
            return sign * np.sqrt(self.family.deviances(terms, self.response))
        weights = np.maximum(terms[EXPECTED], 1e-300)
        return terms[SCORE] / weights if type == "working" else sign * np.abs(terms[SCORE]) / np.sqrt(weights)

    def residuals(self, type: str = "deviance") -> pd.Series:
        """Return the deviance, pearson, working or response residuals."""
        return self.design.by_row(self._residuals(type))

    def _draw_responses(self, predictors: Floats, generator: np.random.Generator) -> Floats:
        return self.family.draw(self.family.mean(predictors), self.response, self.dispersion, generator)

    def _as_given(self, responses: Floats) -> Floats:
        return self.response.as_given(responses)

    def _family_options(self, changes: Container[str] = ()) -> dict[str, Any]:
        """The arguments that name the family; none if it is among the `changes`, since it brings its own link."""
        return {} if "family" in changes else self.family.options

    @property
    def _starting_family(self) -> GlmFamily:
        return self.family.with_shape(0.0)

    def _observed(self) -> tuple[Floats, Floats]:
        return self.response.values, self.response.weights

    def _likelihood_basis(self) -> dict[str, object]:
        return {"family": self.family.likelihood_kind, "method": "ML"}

    def _scale(self) -> Scale | None:
        return link_scale(self.family.link)

    def _other_parameters(self) -> list[tuple[Any, ...]]:
        rows = super()._other_parameters()
        if isinstance(self.family, ShapedFamily):
            return [*rows, ("dispersion", None, self.family.reported_name, self.theta)]
        return rows

    def _problems(self) -> list[tuple[str, Any]]:
        problems = super()._problems()
        if self.separated:
            problems = [problem for problem in problems if problem[1] is not ConvergenceWarning]
            problems.append((separation_message(self.design, self.separated), SeparationWarning))
        if isinstance(self.family, ShapedFamily) and not self.family.shape:
            problems.append((self.family.boundary_message, SingularFitWarning))
        return problems
