"""What the solutions of `lmer` and `glmer` share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from pyport.inference.prediction import fixed_predictor
from pyport.mixed.effects import FittedEffects
from pyport.numerics.arrays import Floats
from pyport.results import parts
from pyport.results.estimates import Parameter
from pyport.results.solution import Solution
from pyport.results.variances import Variances


@dataclass(frozen=True, eq=False, repr=False)
class MixedSolution(Solution):
    effects: FittedEffects
    default_plot: ClassVar[str] = "residuals"

    @cached_property
    def _population(self) -> Floats:
        return fixed_predictor(self.design, self.fixed)

    @property
    def parameter_count(self) -> int:
        return len(self.fixed) + self.effects.parameter_count

    @property
    def is_singular(self) -> bool:
        return bool(self.effects.singular_terms)

    def interval_parameters(self) -> list[Parameter]:
        return self.effects.interval_parameters()

    def measures(self) -> dict[str, Any]:
        return self.effects.measures()

    @property
    def likelihood(self) -> parts.Likelihood:
        return parts.Likelihood(self.nobs)

    @property
    def variances(self) -> Variances:
        return self.effects.variances()
