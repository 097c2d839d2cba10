"""What every fitted model offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from pyport.errors import ConvergenceWarning, ModelError, RankWarning, require_choice, warn
from pyport.formula.contrasts import read_contrasts_option
from pyport.formula.design import Design, RandomDesign
from pyport.formula.grouping import Grouping
from pyport.formula.new_rows import NewRows, code_new_rows
from pyport.formula.resample import ClusterSampler, find_clusters, with_response
from pyport.formula.update import updated_arguments
from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.optimiser import Convergence
from pyport.results.hypotheses import FixedDf, Reference, read_contrasts, row_tests
from pyport.results.response_notes import response_notes
from pyport.results.scales import Scale
from pyport.results.simulation import room_to_simulate
from pyport.results.term_tables import joint_table, read_type
from pyport.results.term_tests import covariance_hypotheses, design_hypotheses
from pyport.results.text import Summary
from pyport.results.wald import coefficient_table, two_sided_p

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TIDY_COLUMNS = ("effect", "group", "term", "estimate", "std_error", "statistic", "df", "p_value")
_SHOWN_OPTIONS = ("weights", "offset", "subset", "cluster")


def parameter_label(group: object, term: str) -> str:
    """Name a row of `tidy`, whose term alone may repeat."""
    return f"{group}: {term}" if isinstance(group, str) else term


@lru_cache(maxsize=64)
def _shared_index(names: tuple[str, ...]) -> pd.Index:
    """Making an index takes as long as a small refit. Users get views, so that renaming one changes no other."""
    return pd.Index(np.array(names, dtype=object), dtype=object, copy=False)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ABC):
    """A fitted model: a frozen value that holds its own copy of the data it used."""

    design: Design
    kept: list[int]  # The columns of the model matrix that are not aliased.
    beta: Floats
    beta_covariance: Floats
    log_likelihood: float
    convergence: Convergence
    _compares_by_wald: ClassVar[bool] = False

    @property
    def formula(self) -> str:
        return self.design.specification.formula.text

    @property
    def converged(self) -> bool:
        return self.convergence.converged

    @cached_property
    def names(self) -> pd.Index:
        """The names of the estimated coefficients."""
        names = self.design.coding.names
        return _shared_index(names if len(names) == len(self.kept) else tuple(names[i] for i in self.kept))

    @property
    def aliased(self) -> list[str]:
        """The columns that were dropped because earlier ones determine them."""
        kept = set(self.kept)
        return [name for i, name in enumerate(self.design.coding.names) if i not in kept]

    @property
    @abstractmethod
    def parameter_count(self) -> int:
        """The degrees of freedom of the log-likelihood."""

    @abstractmethod
    def summary(self) -> Summary:
        """Return R's summary, which prints as text and shows in notebooks."""

    @abstractmethod
    def deviance(self) -> float:
        """Return what R's `deviance` returns for this kind of model."""

    @abstractmethod
    def _simulate(self, count: int, generator: np.random.Generator) -> Floats:
        """Draw (count, rows) responses from the fitted model."""

    @abstractmethod
    def _fit_again(self, **arguments: Any) -> Self:
        """Call the fitting function with this fit's own options, unless `arguments` replace them."""

    @abstractmethod
    def _on_design(self, design: Design) -> Self:
        """Fit the same model to other rows, columns or responses, without warning of problems."""

    def update(self, formula: str | None = None, data: Any = None, **options: Any) -> Self:
        """Fit again with a changed formula, such as `". ~ . - x"`, other data or other options."""
        if data is None:
            self.design.require_original("update without data=")
        if "contrasts" in options:
            options["contrasts"] = read_contrasts_option(options["contrasts"])
        return self._fit_again(**updated_arguments(self.design.specification, formula, data) | options)

    def _refitter(self) -> Callable[[Floats], Self]:
        """A function from modelled responses, such as those of `_simulate`, to their fit."""
        return lambda responses: self._on_design(with_response(self.design, self._as_given(responses)))

    def _require_likelihood(self, action: str) -> None:
        """Raise if the fit's errors do not come from its likelihood, so that `action` would contradict them."""
        return

    def _draw_responses(self, predictors: Floats, generator: np.random.Generator) -> Floats:
        """Draw responses around (draws, rows) linear predictors."""
        raise ModelError("This model has no distribution to simulate from.")

    def _clusters(self, name: str | None, required: bool = True) -> Grouping:
        return find_clusters(self.design, name, required)

    def _cluster_refitter(self, clusters: Grouping) -> Callable[[Ints], Self]:
        """A function from the numbers of some clusters, which may repeat, to their fit."""
        sample = ClusterSampler(self.design, clusters)
        return lambda chosen: self._on_design(sample(chosen))

    @property
    def _default_bootstrap(self) -> str:
        return "parametric"

    def _residual_sampler(self) -> Callable[[np.random.Generator], Floats]:
        raise ModelError("The residual bootstrap needs a linear model. Use kind='parametric' or kind='cluster'.")

    def simulate(self, nsim: int = 1, seed: Any = None) -> pd.DataFrame:
        """Draw new responses for the fitted rows, one column each."""
        return self._simulations(nsim, seed, self._simulate)

    def _simulations(self, nsim: int, seed: Any, draw: Callable[[int, np.random.Generator], Floats]) -> pd.DataFrame:
        with room_to_simulate(nsim, len(self.design)):
            responses = self._as_given(draw(nsim, np.random.default_rng(seed)))
            return self.design.by_row(responses.T, columns=[f"sim_{i + 1}" for i in range(nsim)])

    def _as_given(self, responses: Floats) -> Floats:
        """Put modelled responses in the form in which the user gave them."""
        return responses

    def _coefficients(self) -> pd.Series:
        return pd.Series(self.beta.copy(), index=self.names.view(), copy=False)

    def _call_lines(self) -> list[str]:
        options = self.design.specification.row_options
        return [
            f"Formula: {self.formula}",
            *(f"{name.title():>7}: {node.text}" for name, node in options.items() if name in _SHOWN_OPTIONS),
        ]

    def nobs(self) -> int:
        """Return the number of rows used."""
        return len(self.design)

    def df_residual(self) -> int:
        return self.nobs() - self.parameter_count

    def vcov(self) -> pd.DataFrame:
        """Return the covariance of the coefficients."""
        return pd.DataFrame(self.beta_covariance, index=self.names.view(), columns=self.names.view(), copy=True)

    def model_matrix(self) -> pd.DataFrame:
        """Return the fixed-effects matrix on the rows used, without aliased columns."""
        return pd.DataFrame(self.design.matrix[:, self.kept], index=self.design.index, columns=self.names.view())

    def loglik(self) -> float:
        return self.log_likelihood

    def aic(self) -> float:
        return 2 * self.parameter_count - 2 * self.loglik()

    def bic(self) -> float:
        return math.log(self.nobs()) * self.parameter_count - 2 * self.loglik()

    def tidy(self, ddf: str | None = None) -> pd.DataFrame:
        """Return one row per parameter. `ddf` is as in `anova`."""
        return pd.DataFrame(self._tidy_rows(ddf), columns=TIDY_COLUMNS)

    def _tidy_rows(self, ddf: str | None = None) -> list[tuple[Any, ...]]:
        errors, df, statistics, p_values = self._tests(ddf)
        rows = [
            ("fixed", None, *row)
            for row in zip(self.names.tolist(), self.beta, errors, statistics, df, p_values, strict=True)
        ]
        return rows + [(*row, *[np.nan] * (len(TIDY_COLUMNS) - len(row))) for row in self._other_parameters()]

    def glance(self) -> pd.DataFrame:
        """Return one row about the whole fit."""
        common = {"nobs": self.nobs(), "loglik": self.loglik()} | self._criteria()
        return pd.DataFrame([common | self._other_measures() | {"converged": self.converged}])

    def anova(self, type: int | str = 3, ddf: str | None = None) -> pd.DataFrame:
        """Test each term: by F, or by Wald's chi-square where `den_df` is infinite.

        Type 1 adjusts a term for those before it, type 2 for those that do not contain it, and type 3 for all,
        with equal weight on the levels of the factors that it interacts with. None depends on the contrasts.
        For `lmer`, `ddf` is "satterthwaite" (the default), "kenward-roger" or "asymptotic".
        """
        hypotheses = self._term_hypotheses(read_type(type))
        return joint_table(self, self.design.coding.terms.labels, hypotheses, self._table_reference(ddf))

    def contest(
        self, contrasts: Any, rhs: Any = 0.0, *, joint: bool = True, level: float = 0.95, ddf: str | None = None
    ) -> pd.DataFrame:
        """Test `contrasts @ coefficients = rhs`, all rows together or each with its interval.

        `contrasts` is a vector or matrix with a column per coefficient, or a dict or frame of weights by name.
        """
        matrix = read_contrasts(contrasts, self.names.tolist())
        if np.shape(rhs) not in ((), (len(matrix),)) or not np.issubdtype(np.asarray(rhs).dtype, np.number):
            raise ModelError(f"rhs must be one number, or one for each of the {len(matrix)} contrasts.")
        if joint:
            return joint_table(self, ["contrasts"], [matrix], self._table_reference(ddf), np.asarray(rhs))
        index = contrasts.index if isinstance(contrasts, pd.DataFrame) else None
        return pd.DataFrame(row_tests(matrix, self.beta, self._reference(ddf), level, np.asarray(rhs)), index=index)

    def plot(self, kind: str | None = None) -> "Figure":
        """Draw one of the model's figures, such as "residuals" or "coefficients". The default is the diagnostic one."""
        plots = self._plots()
        require_choice("kind", kind := kind or next(iter(plots)), plots)
        return plots[kind]()

    def _plots(self) -> dict[str, Callable[[], "Figure"]]:
        """The default comes first."""
        return {"coefficients": self._coefficient_plot}

    def _coefficient_plot(self) -> "Figure":
        from pyport.plots.intervals import interval_panels

        shown = self.names != "(Intercept)" if len(self.beta) > 1 else np.ones(len(self.beta), dtype=bool)
        table = pd.DataFrame(row_tests(np.eye(len(self.beta)), self.beta, self._reference(), 0.95), index=self.names)
        return interval_panels({"": table[shown]}, "Estimate, with 95% interval", 0.0)

    def notes(self) -> list[str]:
        """Return what a reader of the estimates must know: what was dropped, how the response was read, any trouble."""
        dropped = {"missing values": self.design.missing_rows, "zero weight": self.design.zero_weight_rows}
        notes = [
            f"{len(rows)} {'row was' if len(rows) == 1 else 'rows were'} dropped for {reason}."
            for reason, rows in dropped.items()
            if len(rows)
        ]
        notes += response_notes(self)
        return notes + [message for message, _ in self._problems()]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.formula}; {self.nobs()} rows, log-likelihood {self.loglik():.4f}>"

    def _other_parameters(self) -> list[tuple[Any, ...]]:
        """The leading cells of further rows of `tidy`."""
        return []

    def _all_estimates(self) -> pd.Series:
        """The estimates of `tidy`, without its tests."""
        others = self._other_parameters()
        names = [*self.names.tolist(), *(parameter_label(*row[1:3]) for row in others)]
        return pd.Series(np.array([*self.beta, *(row[3] for row in others)]), index=_shared_index(tuple(names)).view())

    def _criteria(self) -> dict[str, float]:
        return {"aic": self.aic(), "bic": self.bic(), "deviance": self.deviance(), "df_residual": self.df_residual()}

    def _other_measures(self) -> dict[str, Any]:
        return {}

    def _problems(self) -> list[tuple[str, Any]]:
        """Messages with their warning classes."""
        problems: list[tuple[str, Any]] = []
        if len(self.kept) < len(self.design.coding.names):
            names = ", ".join(self.aliased[:20]) + (", ..." if len(self.aliased) > 20 else "")
            problems.append(
                (f"The model matrix is rank deficient, so these columns were dropped: {names}.", RankWarning)
            )
        if not self.converged:
            message = (
                f"The fit did not converge (squared gradient {self.convergence.decrement:.1e} after "
                f"{self.convergence.evaluations} evaluations). Do not report these estimates."
            )
            problems.append((message, ConvergenceWarning))
        return problems

    def _warn_of_problems(self) -> None:
        for message, category in self._problems():
            warn(message, category)

    def _reference(self, ddf: str | None = None) -> Reference:
        require_choice("For this model, ddf", ddf or "asymptotic", ("asymptotic",))
        return FixedDf(self.beta_covariance, math.inf)

    def _table_reference(self, ddf: str | None) -> Reference:
        """For joint tests."""
        return self._reference(ddf)

    def _marginal_ddf(self) -> str | None:
        """The default of `emmeans`."""
        return None

    def _term_hypotheses(self, type: int) -> list[Floats]:
        if type == 3:
            return design_hypotheses(self.design, self.kept, type)
        return covariance_hypotheses(self.design.coding, self.kept, self.beta_covariance, type)

    def _residual_variance(self) -> float | None:
        """σ², where sums of squares mean something."""
        return None

    def _scale(self) -> Scale | None:
        """The way from the linear predictor to the mean, if there is a link."""
        return None

    def _tests(self, ddf: str | None = None) -> tuple[Floats, Floats, Floats, Floats]:
        """Standard errors, degrees of freedom, statistics and p-values of the coefficients."""
        reference = self._reference(ddf)
        with np.errstate(divide="ignore", invalid="ignore"):
            errors, df = np.sqrt(reference.covariance.diagonal()), reference.df(np.eye(len(self.beta)))
            statistics = self.beta / errors
        return errors, df, statistics, two_sided_p(statistics, df)

    def _coefficient_table(self, show_df: bool = False, ddf: str | None = None) -> pd.DataFrame:
        return coefficient_table(self.names.view(), self.beta, *self._tests(ddf)[:2], show_df)

    def estimable(self, matrix: Floats) -> Any:
        """Return whether the fit determines each row of a matrix that still has the aliased columns."""
        dropped = sorted(set(range(matrix.shape[1])) - set(self.kept))
        if not dropped:
            return np.ones(len(matrix), dtype=bool)
        scale = np.abs(self.design.matrix).max(axis=0)
        scale[scale == 0] = 1.0
        fitted, rows = self.design.matrix / scale, matrix / scale
        relation = np.linalg.lstsq(fitted[:, self.kept], fitted[:, dropped])[0]
        gaps = np.abs(rows[:, self.kept] @ relation - rows[:, dropped]).max(axis=1)
        return gaps <= 1e-6 * np.abs(rows).max(axis=1)

    def padded_beta(self) -> Floats:
        """Return the coefficients with zeros for the aliased columns."""
        padded = np.zeros(len(self.design.coding.names))
        padded[self.kept] = self.beta
        return padded

    def _rows(
        self, newdata: Any, offset: Any, random: Sequence[RandomDesign] = (), allow_new_levels: bool = False
    ) -> Design | NewRows:
        """The rows to predict."""
        if newdata is not None:
            return code_new_rows(self.design, newdata, random, allow_new_levels=allow_new_levels, offset=offset)
        if offset is not None:
            raise ModelError("offset= applies to new data only. Pass newdata too.")
        return self.design

    def _fixed_predictor(self, rows: Design | NewRows) -> Floats:
        """Xβ plus the offset."""
        if isinstance(rows, NewRows) and not (estimable := self.estimable(rows.matrix)).all():
            warn(
                f"{(~estimable).sum()} of the new rows (first: row {rows.index[rows.complete][estimable.argmin()]}) "
                "depend on dropped columns, so their predictions are arbitrary.",
                RankWarning,
            )
        predictor = rows.matrix @ self.padded_beta()
        return predictor if rows.offset is None else predictor + rows.offset
