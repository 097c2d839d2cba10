"""Twin variance components by maximum likelihood."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from pyport.errors import (
    ConvergenceWarning,
    DataError,
    DataWarning,
    ModelError,
    SingularFitWarning,
    require_choice,
    warn,
)
from pyport.formula.specification import specify
from pyport.numerics.arrays import Floats
from pyport.numerics.profiling import Profiler, Quantity, linear_quantity
from pyport.resampling.fit import RefittingFit
from pyport.results import text
from pyport.results.wald import wald_limits
from pyport.twin import comparisons
from pyport.twin.estimate import Optimum, Problem
from pyport.twin.fit import TwinFit, require_pairs
from pyport.twin.pairs import MISSING, Twins, read_twins
from pyport.twin.structure import MODELS, PairModel, shares_of
from pyport.twin.zygosity import read_codes


@dataclass(frozen=True, eq=False, repr=False)
class AceFit(TwinFit, RefittingFit):
    """The result of `ace`."""

    problem: Problem
    optimum: Optimum

    @classmethod
    def of(cls, twins: Twins, model: str, options: dict[str, Any]) -> Self:
        require_pairs(twins, model)
        problem = Problem(twins)
        optimum = problem.maximise(PairModel.of_components(model, options["bounded"], bool(twins.categories)))
        first, to_beta = len(optimum.deviance.structure.covariances), problem.data.to_beta
        own = np.s_[first : first + len(to_beta)]
        beta, covariance = (
            problem.data.beta(optimum.parameters[own]),
            to_beta @ optimum.covariance[own, own] @ to_beta.T,
        )
        return cls(
            twins.design,
            list(range(len(beta))),
            beta,
            covariance,
            -optimum.point.value / 2,
            optimum.convergence,
            twins,
            model,
            options,
            problem,
            optimum,
        )

    @property
    def bounded(self) -> bool:
        return bool(self.options["bounded"])

    @property
    def parameter_count(self) -> int:
        return len(self.optimum.parameters)

    def _criteria(self) -> dict[str, float]:
        return {
            "aic": 2 * self.parameter_count + self.deviance(),
            "bic": math.log(self.twins.pairs.count) * self.parameter_count + self.deviance(),
            "deviance": self.deviance(),
            "df_residual": self.df_residual(),
        }

    def _likelihood_notes(self) -> list[str]:
        if not self.twins.modelled:
            return []
        return [
            f"The log-likelihood, AIC and BIC include the densities of the incomplete covariates: "
            f"{', '.join(own.name for own in self.twins.modelled)}. Compare them only between fits that model the "
            "same ones, as compare() does. To test a covariate, use anova() or confint()."
        ]

    def _criterion(self, name: str) -> float:
        """A bare number cannot say what it is of, so a warning does."""
        for note in self._likelihood_notes():
            warn(note, DataWarning)
        return self._criteria()[name]

    def aic(self) -> float:
        """Warns if it includes the densities of incomplete covariates."""
        return self._criterion("aic")

    def bic(self) -> float:
        """As in OpenMx, the sample size is the number of pairs. It warns as `aic` does."""
        return self._criterion("bic")

    def notes(self) -> list[str]:
        return self._likelihood_notes() + super().notes()

    def _other_measures(self) -> dict[str, Any]:
        return super()._other_measures() | {"likelihood_of": self.twins.likelihood_of}

    def df_residual(self) -> int:
        """Return the number of values modelled, less the parameters."""
        return (
            int(sum(group.sample.observed.sum() for group in self.problem.groups) or self.nobs()) - self.parameter_count
        )

    def _quantities(self) -> list[Quantity]:
        """The variances in the model, then their shares."""
        optimum, unit = self.optimum, self.problem.data.unit**2
        units = np.eye(len(optimum.deviance.structure.covariances))
        parts, total = [(0.0, unit * row) for row in units], (0.0, unit * units.sum(axis=0))
        if self.twins.categories:
            parts, total = [*parts, (1.0, -total[1])], (1.0, 0 * total[1])
        lower, upper = (0.0, 1.0) if self.bounded else (-math.inf, math.inf)
        variances = [
            Quantity(partial(optimum.deviance.linear, *part), unit, lower, upper if self.twins.categories else math.inf)
            for part in parts
        ]
        by_letter = dict(zip(self.model, parts, strict=True))
        shares = []
        for letters in shares_of(self.model).values():
            origins, weights = zip(*(by_letter[letter] for letter in letters), strict=True)
            shares.append(optimum.ratio((sum(origins), np.sum(weights, axis=0)), total, lower, upper))
        return variances + shares

    @cached_property
    def _variances(self) -> dict[str, tuple[float, float]]:
        found = {}
        for name, quantity in zip([*self.model, *shares_of(self.model)], self._quantities(), strict=True):
            value, error = self.optimum.delta(quantity.function(self.optimum.parameters))
            # A share of one is constant but for rounding.
            found[name] = value, error if name in self.model or error > 1e-12 else math.nan
        return found

    def _limits(self, names: list[str], level: float) -> Floats:
        return self.confint(names, level).to_numpy()

    def _both_kinds(self) -> Problem:
        require_pairs(self.twins, "ACE")
        return self.problem

    def correlations(self, level: float = 0.95) -> pd.DataFrame:
        """Return the MZ and DZ correlations given the covariates, under equal means and variances. For a binary or
        ordinal phenotype they are those of the liability."""
        return comparisons.correlation_table(self._both_kinds(), level)

    def saturated(self) -> pd.DataFrame:
        """Fit the saturated model, and test that means and variances are equal across twin order and zygosity."""
        return comparisons.assumption_table(self._both_kinds())

    def compare(self) -> pd.DataFrame:
        """Fit every model, and test each against a larger one. Tests of bounded components use chi-square mixtures."""
        return comparisons.submodel_table(self._both_kinds(), self.letters, self.bounded)

    def _slopes_of_beta(self) -> Floats:
        slopes, first = (
            np.zeros((len(self.beta), self.parameter_count)),
            len(self.optimum.deviance.structure.covariances),
        )
        slopes[:, first : first + len(self.beta)] = self.problem.data.to_beta
        return slopes

    def _other_parameters(self) -> list[tuple[Any, ...]]:
        """Thresholds are those where the covariates are zero."""
        rows, categories = self._component_rows(), self.twins.categories or []
        for cut in range(len(categories) - 1):
            slopes = -self._slopes_of_beta()[0]
            slopes[self.parameter_count - len(categories) + 1 + cut] += cut > 0
            found = self.optimum.delta(linear_quantity(0.0, slopes).function(self.optimum.parameters))
            rows.append(("threshold", None, "|".join(categories[cut : cut + 2]), *found))
        return rows

    @property
    def _default_interval(self) -> str:
        return "profile"

    def _interval_parameters(self) -> pd.Series:
        rows = self._component_rows()
        return pd.Series([*(row[3] for row in rows), *self.beta], index=[*(row[2] for row in rows), *self.names])

    def _wald_limits(self, level: float) -> Floats:
        estimates, errors = np.array([row[3:] for row in self._component_rows()]).T
        return np.vstack([wald_limits(estimates, errors, np.inf, level), super()._wald_limits(level)])

    def _profiler(self) -> tuple[Profiler, list[Quantity]]:
        origins = self.problem.data.beta(np.zeros(len(self.beta))).tolist()
        return Profiler(self.optimum.deviance, self.optimum.parameters), [
            *self._quantities(),
            *map(linear_quantity, origins, self._slopes_of_beta()),
        ]

    def _plots(self) -> dict[str, Any]:
        return super()._plots() | {"profile": self._profile_plot}

    def is_singular(self) -> bool:
        """Return whether a component is on its bound."""
        return bool(self._on_bound())

    def _on_bound(self) -> list[str]:
        return [
            letter
            for letter, path in zip(self.model, self.optimum.parameters[: self.optimum.deviance.squared], strict=False)
            if not path
        ]

    def _problems(self) -> list[tuple[str, Any]]:
        problems = super()._problems()
        if letters := self._on_bound():
            problems.append(
                (
                    f"Boundary fit: {' and '.join(letters)} estimated at zero. Use the profile intervals of "
                    "confint(), and the tests of compare().",
                    SingularFitWarning,
                )
            )
        if self._components[2, 2] < (1e-3 if self.twins.categories else 1e-6):
            problems.append(
                (
                    "MZ twins are identical in this phenotype, so E is zero and no error or test holds.",
                    ConvergenceWarning,
                )
            )
        elif self.converged and not (
            self.convergence.identified
            and (not self.twins.categories or np.abs(self.design.matrix @ self.beta).max() < 6)
        ):
            problems.append(
                (
                    "Some parameters are not identified, as when a covariate predicts the phenotype perfectly.",
                    ConvergenceWarning,
                )
            )
        elif not self.converged and self.twins.modelled:
            problems.append(
                (
                    "The covariates may be too sparse to model. Try pooled=True, or missing='twinwise'.",
                    ConvergenceWarning,
                )
            )
        return problems

    def summary(self) -> text.Summary:
        table, kind = self._coefficient_table(), "liability-threshold model" if self.twins.categories else "model"
        method = "full-information maximum likelihood" if self.twins.modelled else "maximum likelihood"
        title = f"{self.model} {kind} by {method}, components {'bounded at zero' if self.bounded else 'free'}"
        criteria = text.named_values(
            ["AIC", "BIC", "-2*log(L)", "df"],
            [f"{self._criteria()[name]:.2f}" for name in ("aic", "bic", "deviance")] + [str(self.df_residual())],
        )
        shown = self._components[[self.letters.index(letter) for letter in self.model]]
        components = text.align(
            [
                ["", "Variance", "Std. Error", "Share", "Std. Error"],
                *zip(self.model, *map(text.format_numbers, shown.T), strict=True),
            ]
        )
        cuts = [row[2:] for row in self._other_parameters() if row[0] == "threshold"]
        thresholds = [
            "Thresholds:",
            *text.align(
                [[name, text.format_number(value), f"({text.format_number(error)})"] for name, value, error in cuts]
            ),
        ]
        sections = [
            [title, *self._description()],
            criteria,
            ["Components:", *components, *self._heritability_lines()],
            thresholds * bool(cuts),
            ["Coefficients:", *text.coefficient_lines(table)],
            self.notes(),
        ]
        return text.Summary.of(sections, table)

    def _fit_again(self, **arguments: Any) -> Any:
        return partial(ace, model=self.model, **self.options)(**arguments)

    def _on_twins(self, twins: Twins) -> Self:
        return self.of(twins, self.model, self.options)

    def _simulate(self, count: int, generator: np.random.Generator) -> Floats:
        twins, data, deviance = self.twins, self.problem.data, self.optimum.deviance
        draws = np.array(
            [deviance.likelihood.draw(deviance.unfolded(self.optimum.parameters), generator) for _ in range(count)]
        )
        return data.centre + data.unit * draws[:, twins.pairs.codes, twins.order] + 0 * twins.phenotype

    def _as_given(self, responses: Floats) -> Floats:
        return responses if self.design.offset is None else responses + self.design.offset

    def _refitter(self) -> Callable[[Floats], Any]:
        return lambda phenotype: self._on_twins(
            replace(self.twins, design=replace(self.design, is_resampled=True), phenotype=phenotype)
        )


def _require_normal_covariates(twins: Twins) -> None:
    if twins.categories and twins.modelled:
        raise DataError(
            f"The liability model needs complete covariates, but {twins.modelled[0].name} has missing values. Use "
            "missing='twinwise'."
        )
    for covariate in twins.modelled:
        if covariate.levels is not None:
            raise DataError(
                f"{covariate.name} is categorical and has missing values, but full information takes incomplete "
                "covariates "
                "as normal. Use ace_bayes, which models it through a liability, or missing='twinwise'."
            )


def ace(
    formula: str,
    data: Any,
    *,
    pair: Any,
    zygosity: Any,
    model: str = "ACE",
    missing: str = "fiml",
    pooled: bool = False,
    bounded: bool = True,
    codes: Mapping[Any, str | None] | None = None,
    liability: bool | None = None,
    subset: Any = None,
    contrasts: Mapping[str, Any] | Sequence[str] | None = None,
    na_action: str = "omit",
) -> AceFit:
    """Split a phenotype's variance into additive genetic, shared or dominant, and unique parts.

    Args:
        formula: The phenotype and its covariates, such as `"bmi ~ age"`.
        data: One row per twin; see `twins_from_wide`. Single twins and missing phenotypes are used.
        pair: The identifier that co-twins share.
        zygosity: Labels such as MZ, dz or MZFF. Opposite-sex pairs, such as DZOS, must be placed by `codes`.
        model: `"ACE"`, `"ADE"`, `"AE"`, `"CE"` or `"E"`.
        missing: `"fiml"` models incomplete covariates with the phenotype; `"twinwise"` leaves out a twin who lacks
            one, and `"pairwise"` the whole pair.
        pooled: Give modelled covariates one distribution for both zygosities, which biases A if they are heritable.
        bounded: Keep the components from being negative.
        codes: The meaning of other zygosity codes, such as `{1: "MZ", 3: "DZ", 5: None}` or `{"DZOS": "DZ"}`.
        liability: Use the liability-threshold model. By default, for an ordered phenotype or one with two values.

    The other arguments are those of `lmer`.
    """
    require_choice("model", model := str(model).upper(), MODELS)
    require_choice("missing", missing, MISSING)
    if not all(isinstance(flag, bool | np.bool_) for flag in (pooled, bounded, liability or False)):
        raise ModelError("pooled, bounded and liability must be True or False.")
    specification = specify(
        formula, data, contrasts=contrasts, na_action=na_action, pair=pair, zygosity=zygosity, subset=subset
    )
    twins = read_twins(specification, missing, bool(pooled), meanings := read_codes(codes), liability)
    _require_normal_covariates(twins)
    fit = AceFit.of(
        twins,
        model,
        {
            "missing": missing,
            "pooled": bool(pooled),
            "bounded": bool(bounded),
            "codes": meanings,
            "liability": liability,
        },
    )
    fit._warn_of_problems()
    return fit
