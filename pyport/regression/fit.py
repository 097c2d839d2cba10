"""Fitted linear and generalised linear models."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from pyport.errors import DataError, DataWarning, ModelError, require_choice
from pyport.formula.design import Design
from pyport.formula.grouping import Grouping
from pyport.formula.new_rows import NewRows
from pyport.formula.response import read_response
from pyport.numerics.arrays import Floats
from pyport.numerics.families import GlmFamily, Response, ShapedFamily
from pyport.numerics.irls import GlmSolution, estimate_shape, irls
from pyport.numerics.optimiser import REJECTED, Point
from pyport.numerics.profiling import Profiler, Quantity, linear_quantity
from pyport.numerics.rank import RANK_TOLERANCE, Basis, weighted_products
from pyport.numerics.reinflation import residual_draws
from pyport.numerics.row_likelihood import EXPECTED, MEAN, SCORE
from pyport.numerics.sandwich import sandwich
from pyport.regression import summary
from pyport.regression.deviance import analysis_of_deviance, deviance_of_first
from pyport.resampling.fit import RegressionFit
from pyport.results.generalised import GeneralisedFit, separated_columns
from pyport.results.hypotheses import FixedDf, Reference
from pyport.results.term_tables import read_type, refitted_table
from pyport.results.term_tests import GLM_RANK_TOLERANCE
from pyport.results.text import Summary
from pyport.results.wald import wald_limits


def _pearson_squares(terms: Floats) -> float:
    return float(terms[SCORE] @ (terms[SCORE] / np.maximum(terms[EXPECTED], 1e-300)))


def _leverages(solution: GlmSolution) -> Floats:
    whitened = solution.root().T @ solution.basis.columns
    return np.einsum("ij,ij->j", whitened, whitened) * solution.terms[EXPECTED]


def _robust_covariance(design: Design, solution: GlmSolution, robust: str) -> Floats:
    """The HC estimators of MacKinnon and White, scaled for clusters as R's `sandwich::vcovCL` does."""
    (count, rows), scores, clusters = solution.basis.columns.shape, solution.terms[SCORE], None
    if node := design.specification.row_options.get("cluster"):
        grouping = Grouping.of(node.text, [design.variables[node.text]])
        if grouping.count < 2:
            raise DataError(f"Clustered errors need two or more clusters, but {node.text} has one.")
        clusters = grouping.codes
    if robust in ("HC2", "HC3"):
        slack = 1 - _leverages(solution)
        if slack.min() < 1e-8:
            raise ModelError(
                f"Row {design.index[slack.argmin()]} has leverage 1, so {robust} errors do not exist. Use robust='HC1'."
            )
        scores = scores / slack ** (0.5 if robust == "HC2" else 1.0)
    root = solution.root()
    covariance = sandwich(solution.basis.inverse @ root @ root.T, solution.basis.columns * scores, clusters)
    return covariance * (rows - (clusters is not None)) / (rows - count) if robust == "HC1" else covariance


def _log_likelihood(solution: GlmSolution, response: Response) -> float:
    family = solution.family
    return family.log_likelihood(solution.loss, solution.terms, response) if family.has_likelihood else math.nan


@dataclass(frozen=True, eq=False, repr=False)
class GlmFit(GeneralisedFit, RegressionFit):
    """The result of `glm`."""

    solution: GlmSolution
    robust: str | None
    _rank_tolerance: ClassVar[float] = GLM_RANK_TOLERANCE

    @classmethod
    def of(cls, design: Design, family: GlmFamily, robust: str | None) -> Self:
        response = read_response(design, family)
        weights = None if design.weights is None and response.trials is None else response.weights
        basis = Basis.of(design.matrix, weights, cls._rank_tolerance)
        free = len(design) - len(basis.kept)
        if not free and (family.estimates_dispersion or robust or isinstance(family, ShapedFamily)):
            raise ModelError(
                f"The model has as many coefficients as rows, {len(design)}, so no error can be estimated."
            )
        solution = irls(family, basis, response, design.offset)
        if isinstance(family, ShapedFamily):
            solution = estimate_shape(family, solution, response, design.offset)
        if robust:
            covariance = _robust_covariance(design, solution, robust)
        else:
            root = solution.basis.inverse @ solution.root()
            covariance = root @ root.T * (_pearson_squares(solution.terms) / free if family.estimates_dispersion else 1)
        return cls(
            design=design,
            kept=basis.kept,
            beta=solution.beta,
            beta_covariance=covariance,
            log_likelihood=_log_likelihood(solution, response),
            convergence=solution.convergence,
            family=solution.family,
            response=response,
            separated=separated_columns(design, solution),
            solution=solution,
            robust=robust,
        )

    @property
    def _fitted_predictor(self) -> Floats:
        return self.solution.predictor

    @property
    def parameter_count(self) -> int:
        return len(self.beta) + self.family.parameter_count

    def df_residual(self) -> int:
        return self.nobs() - len(self.beta)

    @cached_property
    def dispersion(self) -> float:
        """Pearson's estimate, or 1 where the family fixes it."""
        return _pearson_squares(self._terms) / self.df_residual() if self.family.estimates_dispersion else 1.0

    @property
    def theta_std_error(self) -> float:
        """From the observed information in theta with the means held fixed, as MASS reports it."""
        if not isinstance(self.family, ShapedFamily):
            return math.nan
        return self.family.reported_error(self.response, self._terms[MEAN])

    def _reference(self, ddf: str | None = None) -> Reference:
        require_choice("For this model, ddf", ddf or "residual", ("residual", "asymptotic"))
        residual = ddf == "residual" if ddf else self.family.estimates_dispersion
        return FixedDf(self.beta_covariance, self.df_residual() if residual else math.inf)

    def _table_reference(self, ddf: str | None) -> Reference:
        return self._reference(ddf or "asymptotic")

    def _error_options(self, changes: dict[str, Any]) -> dict[str, Any]:
        """The default type of errors depends on whether they are clustered."""
        same = changes.get("cluster") is self.design.specification.row_options.get("cluster")
        return {"robust": self.robust or False} if same else {}

    def _fit_again(self, **arguments: Any) -> Any:
        from pyport.regression.models import glm

        return glm(**self._family_options(arguments) | self._error_options(arguments) | arguments)

    def _on_design(self, design: Design) -> Self:
        return self.of(design, self._starting_family, self.robust)

    def _require_likelihood(self, action: str) -> None:
        if self.robust:
            raise ModelError(f"{action} would ignore the robust errors. Use anova(), contest() or Wald intervals.")
        self._require_variation(action)

    def _estimated_dispersion(self) -> tuple[float, int] | None:
        return (self.dispersion, self.df_residual()) if self.family.estimates_dispersion else None

    @property
    def _default_interval(self) -> str:
        return "wald" if self.robust else "profile"

    @property
    def _default_bootstrap(self) -> str:
        return "cluster" if self.robust or not self.family.has_likelihood else "parametric"

    def _profiler(self) -> tuple[Profiler, list[Quantity]]:
        """As in R, the dispersion is held fixed."""
        solution, response, terms = self.solution, self.response, np.empty_like(self._terms)
        root = solution.root() * self.sigma()
        columns = root.T @ solution.basis.columns

        def evaluate(change: Floats) -> Point:
            loss = self.family.evaluate(solution.predictor + change @ columns, response.values, response.weights, terms)
            if not math.isfinite(loss):
                return REJECTED
            gradient, curvature = -2 * columns @ terms[SCORE], 2 * weighted_products(columns, terms[EXPECTED])
            return Point(loss / self.dispersion, gradient / self.dispersion, curvature / self.dispersion)

        listed = list(map(linear_quantity, self.beta.tolist(), solution.basis.inverse @ root))
        return Profiler(evaluate, np.zeros(len(self.beta))), listed

    def _diagnostics(self) -> tuple[Floats, Floats]:
        self._require_variation("A plot of residuals")
        return self._terms[MEAN], self._residuals("pearson") / self.sigma()

    def _leverages(self) -> Floats:
        return _leverages(self.solution)

    def coef(self) -> pd.Series:
        """Return the coefficients. Aliased columns are left out, and listed in `aliased`."""
        return self._coefficients()

    def sigma(self) -> float:
        """Return the root of the dispersion."""
        return math.sqrt(self.dispersion)

    def df_null(self) -> int:
        return self.nobs() - self.design.coding.terms.intercept

    def null_deviance(self) -> float:
        """Return the deviance with only the offset and any intercept."""
        return deviance_of_first(self, int(self.design.coding.terms.intercept))

    def anova(self, type: int | str = 1, ddf: str | None = None) -> pd.DataFrame:
        """Test each term after those before it, as R does: for `glm`, the analysis of deviance.

        With robust errors, each term has its Wald test in the refit that ends with it. Types 2 and 3 are Wald tests
        that adjust a term for those that do not contain it, or for all.
        """
        self._require_variation("anova")
        if read_type(type) != 1:
            return super().anova(type, ddf)
        if self.robust:
            return refitted_table(self, ddf)
        return super().anova(type, ddf) if isinstance(self, LmFit) else analysis_of_deviance(self, ddf)

    def _is_perfect(self) -> bool:
        """Whether a dispersion that is estimated is zero to rounding."""
        if not self.family.estimates_dispersion:
            return False
        values, weights = self.response.values, self.response.weights
        if self.family.is_normal:
            return bool(self.solution.loss <= 1e-28 * weights @ values**2)
        return bool(weights @ (values - self.solution.terms[MEAN]) ** 2 <= 1e-26 * weights @ values**2)

    def _require_variation(self, action: str) -> None:
        values, name = self.response.values, self.design.specification.formula.response.text
        if not values.any() or (self.family.support.has_trials and values.min() == 1):
            raise ModelError(f"{action} has nothing to measure: the response {name} is the same in every row used.")
        if self._is_perfect():
            raise ModelError(
                f"{action} has no residual variation to go by: the response {name} is constant, or the covariates "
                "fit it exactly."
            )

    def _other_measures(self) -> dict[str, Any]:
        return {"null_deviance": self.null_deviance(), "df_null": self.df_null(), "dispersion": self.dispersion}

    def _problems(self) -> list[tuple[str, Any]]:
        problems = super()._problems()
        if self._is_perfect():
            problems.append(("The fit is perfect to rounding, so its errors and tests mean nothing.", DataWarning))
        elif self.robust and not self.separated:
            plain = self.dispersion * ((self.solution.basis.inverse @ self.solution.root()) ** 2).sum(axis=1)
            if (zero := self.beta_covariance.diagonal() < 1e-14 * plain).any():
                message = (
                    f"The robust error of {', '.join(self.names[zero][:20])} is zero to rounding, because it rests on "
                    "a single row or cluster. Its test means nothing."
                )
                problems.append((message, DataWarning))
        return problems

    def _predictor_errors(self, rows: Design | NewRows) -> Floats:
        matrix = rows.matrix[:, self.kept]
        return np.sqrt(np.einsum("ij,ij->i", matrix @ self.beta_covariance, matrix))

    def predict(self, newdata: Any = None, *, type: str = "link", se_fit: bool = False, offset: Any = None) -> Any:
        """Predict on the scale of the "link" or the "response": a series, or with `se_fit` a frame."""
        predictor = self._fixed_predictor(rows := self._rows(newdata, offset))
        values = self.family.on_scale(predictor, type)
        if not se_fit:
            return rows.by_row(values)
        errors = self._predictor_errors(rows) * (1.0 if type == "link" else np.abs(self.family.link.slope(predictor)))
        return rows.by_row(np.column_stack([values, errors]), columns=["fit", "se_fit"])

    def _simulate(self, count: int, generator: np.random.Generator) -> Floats:
        return self._draw_responses(np.tile(self._fitted_predictor, (count, 1)), generator)

    def summary(self) -> Summary:
        return summary.generalised(self)


@dataclass(frozen=True, eq=False, repr=False)
class LmFit(GlmFit):
    """The result of `lm`."""

    _rank_tolerance: ClassVar[float] = RANK_TOLERANCE

    def _fit_again(self, **arguments: Any) -> Any:
        from pyport.regression.models import lm

        return lm(**self._error_options(arguments) | arguments)

    def _table_reference(self, ddf: str | None) -> Reference:
        return self._reference(ddf)

    def _residual_variance(self) -> float | None:
        return None if self.robust else self.dispersion

    @property
    def _default_interval(self) -> str:
        return "wald"

    def _wald_limits(self, level: float) -> Floats:
        return wald_limits(self.beta, np.sqrt(self.beta_covariance.diagonal()), self.df_residual(), level)

    def _residual_sampler(self) -> Callable[[np.random.Generator], Floats]:
        errors = residual_draws(self._residuals("pearson"), self.sigma(), self.design.weights)
        return lambda generator: self._fitted_predictor + errors(generator)

    def residuals(self, type: str = "response") -> pd.Series:
        """Return the residuals. Pearson and deviance ones carry the root of the weight."""
        return super().residuals(type)

    def r_squared(self, adjusted: bool = False) -> float:
        """Return the share of the null deviance that the model explains."""
        unexplained = self.deviance() / null if (null := self.null_deviance()) else math.nan
        return 1 - unexplained * (self.df_null() / self.df_residual() if adjusted else 1)

    def f_test(self) -> tuple[float, int, int, float]:
        """Return the Wald F statistic for all coefficients but the intercept, its df, and its p-value."""
        from scipy.special import fdtrc

        tested = np.s_[int(self.design.coding.terms.intercept) :]
        count, errors = len(self.beta[tested]), np.sqrt(self.beta_covariance.diagonal()[tested])
        statistic = math.nan
        if count and errors.all():
            correlation = self.beta_covariance[tested, tested] / errors / errors[:, None]
            solved, _, rank, _ = np.linalg.lstsq(correlation, self.beta[tested] / errors)
            statistic = float(self.beta[tested] / errors @ solved) / count if rank == count else math.nan
        return statistic, count, self.df_residual(), float(fdtrc(count, self.df_residual(), statistic))

    def _other_measures(self) -> dict[str, Any]:
        statistic, df, _, p_value = self.f_test()
        shares = {"r_squared": self.r_squared(), "adj_r_squared": self.r_squared(adjusted=True)}
        return shares | {"sigma": self.sigma(), "statistic": statistic, "df": df, "p_value": p_value}

    def predict(
        self,
        newdata: Any = None,
        *,
        type: str = "response",
        se_fit: bool = False,
        offset: Any = None,
        interval: str | None = None,
        level: float = 0.95,
    ) -> Any:
        """Predict, with a "confidence" `interval` for the mean or a "prediction" one for a row of unit weight."""
        result = super().predict(newdata, type=type, se_fit=se_fit or interval is not None, offset=offset)
        if interval is None:
            return result
        require_choice("interval", interval, ("confidence", "prediction"))
        errors = np.sqrt(result.se_fit.to_numpy() ** 2 + self.dispersion * (interval == "prediction"))
        result[["lwr", "upr"]] = wald_limits(result.fit.to_numpy(), errors, self.df_residual(), level)
        return result if se_fit else result.drop(columns="se_fit")

    def summary(self) -> Summary:
        return summary.linear(self)
