"""Sequential offsetted regressions, for subjects sampled on an auxiliary variable (Schildcrout et al., 2018)."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from pyport.errors import DataError, FormulaError, ModelError, RankWarning, require_choice
from pyport.fit.side_by_side import SideBySide
from pyport.formula.design import Design, build_design, numeric_vector
from pyport.formula.grouping import Grouping
from pyport.formula.response import read_response
from pyport.formula.specification import specify
from pyport.formula.units import design_on_rows, equation_nodes, one_per_unit, read_equation, same_rows, split_contrasts
from pyport.formula.values import Factor, Numeric
from pyport.marginal.first_stage import FirstStage, outcome_nodes
from pyport.marginal.fit import MarginalFit
from pyport.marginal.panel import read_panel, read_subjects
from pyport.marginal.sampling_checks import refuse_text, require_consistent
from pyport.marginal.second_stage import Equations, SecondStage
from pyport.marginal.tilted import Support
from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.families import GlmFamily
from pyport.numerics.rank import Basis
from pyport.results import text
from pyport.results.fit import Fit, parameter_label
from pyport.results.wald import coefficient_table

METHODS = {
    "sor": "Sequential offsetted regressions",
    "ipw": "Inverse-probability weighting by design weights",
    "ipw_modelled": "Inverse-probability weighting by modelled weights",
    "ipw_stabilised": "Inverse-probability weighting by stabilised weights",
    "naive": "Estimating equations that ignore the sampling",
}


@dataclass(frozen=True, slots=True)
class _Settings:
    family: GlmFamily
    corstr: str
    method: str
    sigma_known: bool


def _sampling_column(design: Design, option: str, subjects: Grouping, largest: float) -> Floats:
    name = design.specification.row_options[option].text
    values = numeric_vector(design.variables[name], f"{option}={name}")
    if (bad := (values <= 0) | (values > largest)).any():
        raise DataError(
            f"{option}= must be positive{' and at most 1' * (largest == 1)}, but is {values[bad.argmax()]:g} in row "
            f"{design.index[bad.argmax()]}."
        )
    one_per_unit(f"{option}={name}", Numeric(values), subjects)
    return values


def _read_auxiliary(aux: Design, subjects: Grouping) -> Floats:
    name, value = aux.specification.formula.response.text, aux.response
    refuse_text(f"The auxiliary variable {name}", name, value)
    one_per_unit(f"The auxiliary variable {name}", value, subjects)
    distinct = np.unique(value.values if isinstance(value, Numeric) else value.codes)
    if len(distinct) != 2 or (isinstance(value, Numeric) and distinct.tolist() != [0, 1]):
        raise DataError(
            f"The auxiliary variable {name} must be 0 or 1, logical or a factor, with both values among the subjects."
        )
    return read_response(aux, GlmFamily.named("binomial")).values


def _check_sampling(design: Design, aux: Design, subjects: Grouping) -> None:
    examples = np.empty(subjects.count, dtype=np.int64)
    examples[subjects.codes] = np.arange(len(design))
    auxiliary = _read_auxiliary(aux, subjects)[examples]
    ratios = _sampling_column(design, "ratio", subjects, math.inf)[examples]
    probabilities = None
    if "probability" in design.specification.row_options:
        probabilities = _sampling_column(design, "probability", subjects, 1)[examples]
    require_consistent(aux.specification.formula.response.text, auxiliary, ratios, probabilities)


def _base_probabilities(design: Design, subjects: Grouping, auxiliary: Floats, ratios: Floats) -> Floats:
    """Each row's chance of being sampled had the auxiliary variable been 0, up to a common factor."""
    if "probability" in design.specification.row_options:
        return _sampling_column(design, "probability", subjects, 1) / ratios**auxiliary
    if np.ptp(ratios) > 1e-12 * ratios.max():
        raise ModelError(
            "The ratio differs between strata, so weights need probability=, each subject's chance of being sampled."
        )
    return np.ones(len(ratios))


@dataclass(frozen=True, eq=False, repr=False)
class SorFit(MarginalFit):
    """The result of `sor`."""

    settings: _Settings
    aux: Design
    first: FirstStage | None
    second: SecondStage

    @classmethod
    def of(cls, design: Design, aux: Design, subjects: Grouping, settings: _Settings) -> Self:
        family, method, outcome = settings.family, settings.method, design.specification.formula.response
        panel, response = read_panel(design, subjects, settings.corstr).by_position(), read_response(design, family)
        if response.trials is not None or not np.ptp(response.values):
            raise DataError(
                f"The outcome {outcome.text} must be one column that varies, with one row per subject and wave."
            )
        auxiliary, ratios = _read_auxiliary(aux, subjects), _sampling_column(design, "ratio", subjects, math.inf)
        offset = np.zeros(len(design)) if design.offset is None else panel.sort(design.offset)
        equations = Equations(
            design,
            family,
            Basis.of(panel.sort(design.matrix.T).T, None),
            panel.sort(response.values),
            offset,
            panel.correlation(settings.corstr),
        )
        first = None if method in ("naive", "ipw") else FirstStage.of(aux, outcome, panel, auxiliary, ratios)
        if first is None:
            chances = (
                _base_probabilities(design, subjects, auxiliary, ratios) * ratios**auxiliary
                if method == "ipw"
                else 0 * ratios + 1
            )
            second = equations.weighted(panel.sort(1 / chances))
        elif method == "ipw_modelled":
            second = _modelled_weights(
                equations,
                first,
                panel.sort(aux.matrix.T[first.kept]).T,
                panel.sort(1 / _base_probabilities(design, subjects, auxiliary, ratios)),
            )
        else:
            examples = np.array([response.values.argmin(), response.values.argmax()])
            binary = (
                Support(np.arange(2.0), np.zeros(2), first.factors_of_rows(examples))
                if family.support.has_trials
                else None
            )
            second = equations.offsetted(first, binary, settings.sigma_known)
            if method == "ipw_stabilised" and second.tilted:
                predictor = panel.sort(design.matrix[:, second.kept] @ second.beta) + offset
                second = _modelled_weights(
                    equations,
                    first,
                    panel.sort(aux.matrix.T[first.kept]).T,
                    second.tilted.mean_chances(predictor, second.variance or 1.0),
                )
        own = second.influence[: len(second.beta)]
        estimates = second.kept, second.beta, own @ own.T, math.nan, second.solution.convergence
        return cls(
            design,
            *estimates,
            family,
            response,
            panel,
            settings.corstr,
            second.solution.alpha,
            settings,
            aux,
            first,
            second,
        )

    @property
    def method(self) -> str:
        return self.settings.method

    def _first(self) -> FirstStage:
        if self.first is None:
            raise ModelError(f"method={self.method!r} has no first stage.")
        return self.first

    def first_stage(self) -> pd.DataFrame:
        """Return the coefficients of the auxiliary variable's logistic model in the population, with robust tests."""
        first = self._first()
        names, errors = [self.aux.coding.names[i] for i in first.kept], np.linalg.norm(first.influence, axis=1)
        return coefficient_table(names, first.gamma, errors, np.full(len(names), np.inf)).set_axis(
            ["estimate", "std_error", "statistic", "p_value"], axis=1
        )

    def joint_vcov(self) -> pd.DataFrame:
        """Return the covariance of both stages: the first's coefficients, the second's, and any stacked variance."""
        first, auxiliary = self._first(), self.aux.specification.formula.response.text
        influence = np.vstack([first.influence, self.second.influence])
        names = [*(parameter_label(auxiliary, self.aux.coding.names[i]) for i in first.kept), *self.names, "sigma^2"][
            : len(influence)
        ]
        return pd.DataFrame(influence @ influence.T, index=names, columns=names)

    def offsets(self) -> pd.Series:
        """Return what sampling adds to each row's log odds."""
        if not self.family.support.has_trials or not self.second.tilted:
            raise ModelError(
                "Only SOR for a binary outcome has offsets. For other outcomes, compare fitted() with predict()."
            )
        chances = self._first().chances_at(self.second.tilted.support.factors)[0]
        return self.design.by_row(self.panel.unsort(np.log(chances[:, 1] / chances[:, 0])))

    def weights(self) -> pd.Series:
        """Return each row's weight, which is 1 under SOR."""
        return self.design.by_row(
            np.ones(self.nobs()) if self.second.weights is None else self.panel.unsort(self.second.weights)
        )

    def sigma(self) -> float:
        """Return a normal outcome's residual standard deviation in the population, or 1."""
        return math.sqrt(self.second.variance or self.second.variances[0]) if self.family.is_normal else 1.0

    def _moments(self) -> tuple[Floats, Floats]:
        return self.panel.unsort(self.second.means), self.panel.unsort(self.second.variances)

    def _other_parameters(self) -> list[tuple[Any, ...]]:
        rows, auxiliary = [], self.aux.specification.formula.response.text
        if self.first:
            rows += [("first_stage", auxiliary, *row[:4], math.inf, row[4]) for row in self.first_stage().itertuples()]
        if self.second.variance:
            error = np.linalg.norm(self.second.influence[-1]) if not self.settings.sigma_known else math.nan
            rows.append(("dispersion", None, "sigma^2", self.second.variance, error))
        return rows + super()._other_parameters()

    def _other_measures(self) -> dict[str, Any]:
        return super()._other_measures() | {"method": self.method}

    def _problems(self) -> list[tuple[str, Any]]:
        problems = super()._problems()
        if self.first and (
            aliased := [name for i, name in enumerate(self.aux.coding.names) if i not in self.first.kept]
        ):
            problems.append(
                (
                    f"The first stage is rank deficient, so these columns were dropped: {', '.join(aliased)}.",
                    RankWarning,
                )
            )
        return problems

    def notes(self) -> list[str]:
        notes = super().notes()
        if isinstance(value := self.aux.response, Factor):
            name, level = self.aux.specification.formula.response.text, value.without_unused_levels().levels[1]
            notes.append(f"The auxiliary variable {name} counts as 1 at {level!r}, which is the ratio's numerator.")
        return notes

    def summary(self) -> text.Summary:
        table, ratio = self._coefficient_table(), self.design.specification.row_options["ratio"].text
        ratios = np.unique(numeric_vector(self.design.variables[ratio], ratio))
        heading = [
            METHODS[self.method],
            f" Family: {self.family.name}  ( {self.family.link} )",
            *self._call_lines(),
            f"    Aux: {self.aux.specification.formula.text}",
        ]
        heading.append(f"  Ratio: {' to '.join(dict.fromkeys(f'{ratio:.4g}' for ratio in ratios[[0, -1]]))}")
        first = (
            ["First stage:", *text.coefficient_lines(self.first_stage().set_axis(table.columns, axis=1), legend=False)]
            if self.first
            else []
        )
        spread = [f"Residual standard deviation: {text.format_number(self.sigma())}"] * (self.family.is_normal)
        title = f"Coefficients, with robust errors{' that allow for the first stage' * bool(self.first)}:"
        return text.Summary.of(
            [heading, first, [title, *text.coefficient_lines(table)], [*spread, *self._cluster_lines()], self.notes()],
            table,
        )

    def _fit_again(self, **arguments: Any) -> Any:
        specification, settings = self.aux.specification, self.settings
        arguments["contrasts"] = ({} if "aux" in arguments else specification.contrasts) | dict(
            arguments["contrasts"] or {}
        )
        own: dict[str, Any] = {
            "corstr": settings.corstr,
            "method": settings.method,
            "sigma_known": settings.sigma_known,
        }
        return partial(sor, aux=specification.formula.source, family=self.family.name, **own)(**arguments)

    def _on_rows(self, design: Design, rows: Ints, subjects: Grouping) -> Self:
        return self.of(design, same_rows(self.aux, design, rows), subjects, self.settings)


def _modelled_weights(equations: Equations, first: FirstStage, matrix: Floats, numerators: Floats) -> SecondStage:
    """The numerators depend on the covariates only, so estimating them does not add to the variance."""
    chances, slopes = first.chances((matrix @ first.gamma)[:, None])
    return equations.weighted(numerators / chances[:, 0], first, -slopes * matrix)


def sor(
    formula: str,
    data: Any,
    *,
    aux: str,
    id: Any,
    ratio: Any,
    family: str = "binomial",
    corstr: str = "independence",
    waves: Any = None,
    method: str = "sor",
    probability: Any = None,
    sigma_known: bool = False,
    offset: Any = None,
    contrasts: Mapping[str, Any] | Sequence[str] | None = None,
    subset: Any = None,
    na_action: str = "omit",
) -> SorFit:
    """Fit the population's marginal model to subjects who were sampled on a binary auxiliary variable.

    Args:
        aux: The first stage, with the outcome as an ordinary variable: `"z ~ x + y + y:year"`.
        ratio: P(sampled | z = 1) / P(sampled | z = 0): a number, or a column if it differs between strata.
        family: `"binomial"`, `"poisson"` or `"gaussian"`, with its canonical link.
        corstr: `"independence"`, `"exchangeable"` or `"ar1"`. The last two need each wave's mean to be free of
            other waves' covariates.
        method: `"sor"`; `"ipw"`, `"ipw_modelled"` or `"ipw_stabilised"` for weighting; or `"naive"`.
        probability: Each subject's chance of being sampled, which weighting needs if there are strata.
        sigma_known: Leave a normal outcome's variance out of the sandwich, as R's SOR package does.

    The other arguments are those of `geeglm`.
    """
    require_choice("family", family, ("binomial", "poisson", "gaussian"))
    require_choice("method", method, METHODS)
    require_choice(
        f"With method={method!r}, corstr",
        corstr,
        ("independence", "exchangeable", "ar1")[: 1 if method.startswith("ipw") else 3],
    )
    if ratio is None or (isinstance(ratio, numbers.Real) and not 0 < float(ratio) < math.inf):
        raise DataError(f"ratio= must be positive, but is {ratio}. It is P(sampled | z = 1) / P(sampled | z = 0).")
    equation = read_equation("aux", aux)
    if equation.fixed.offsets:
        raise FormulaError("aux= takes no offset. That of the ratio is added for you.")
    options = {
        "id": id,
        "ratio": repr(float(ratio)) if isinstance(ratio, numbers.Real) else ratio,
        "waves": waves,
        "probability": probability,
        "offset": offset,
        "subset": subset,
    }
    given = specify(formula, data, contrasts=contrasts, na_action=na_action, also=equation_nodes(equation), **options)
    specification, [own] = split_contrasts(given, equation)
    design = build_design(specification, also=equation_nodes(equation))
    first = design_on_rows(design, equation, own)
    outcome_nodes(first, specification.formula.response)
    subjects = read_subjects(design)
    _check_sampling(design, first, subjects)
    fit = SorFit.of(design, first, subjects, _Settings(GlmFamily.named(family), corstr, method, bool(sigma_known)))
    fit._warn_of_problems()
    return fit


def compare_sor(formula: str, data: Any, **options: Any) -> SideBySide:
    """Show the naive, weighted and SOR estimates together. The arguments are those of `sor`, but for `method`."""
    if "method" in options:
        raise ModelError("compare_sor chooses method= itself.")
    fit = sor(formula, data, **options)
    changes = {
        "naive": replace(fit.settings, method="naive"),
        "ipw": replace(fit.settings, method="ipw", corstr="independence"),
    }
    fits: dict[str, Fit] = {
        name: SorFit.of(fit.design, fit.aux, fit.panel.subjects, own) for name, own in changes.items()
    }
    return SideBySide(fits | {"sor": fit}, fit.names.tolist(), [])
