"""The result of `growth_norms`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import boxcox, chdtrc, inv_boxcox, ndtri

from pyport.errors import (
    ConvergenceWarning,
    DataWarning,
    ModelError,
    RankWarning,
    SingularFitWarning,
    require_count,
    warn,
)
from pyport.formula.design import Design
from pyport.formula.grouping import Grouping
from pyport.formula.new_rows import code_new_rows
from pyport.formula.parser import parse
from pyport.formula.syntax import Name, Node, names_in
from pyport.formula.table import Source, as_frame
from pyport.growth.children import Children
from pyport.growth.norm_estimation import POWER_LIMIT, Choices, Estimates, estimate
from pyport.inference.centiles import CENTILES, Covariates, ReferenceFit, read_centiles, read_numbers
from pyport.mixed.effects import VARCORR_COLUMNS, TermCovariance, VarianceRow, tidy_with_errors
from pyport.mixed.summary import likelihood_lines, variance_error_lines
from pyport.numerics.arrays import Floats, Ints
from pyport.results import text
from pyport.results.scales import ON_RESPONSE, Scale, exponential
from pyport.results.wald import coefficient_table, two_sided_p


@dataclass(frozen=True, eq=False, repr=False)
class GrowthNormsFit(ReferenceFit):
    sample: Children
    choices: Choices
    found: Estimates

    @classmethod
    def of(cls, sample: Children, choices: Choices) -> Self:
        found = estimate(sample, choices)
        own = slice(len(found.kept))
        common = found.kept, found.values[own], found.covariance[own, own], -found.deviance / 2, found.convergence
        return cls(sample.growth, *common, sample, choices, found)

    @property
    def boxcox(self) -> float | None:
        """The power λ, if the measurements are transformed."""
        return self.found.power

    @property
    def parameter_count(self) -> int:
        return len(self.found.values) + (self.choices.boxcox == "ml")

    @property
    def _variances(self) -> slice:
        return slice(len(self.beta), len(self.beta) + math.comb(len(self.found.effects) + 1, 2) + 1)

    def _spreads(self) -> tuple[Floats, float]:
        """The covariance of the children's effects, and the residual variance."""
        listed, size = self.found.values[self._variances], len(self.found.effects)
        upper = np.zeros((size, size))
        upper[np.triu_indices(size, 1)] = listed[size:-1]
        return upper + upper.T + np.diag(listed[:size]), float(listed[-1])

    def _varcorr_rows(self) -> list[VarianceRow]:
        own, (covariance, residual) = self.design.random[0], self._spreads()
        rows = TermCovariance(own.term, own.grouping.name, own.coding.names, covariance).rows()
        return [*rows, ("Residual", None, None, residual, residual**0.5)]

    def _errors(self) -> Floats:
        """Of all estimates; NaN where a boundary leaves them without meaning."""
        variances = self.found.covariance.diagonal().copy()
        variances[self._variances][:-1] *= not self.found.singular
        return np.sqrt(np.where(variances > 0, variances, np.nan))

    def fixef(self) -> pd.Series:
        """Return the coefficients of the mean curve, on the transformed scale."""
        return self._coefficients()

    def varcorr(self) -> pd.DataFrame:
        """Return the variances and covariances, with their standard errors."""
        table = pd.DataFrame(self._varcorr_rows(), columns=VARCORR_COLUMNS)
        return table.assign(std_error=self._errors()[self._variances])

    def _score_rows(self) -> list[tuple[Any, ...]]:
        labels = [
            (score.name, term, term not in score.spread_names)
            for score in self.found.scores
            for term in [*score.terms, "level", *score.spread_names]
        ]
        values, errors = (own[self._variances.stop :] for own in (self.found.values, self._errors()))
        statistics = np.where([tested for *_, tested in labels], values / errors, np.nan)
        p_values = two_sided_p(statistics, np.full(len(values), np.inf))
        return [
            ("aux", *label[:2], value, error, statistic, math.inf, p)
            for label, value, error, statistic, p in zip(labels, values, errors, statistics, p_values, strict=True)
        ]

    def _other_parameters(self) -> list[tuple[Any, ...]]:
        own = self._variances
        variances = tidy_with_errors(self._varcorr_rows(), self.found.covariance[own, own], self._errors()[own])
        return variances + self._score_rows() + [("boxcox", None, "lambda", self.boxcox)] * (self.boxcox is not None)

    def _other_measures(self) -> dict[str, Any]:
        counts = {"children": self.sample.everyone.count, "sampled": int(self.sample.sampled.sum())}
        return counts | {"likelihood_of": self._likelihood_of}

    @property
    def _likelihood_of(self) -> str:
        scores = [f"transformed {own.name}" if own.transform else own.name for own in self.found.scores]
        return ", ".join([self.design.specification.formula.response.text, *scores])

    def is_singular(self) -> bool:
        return self.found.singular

    def deviance(self) -> float:
        """Return -2 log-likelihood of the scores and the untransformed measurements."""
        return -2 * self.log_likelihood

    def aic(self) -> float:
        """NaN for a weighted fit, which has no true likelihood."""
        return super().aic() if self.found.weights is None else math.nan

    def bic(self) -> float:
        """The sample size is the number of children in the likelihood."""
        count = self.sample.everyone.count if self.found.scores else self.sample.sampled.sum()
        return self.aic() + (math.log(count) - 2) * self.parameter_count

    def _curves(self, rows: pd.DataFrame | None) -> tuple[Floats, Floats]:
        """Each row's mean, and its columns of the random term."""
        if rows is None:
            return self._fixed_predictor(self.design), self.design.random[0].matrix
        fixed = code_new_rows(self.design, rows)
        random = code_new_rows(replace(self.design, coding=self.design.random[0].coding), rows)
        return fixed.by_row(self._fixed_predictor(fixed)).to_numpy(), random.by_row(random.matrix).to_numpy()

    def _deviations(self, columns: Floats, errors: int) -> Floats:
        covariance, residual = self._spreads()
        return np.sqrt(np.maximum((columns @ covariance * columns).sum(axis=1) + errors * residual, 0))

    def _transformed(self, values: Floats) -> Floats:
        return values if self.boxcox is None else boxcox(values, self.boxcox)

    def _original(self, values: Floats) -> Floats:
        if self.boxcox is None:
            return values
        if (undefined := self.boxcox * values <= -1).any():
            warn(f"At λ = {self.boxcox:.3g}, {undefined.sum()} of these values do not exist, and are NaN.", DataWarning)
        return np.where(undefined, np.nan, inv_boxcox(values, self.boxcox))

    def _age_nodes(self) -> list[list[Node]]:
        return [list(own.coding.terms.variables) for own in (self.design.random[0], self.design)]

    def _quantiles(self, rows: pd.DataFrame, probabilities: Floats) -> Floats:
        mean, columns = self._curves(rows)
        return self._original(mean[:, None] + np.outer(self._deviations(columns, 1), ndtri(probabilities)))

    def _medians(self) -> Floats:
        return self._original(self._curves(None)[0])

    def zscores(self, data: Any = None) -> pd.Series:
        rows = None if data is None else as_frame(data)
        y = self.design.numeric_response() if rows is None else self._new_measurements(rows)
        if rows is not None and self.boxcox is not None:
            self._require_positive(y, rows.index)
        mean, columns = self._curves(rows)
        z = (self._transformed(y) - mean) / self._deviations(columns, 1)
        return self.design.by_row(z) if rows is None else pd.Series(z, index=rows.index)

    def fitted(self) -> pd.Series:
        """Return each measurement's place on its child's curve, on the transformed scale."""
        mean, columns = self._curves(None)
        return self.design.by_row(mean + (columns.T * self.found.effects[:, self.sample.measured]).sum(axis=0))

    def residuals(self) -> pd.Series:
        return self._transformed(self.design.numeric_response()) - self.fitted()

    def _changes(self, ages: Floats, interval: float | None, at: Covariates) -> tuple[Floats, Floats]:
        """The changes in `_curves` over an interval, or their slopes."""
        step = 1e-5 * np.ptp(self._ages())
        ends = (ages - step, ages + step) if interval is None else (ages, ages + interval)
        before, after = (self._curves(self._at_ages(own, at)) for own in ends)
        unit = 2 * step if interval is None else 1.0
        return (after[0] - before[0]) / unit, (after[1] - before[1]) / unit

    def children(self, age: float = 0.0, *, at: Covariates = None) -> pd.DataFrame:
        """Return each child's expected level, as a deviation from the mean, and velocity, on the transformed scale."""
        if len(ages := read_numbers("age", age)) > 1:
            raise ModelError("age must be one number.")
        self._warn_of_extrapolation(ages)
        slope, columns = self._changes(ages, None, at)
        table = {
            "sampled": self.sample.sampled,
            "level": self._curves(self._at_ages(ages, at))[1][0] @ self.found.effects,
            "velocity": slope + columns[0] @ self.found.effects,
        } | ({} if self.found.weights is None else {"weight": self.found.weights})
        everyone = self.sample.everyone
        return pd.DataFrame(table).iloc[everyone.order].set_axis(pd.Index(everyone.levels, name=everyone.name))

    def velocity_norms(
        self, ages: Any, cent: Sequence[float] = CENTILES, *, interval: float | None = None, at: Covariates = None
    ) -> pd.DataFrame:
        """Return centiles of true velocity, or of the change between two measurements `interval` apart.

        They are on the transformed scale. Near a measurement y, multiply by y ** (1 - λ) for raw units.
        """
        if interval is not None and not (read_numbers("interval", interval) > 0).all():
            raise ModelError(f"interval must be positive, not {interval!r}.")
        self._warn_of_extrapolation(np.union1d(ages := read_numbers("ages", ages), ages + (interval or 0)))
        mean, columns = self._changes(ages, interval, at)
        values = mean[:, None] + np.outer(self._deviations(columns, 2 * bool(interval)), ndtri(read_centiles(cent)))
        return pd.DataFrame(values, index=pd.Index(ages, name=self.age), columns=np.atleast_1d(cent).tolist())

    def degree_tests(self, highest: int = 4) -> pd.DataFrame:
        """Test each degree of a polynomial mean in age against the one below, with λ held fixed.

        The test is by likelihood ratio, or for a weighted fit by Wald's statistic.
        """
        require_count("highest", highest)
        self.design.require_original("degree_tests")
        formula, age = self.design.specification.formula, Name(self.age).text
        uses = {label: set(names_in(parse(label))) for label in formula.fixed.labels}
        if mixed := [label for label, names in uses.items() if self.age in names and len(names) > 1]:
            raise ModelError(f"degree_tests replaces the terms in {age}, but {mixed[0]} has other variables too.")
        others = [label for label, names in uses.items() if self.age not in names]
        others += [own.text for own in (*formula.fixed.offsets, *formula.random)]
        specification, rows, last = self.design.specification, [], math.nan
        for degree in range(1, highest + 1):
            fit = self._fit_again(
                formula=f"{formula.response.text} ~ {' + '.join([f'poly({age}, {degree})', *others])}",
                data=Source.of_fit(specification.table, specification.origin),
                contrasts=specification.contrasts,
                boxcox=self.boxcox,
            )
            if degree not in fit.kept:
                raise ModelError(f"The ages do not determine a polynomial of degree {degree}.")
            wald = fit.beta[degree] ** 2 / fit.beta_covariance[degree, degree] if degree > 1 else math.nan
            statistic, last = last - fit.deviance() if self.found.weights is None else wald, fit.deviance()
            rows.append((degree, fit.loglik(), fit.bic(), statistic, chdtrc(1, np.maximum(statistic, 0))))
        return pd.DataFrame(rows, columns=["degree", "loglik", "bic", "statistic", "p_value"]).set_index("degree")

    def _scale(self) -> Scale | None:
        if (power := self.boxcox) is None:
            return None
        return Scale(
            ON_RESPONSE,
            lambda x: inv_boxcox(x, power),
            lambda x: inv_boxcox(x, power) ** (1 - power),
            None if power else exponential("ratios"),
        )

    def _problems(self) -> list[tuple[str, Any]]:
        problems = super()._problems()
        for own, score in zip(self.sample.scores, self.found.scores, strict=False):
            if dropped := ", ".join(name for name in own.source.coding.names if name not in score.terms):
                problems.append((f"The formula of {own.name} is rank deficient; dropped: {dropped}.", RankWarning))
        boundaries = [
            f"{name} is not overdispersed (alpha = 0), so this is the Poisson fit"
            for _, name, term, value, *_ in self._score_rows()
            if term == "alpha" and not value
        ]
        if self.found.singular:
            boundaries.append("the children's effects do not vary separately, so their variances have no errors")
        elif self.found.scores and self._spreads()[0][0, 0] < self._errors()[self._variances][0] / 2:
            boundaries.append("the children's levels hardly vary, so a score's dependence on them is not identified")
        if self.choices.boxcox == "ml" and abs(self.boxcox or 0) > POWER_LIMIT - 1e-4:
            boundaries.append(f"λ is at the limit of its search, {self.boxcox:.0f}")
        if self.converged and not self.convergence.identified and not self.found.singular:
            problems.append(("The parameters are not identified: other values fit equally well.", ConvergenceWarning))
        return problems + [(f"Boundary fit: {reason}.", SingularFitWarning) for reason in boundaries]

    def notes(self) -> list[str]:
        lines = [
            f"{own.name} or a covariate is missing for {(~own.known).sum()} children, whose other data are used."
            for own in self.sample.scores
            if not own.known.all()
        ]
        lines += [
            f"{own.name} is modelled as log({'-' * (own.transform[0] < 0)}{own.name} {-own.transform[1]:+.6g})."
            for own in self.found.scores
            if own.transform
        ]
        conditional = {
            f"Scores depend on the level at {self.design.random[0].coding.names[1]} = 0.": self.found.scores,
            f"The log-likelihood, AIC and BIC include the scores' densities: they are of {self._likelihood_of}. "
            "Compare them only between fits of the same variables.": self.found.scores,
            "The missingness equation biases the norms if sampling depended on a score.": self.choices.missingness,
            "Without aux= or weights=, these norms describe the measured children only.": not (
                self.found.scores or self.sample.weights or self.sample.sampled.all()
            ),
            "Errors are sandwich errors.": self.sample.weights,
            f"The estimates are on the Box-Cox scale, and their errors hold λ = {self.boxcox or 0:.4g} fixed.": (
                self.boxcox is not None
            ),
        }
        return lines + [line for line, applies in conditional.items() if applies] + super().notes()

    def summary(self) -> text.Summary:
        kind = "weighted" if self.sample.weights else "with auxiliary variables" if self.found.scores else "plain"
        counts = f"Children: {self.sample.everyone.count}, sampled: {self.sample.sampled.sum()}"
        sections = [
            [f"Growth norms, {kind}", *self._call_lines(), f"{counts}, measurements: {self.nobs()}"],
            [] if self.sample.weights else likelihood_lines(self),
            variance_error_lines(self._varcorr_rows(), self._errors()[self._variances]),
            ["Mean curve:", *text.coefficient_lines(self._coefficient_table(), legend=not self.found.scores)],
        ]
        for score in self.found.scores:
            _, _, terms, values, errors, statistics, df, _ = map(
                np.array, zip(*(row for row in self._score_rows() if row[1] == score.name), strict=True)
            )
            own = slice(len(score.terms) + 1)
            table = coefficient_table(terms[own].tolist(), values[own], errors[own], df[own])
            spread = [f"{terms[-1]}: {values[-1]:.4g} (standard error {errors[-1]:.4g})"] * (len(statistics) > own.stop)
            lines = text.coefficient_lines(table, legend=score is self.found.scores[-1])
            sections.append([f"{score.name}, {score.family.name}:", *spread, *lines])
        return text.Summary.of([*sections, self.notes()], self._coefficient_table())

    def _fit_again(self, **arguments: Any) -> Any:
        from pyport.growth.norms import growth_norms

        sample, choices = self.sample, self.choices
        equations = [own.source.specification for own in (*sample.scores, sample.weights) if own]
        options = {"aux": [own.formula.source for own in equations[: len(sample.scores)]], "weights": self.weighting}
        options |= {name: getattr(choices, name) for name in ("zero_skew", "missingness", "corrected", "boxcox")}
        options["aux_family"] = choices.families[0] if len(set(choices.families)) == 1 else choices.families or "negbin"
        arguments.pop("na_action", None)
        if not {"aux", "weights"} & set(arguments):
            further = {name: value for own in equations for name, value in own.contrasts.items()}
            arguments["contrasts"] = further | dict(arguments["contrasts"] or {})
        return growth_norms(**options | arguments)

    @property
    def weighting(self) -> Any:
        """The `weights` argument."""
        if (own := self.sample.weights) is None:
            return None
        return (
            own.source.specification.formula.source[len(own.name) + 1 :] if self.sample.estimates_weights else own.name
        )

    def _on_design(self, design: Design) -> Self:
        return self.of(replace(self.sample, growth=design), self.choices)

    @property
    def _default_bootstrap(self) -> str:
        return "cluster"

    def _clusters(self, name: str | None, required: bool = True) -> Grouping:
        if name not in (None, self.sample.everyone.name):
            raise ModelError(f"Growth norms are resampled by {self.sample.everyone.name}, not by {name}.")
        return self.sample.everyone

    def _cluster_refitter(self, clusters: Grouping) -> Callable[[Ints], Self]:
        draw = self.sample.sampler()
        return lambda chosen: self.of(draw(chosen), self.choices)

    def _simulate(self, count: int, generator: np.random.Generator) -> Floats:
        raise ModelError("The model does not say how children are sampled, so it cannot simulate. Use kind='cluster'.")
