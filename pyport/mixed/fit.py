"""What linear and generalised mixed-model fits share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyport.errors import ConvergenceWarning, FormulaError, ModelError, SingularFitWarning, suggest
from pyport.formula.design import Design
from pyport.formula.model_formula import split_right_side
from pyport.formula.new_rows import NewRows
from pyport.formula.parser import parse
from pyport.formula.syntax import Operation
from pyport.mixed.effects import (
    VARCORR_COLUMNS,
    RandomEffects,
    TermCovariance,
    VarianceRow,
    tidy_variances,
    unique_group_names,
)
from pyport.mixed.shares import latent_variance, variance_parts
from pyport.mixed.structure import PlacedTerm, RandomStructure
from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.blocks.system import BlockSystem
from pyport.numerics.covariance import BlockCovariance
from pyport.numerics.families import GlmFamily, Response
from pyport.numerics.triangular import pivoted_root
from pyport.resampling.fit import RefittingFit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CELLS_IN_CACHE = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class MixedFit(RefittingFit):
    random: RandomStructure
    chart: BlockCovariance
    parameters: Floats  # Of the chart.
    covariance: Floats  # Of the standardised effects, relative to σ².
    modes: Floats  # Standardised, and arranged as the solver arranges them.
    residual_sd: float | None  # None where the family fixes it at 1.

    @abstractmethod
    def _traces(self) -> list[Floats]:
        """Each level's block of Z' inv(V) Z at the estimates, as the solver arranges them."""

    def _row_variance(self) -> float:
        """The variance of a row about its linear predictor, on that scale."""
        return self.sigma() ** 2

    def _design_weights(self) -> Floats | None:
        """How much of the population each row stands for, if rows differ in that."""
        return None

    @property
    def parameter_count(self) -> int:
        return len(self.beta) + self.chart.count + (self.residual_sd is not None)

    def fixef(self) -> pd.Series:
        """Return the fixed effects."""
        return self._coefficients()

    def sigma(self) -> float:
        """Return the residual standard deviation."""
        return 1.0 if self.residual_sd is None else self.residual_sd

    def ngrps(self) -> dict[str, int]:
        """Return the number of levels of each grouping factor."""
        return {grouping.name: grouping.count for grouping in self.random.groupings}

    def is_singular(self) -> bool:
        """Return whether a variance is zero or a term's effects are perfectly correlated."""
        return bool(self._singular_terms)

    @cached_property
    def _singular_terms(self) -> list[str]:
        singular = self.chart.singular_blocks(self.covariance)
        return [term.design.term.text for term in self.random.terms if singular[term.block]]

    def term_covariances(self) -> list[TermCovariance]:
        """Return the covariance matrix of each random term."""
        terms = self.random.terms
        groups = unique_group_names([term.design.grouping.name for term in terms])
        scaled = self.sigma() ** 2 * self.covariance
        return [
            TermCovariance(
                term.design.term,
                group,
                term.design.coding.names,
                _congruent(term.basis, scaled[term.effects, term.effects]),
            )
            for term, group in zip(terms, groups, strict=True)
        ]

    def _varcorr_rows(self) -> list[VarianceRow]:
        rows = [row for term in self.term_covariances() for row in term.rows()]
        if self.residual_sd is not None:
            rows.append(("Residual", None, None, self.residual_sd**2, self.residual_sd))
        return rows

    def varcorr(self) -> pd.DataFrame:
        """Return variances and covariances, as R's `as.data.frame(VarCorr(m))`."""
        return pd.DataFrame(self._varcorr_rows(), columns=VARCORR_COLUMNS)

    def _other_parameters(self) -> list[tuple[Any, ...]]:
        return tidy_variances(self._varcorr_rows()) + super()._other_parameters()

    def _other_measures(self) -> dict[str, Any]:
        return {"sigma": self.sigma(), "singular": self.is_singular()}

    def _problems(self) -> list[tuple[str, Any]]:
        problems = super()._problems()
        if self._singular_terms:
            message = (
                f"Boundary (singular) fit: in {' and '.join(self._singular_terms)} a variance is zero or the "
                "effects are perfectly correlated."
            )
            problems.append((message, SingularFitWarning))
        if self.converged and not self.convergence.identified and not self._has_idle_correlation():
            message = (
                "The variances are not identified: other values fit equally well. A random term may repeat "
                "another, or a fixed effect."
            )
            problems.append((message, ConvergenceWarning))
        return problems

    def _has_idle_correlation(self) -> bool:
        """A zero variance leaves a structured term's correlation free, which the singular fit already says."""
        singular = self.chart.singular_blocks(self.covariance)
        return any(singular[term.block] and term.structure.has_idle_correlation for term in self.random.terms)

    def icc(self, by_group: bool = False) -> pd.Series:
        """Return the random effects' share of the variance, "adjusted" for the fixed effects or not.

        With `by_group`, each grouping factor's adjusted share. Slopes count by their mean variance over the rows.
        """
        parts = variance_parts(self)
        if by_group:
            return pd.Series(parts.by_group, dtype=float) / parts.unexplained
        totals = pd.Series({"adjusted": parts.unexplained, "unadjusted": parts.unexplained + parts.fixed})
        return parts.random / totals

    def r2(self) -> pd.Series:
        """Return Nakagawa's R²: "marginal" for the fixed effects, and "conditional" with the random ones."""
        parts = variance_parts(self)
        explained = pd.Series({"marginal": parts.fixed, "conditional": parts.fixed + parts.random})
        return explained / (parts.fixed + parts.unexplained)

    def _interval_parameters(self) -> pd.Series:
        values = [value for term in self.term_covariances() for value in term.free_parameters()]
        own = {f".sig{i + 1:02}": value for i, value in enumerate(values)}
        own |= {} if self.residual_sd is None else {".sigma": self.residual_sd}
        return pd.Series([*own.values(), *self.beta], index=[*own, *self.names])

    def _cook_factor(self, groups: int) -> float:
        return max(groups - len(self.beta), 0) / groups or np.nan

    def _leverages_of(self, system: BlockSystem, columns: Floats, weights: Floats) -> Floats:
        """From a system factored with the fixed `columns`, all in the solver's order of rows."""
        variances = system.leverages(self.covariance, self.random.columns, columns)
        return self.random.pattern.unsort(variances * weights)

    def _plots(self) -> dict[str, Any]:
        return super()._plots() | {"ranef": self._caterpillar_plot}

    def _caterpillar_plot(self) -> "Figure":
        from pyport.plots.intervals import interval_panels

        table = self.ranef().to_frame().rename(columns={"condval": "estimate"})
        table = table.assign(lower=table.estimate - 1.96 * table.condsd, upper=table.estimate + 1.96 * table.condsd)
        panels: dict[str, pd.DataFrame] = {}
        orders: dict[str, pd.Index] = {}
        for (group, term), own in table.groupby(["grpvar", "term"], sort=False):
            own = own.drop_duplicates("grp").set_index("grp")  # A factor's panels share the order of its first.
            panels[f"{group}: {term}"] = own.loc[
                orders.setdefault(group, own.estimate.sort_values(ascending=False).index)
            ]
        return interval_panels(panels, "Conditional mode, with 95% interval", 0.0)

    def ranef(self, condvar: bool = True) -> RandomEffects:
        """Return the conditional modes of the random effects, by grouping factor."""
        effects, variances = RandomEffects(), {}
        traces = self._traces() if condvar else []
        for factor, grouping in enumerate(self.random.groupings):
            terms = [term for term in self.random.terms if term.factor == factor]
            modes = np.concatenate([self.random.term_values(term, self.modes) for term in terms])
            names = [name for term in terms for name in term.design.coding.names]
            effects[grouping.name] = pd.DataFrame(modes.T[grouping.order], index=grouping.levels, columns=names)
            if condvar:
                place = self.random.pattern.effects[factor]
                prior, basis = self.covariance[place, place], np.zeros((len(names), len(names)))
                for term in terms:
                    basis[term.local, term.local] = self.sigma() * term.basis
                trace = self.random.pattern.by_original_level(factor, traces[factor]).T[grouping.order]
                variances[grouping.name] = _congruent(basis, prior) - _congruent(basis @ prior, trace)
        effects.condvar = variances if condvar else None
        return effects

    def coef(self) -> dict[str, pd.DataFrame]:
        """Return each level's coefficients, fixed plus random, by grouping factor."""
        effects, fixed = self.ranef(condvar=False), self.fixef()
        only_random = {name: 0.0 for modes in effects.values() for name in modes if name not in fixed}
        fixed = pd.Series(only_random | fixed.to_dict())
        return {
            group: modes.T.groupby(level=0).sum().T.reindex(columns=fixed.index, fill_value=0.0) + fixed
            for group, modes in effects.items()
        }

    def _chosen_terms(self, re_form: Any) -> list[PlacedTerm]:
        """Read lme4's `re.form`: None for all terms; NaN, False, "NA" or "~0" for none; or a formula."""
        if re_form is None or re_form is True:
            return list(self.random.terms)
        if not isinstance(re_form, str):
            if re_form is False or pd.isna(re_form) is True:
                return []
            raise ModelError(f"re_form must be None, 'NA' or a formula such as '~(1 | g)', not {re_form!r}.")
        if re_form == "NA":
            return []
        tree = parse(re_form)
        fixed, asked = split_right_side(
            tree.operands[-1] if isinstance(tree, Operation) and tree.operator == "~" else tree
        )
        if fixed.terms:
            raise FormulaError(f"re_form={re_form!r} may hold only random terms, such as '~(1 | g)', or be '~0'.")
        known = {term.design.term.identity: term for term in self.random.terms}
        for term in asked:
            if term.identity not in known:
                texts = [placed.design.term.text for placed in self.random.terms]
                raise FormulaError(f"The model has no random term {term.text}. {suggest(term.text, texts)}")
        wanted = {term.identity for term in asked}
        return [term for term in self.random.terms if term.design.term.identity in wanted]

    def _linear_predictor(self, rows: Design | NewRows, terms: list[PlacedTerm]) -> Floats:
        coded = rows.random if isinstance(rows, NewRows) else [_fitted_rows(term) for term in terms]
        predictor = self._fixed_predictor(rows)
        for term, (matrix, codes) in zip(terms, coded, strict=True):
            for column, modes in zip(matrix.T, self.random.term_values(term, self.modes), strict=True):
                predictor += column * np.append(modes, 0.0)[codes]  # An unseen level, -1, takes the zero.
        return predictor

    @cached_property
    def _fitted_predictor(self) -> Floats:
        return self._linear_predictor(self.design, list(self.random.terms))

    @cached_property
    def _effect_roots(self) -> list[Floats]:
        """Of each term's covariance. Like `_population_predictor`, a bootstrap needs them for every replicate."""
        terms = self.random.terms
        return [self.sigma() * own.basis @ pivoted_root(self.covariance[own.effects, own.effects])[0] for own in terms]

    @cached_property
    def _population_predictor(self) -> Floats:
        return self._fixed_predictor(self.design)

    def _simulate(self, count: int, generator: np.random.Generator, kept: Sequence[PlacedTerm] = ()) -> Floats:
        """Draw new random effects for the terms that are not kept."""
        predictors = np.empty((count, self.nobs()))
        predictors[:] = self._linear_predictor(self.design, list(kept)) if kept else self._population_predictor
        for term, root in zip(self.random.terms, self._effect_roots, strict=True):
            if term not in kept:
                grouping = term.design.grouping
                effects = generator.standard_normal((count * grouping.count, len(root))).dot(root.T)
                step = max(_CELLS_IN_CACHE // self.nobs(), 1)
                for column, drawn in zip(term.design.matrix.T, effects.T.reshape(len(root), count, -1), strict=True):
                    for first in range(0, count, step):
                        predictors[first : first + step] += column * drawn[first : first + step].take(grouping.codes, 1)
        return self._draw_responses(predictors, generator)

    def simulate(self, nsim: int = 1, seed: Any = None, *, re_form: Any = "NA", use_u: bool = False) -> pd.DataFrame:
        """Draw new responses for the fitted rows, one column each.

        Random effects are drawn anew, except for the terms in `re_form`, or all of them with `use_u`.
        """
        return self._simulations(
            nsim, seed, partial(self._simulate, kept=self._chosen_terms(None if use_u else re_form))
        )


class LinkedMixedFit(MixedFit):
    """A mixed model with a link."""

    if TYPE_CHECKING:  # Subclasses have these as fields or properties.

        @property
        def family(self) -> GlmFamily: ...

        @property
        def response(self) -> Response: ...

    def _row_variance(self) -> float:
        return latent_variance(self) if self.residual_sd is None else super()._row_variance()

    def predict(
        self,
        newdata: Any = None,
        *,
        type: str = "link",
        re_form: Any = None,
        allow_new_levels: bool = False,
        offset: Any = None,
    ) -> pd.Series:
        """Predict on the scale of the "link" or the "response". The other options are those of `lmer` fits."""
        terms = self._chosen_terms(re_form)
        rows = self._rows(newdata, offset, [term.design for term in terms], allow_new_levels)
        return rows.by_row(self.family.on_scale(self._linear_predictor(rows, terms), type))


def _congruent(basis: Floats, matrix: Floats) -> Floats:
    return basis @ matrix @ basis.T


def _fitted_rows(term: PlacedTerm) -> tuple[Floats, Ints]:
    return term.design.matrix, term.design.grouping.codes
