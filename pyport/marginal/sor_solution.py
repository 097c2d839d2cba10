"""The solution of sequential offsetted regressions, or of a weighted estimator beside them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from pyport.errors import DataError, ModelError, Problem
from pyport.formula.design import Design
from pyport.formula.response import read_response
from pyport.formula.values import Factor
from pyport.marginal.first_stage import FirstStage, outcome_nodes, outcome_variables
from pyport.marginal.panel import Panel, read_panel
from pyport.marginal.sampling_checks import AUX, Sampling
from pyport.marginal.second_stage import Equations, SecondStage
from pyport.marginal.tilted import Support
from pyport.marginal.working import NO_GEE_LIKELIHOOD, Working, marginal_residuals
from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.families import GlmFamily, Response
from pyport.numerics.rank import Basis
from pyport.results import parts
from pyport.results.estimates import MAIN, Estimates, Parameter, parameter_label
from pyport.results.solution import Solution

METHODS = {
    "sor": "Sequential offsetted regressions",
    "ipw": "Inverse-probability weighting by design weights",
    "ipw_modelled": "Inverse-probability weighting by modelled weights",
    "ipw_stabilised": "Inverse-probability weighting by stabilised weights",
    "naive": "Estimating equations that ignore the sampling",
}


class Settings(NamedTuple):
    family: GlmFamily
    corstr: str
    method: str
    sigma_known: bool


def _extreme_rows(response: Response) -> Ints:
    """For a binary outcome, a row with 0 and a row with 1."""
    return np.array([response.values.argmin(), response.values.argmax()])


def _stages(
    design: Design, response: Response, panel: Panel, settings: Settings
) -> tuple[FirstStage | None, SecondStage]:
    family, method = settings.family, settings.method
    sampling = Sampling.of(design, panel.subjects)
    basis = Basis.of(panel.sort(design.matrix.T).T, None)
    offset = np.zeros(len(design)) if design.offset is None else panel.sort(design.offset)
    equations = Equations(
        design, family, basis, panel.sort(response.values), offset, panel.correlation(settings.corstr)
    )
    if method == "naive":
        return None, equations.weighted(np.ones(len(design)))
    if method == "ipw":
        return None, equations.weighted(panel.sort(1 / (sampling.base_chances() * sampling.ratios**sampling.auxiliary)))
    aux = design.equations[AUX]
    first = FirstStage.of(aux, design.specification.formula.response, panel, sampling.auxiliary, sampling.ratios)
    if method == "ipw_modelled":
        numerators = panel.sort(1 / sampling.base_chances())
    else:
        binary = None
        if family.support.has_trials:
            binary = Support(np.arange(2.0), np.zeros(2), first.factors_of_rows(_extreme_rows(response)))
        second = equations.offsetted(first, binary, settings.sigma_known)
        if method == "sor" or not second.tilted:
            return first, second
        predictor = panel.sort(design.matrix[:, basis.kept] @ second.beta) + offset
        numerators = second.tilted.mean_chances(predictor, second.variance or 1.0)
    # The numerators depend on the covariates only, so estimating them does not add to the variance.
    matrix = panel.sort(aux.matrix.T[first.kept]).T
    chances, slopes = first.chances((matrix @ first.gamma)[:, None])
    return first, equations.weighted(numerators / chances[:, 0], first, -slopes * matrix)


@dataclass(frozen=True, eq=False, repr=False)
class SorSolution(Solution):
    settings: Settings
    response: Response
    working: Working
    first: FirstStage | None
    second: SecondStage
    term_tests = parts.TermTests(compares_fits=True)
    likelihood = NO_GEE_LIKELIHOOD

    @classmethod
    def of(cls, design: Design, settings: Settings) -> Self:
        panel = read_panel(design, settings.corstr).by_position()
        response = read_response(design, settings.family)
        if response.trials is not None or not np.ptp(response.values):
            name = design.specification.formula.response.text
            raise DataError(f"The outcome {name} must be one column that varies, with one row per subject and wave.")
        first, second = _stages(design, response, panel, settings)
        equations = {MAIN: (design, second.kept)}
        values, influence = second.beta, second.influence[: len(second.beta)]
        if first:
            equations[AUX] = first.design, first.kept
            values, influence = np.append(values, first.gamma), np.vstack([influence, first.influence])
        estimates = Estimates.of(equations, values, influence @ influence.T, second.solution.convergence)
        return cls(
            design, estimates, settings, response, Working(panel, settings.corstr, second.solution.alpha), first, second
        )

    def again(self, design: Design) -> Self:
        has_new_outcome = design.variables is not design.equations[AUX].variables
        return self.of(self._with_outcome_in_aux(design) if has_new_outcome else design, self.settings)

    def _with_outcome_in_aux(self, design: Design) -> Design:
        """The first stage has the outcome on its right side, so its matrix must follow a new one."""
        aux, outcome = design.equations[AUX], design.specification.formula.response
        nodes = outcome_nodes(aux, outcome)
        outcomes = read_response(design, self.settings.family).values
        if self.support.has_trials:  # Taking rows keeps a factor's labels.
            rows = _extreme_rows(self.response)[outcomes.astype(np.int64)]
            changed = {node.text: self.design.variables[node.text].take(rows) for node in (outcome, *nodes)}
        else:
            changed = outcome_variables(aux, outcome, nodes, outcomes)
        variables = design.variables | changed
        aux = replace(aux, variables=variables, matrix=aux.coding.matrix(variables, len(aux)))
        return replace(design, variables=variables, equations={AUX: aux})

    @property
    def auxiliary_name(self) -> str:
        return self.design.equations[AUX].specification.formula.response.text

    def require_first(self) -> FirstStage:
        if self.first is None:
            raise ModelError(f"method={self.settings.method!r} has no first stage.")
        return self.first

    def first_parameters(self) -> list[Parameter]:
        if not (own := self.estimates.equations.get(AUX)):
            return []
        rows = zip(own.names, own.values.tolist(), own.errors.tolist(), strict=True)
        return [Parameter("first_stage", self.auxiliary_name, *row, df=math.inf) for row in rows]

    def joint_covariance(self) -> pd.DataFrame:
        influence = np.vstack([self.require_first().influence, self.second.influence])
        names = [parameter_label(self.auxiliary_name, name) for name in self.estimates.equations[AUX].names]
        names = [*names, *self.fixed.names, "sigma^2"][: len(influence)]
        return pd.DataFrame(influence @ influence.T, index=names, columns=names)

    def offsets(self) -> Floats:
        if not self.support.has_trials or not self.second.tilted:
            raise ModelError("Only SOR for a binary outcome has offsets. For others, compare fitted() with predict().")
        chances = self.require_first().chances_at(self.second.tilted.support.factors)[0]
        return self.working.panel.unsort(np.log(chances[:, 1] / chances[:, 0]))

    def other_parameters(self) -> list[Parameter]:
        rows = self.first_parameters()
        if self.second.variance:
            error = math.nan if self.settings.sigma_known else float(np.linalg.norm(self.second.influence[-1]))
            rows.append(Parameter("dispersion", None, "sigma^2", self.second.variance, error))
        return rows + self.working.parameters()

    def measures(self) -> dict[str, Any]:
        return self.working.measures() | {"method": self.settings.method}

    def problems(self) -> list[Problem]:
        return super().problems() + self.working.problems(len(self.fixed))

    def remarks(self) -> list[str]:
        remarks = super().remarks()
        if isinstance(value := self.design.equations[AUX].response, Factor):
            name, level = self.auxiliary_name, value.without_unused_levels().levels[1]
            remarks.append(f"The auxiliary variable {name} counts as 1 at {level!r}, which is the ratio's numerator.")
        return remarks

    @property
    def parameter_count(self) -> int:
        return len(self.fixed)

    @property
    def distribution(self) -> tuple[GlmFamily, Response]:
        return self.settings.family, self.response

    @property
    def fitted(self) -> Floats:
        """The means of the rows as they were sampled."""
        return self.working.panel.unsort(self.second.means)

    @property
    def residuals(self) -> Mapping[str, Callable[[], Floats]]:
        variances = self.working.panel.unsort(self.second.variances) / self.sigma**2
        return marginal_residuals(self.response, self.fitted, variances)

    @property
    def sigma(self) -> float:
        """A normal outcome's residual standard deviation in the population, or 1."""
        return math.sqrt(self.second.variance or self.second.variances[0]) if self.settings.family.is_normal else 1.0
