"""What every fitted model offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyport.errors import ConvergenceWarning, RankWarning, require_count, warn
from pyport.formula.design import Design
from pyport.formula.new_rows import NewRows
from pyport.numerics.arrays import Floats
from pyport.numerics.optimiser import Convergence
from pyport.results.text import Summary
from pyport.results.wald import two_sided_p

TIDY_COLUMNS = ("effect", "group", "term", "estimate", "std_error", "statistic", "df", "p_value")


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ABC):
    """A fitted model: a frozen value that holds its own copy of the data it used."""

    design: Design
    kept: list[int]  # The columns of the model matrix that are not aliased.
    beta: Floats
    beta_covariance: Floats
    log_likelihood: float
    convergence: Convergence

    @property
    def formula(self) -> str:
        return self.design.specification.formula.text

    @property
    def converged(self) -> bool:
        return self.convergence.converged

    @cached_property
    def names(self) -> pd.Index:
        """The names of the estimated coefficients."""
        return pd.Index(np.array(self.design.coding.names, dtype=object)[self.kept], dtype=object, copy=False)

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
    def coefficient_df(self) -> Floats:
        """The degrees of freedom of each coefficient's test; infinite for a z test."""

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
    def _draw_responses(self, predictors: Floats, generator: np.random.Generator) -> Floats:
        """Draw responses around (draws, rows) linear predictors."""

    def simulate(self, nsim: int = 1, seed: Any = None) -> pd.DataFrame:
        """Draw new responses for the fitted rows, one column each."""
        return self._simulations(nsim, seed, self._simulate)

    def _simulations(self, nsim: int, seed: Any, draw: Callable[[int, np.random.Generator], Floats]) -> pd.DataFrame:
        require_count("nsim", nsim)
        responses = self._as_given(draw(nsim, np.random.default_rng(seed)))
        return self.design.by_row(responses.T, columns=[f"sim_{i + 1}" for i in range(nsim)])

    def _as_given(self, responses: Floats) -> Floats:
        """Put modelled responses in the form in which the user gave them."""
        return responses

    def _coefficients(self) -> pd.Series:
        return pd.Series(self.beta, index=self.names.view(), copy=True)

    def _call_lines(self) -> list[str]:
        options = self.design.specification.row_options
        return [f"Formula: {self.formula}", *(f"{name.title():>7}: {node.text}" for name, node in options.items())]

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

    def tidy(self) -> pd.DataFrame:
        """Return one row per parameter."""
        errors, df, statistics, p_values = self._tests()
        rows = [
            ("fixed", None, *row)
            for row in zip(self.names.tolist(), self.beta, errors, statistics, df, p_values, strict=True)
        ]
        rows += [(*row, *[np.nan] * (len(TIDY_COLUMNS) - len(row))) for row in self._other_parameters()]
        return pd.DataFrame(rows, columns=TIDY_COLUMNS)

    def glance(self) -> pd.DataFrame:
        """Return one row about the whole fit."""
        common = {"nobs": self.nobs(), "loglik": self.loglik(), "aic": self.aic(), "bic": self.bic()}
        common |= {"deviance": self.deviance(), "df_residual": self.df_residual()}
        return pd.DataFrame([common | self._other_measures() | {"converged": self.converged}])

    def notes(self) -> list[str]:
        """Return what a reader of the estimates must know: dropped rows and columns, and any trouble."""
        dropped = {"missing values": self.design.missing_rows, "zero weight": self.design.zero_weight_rows}
        notes = [
            f"{len(rows)} {'row was' if len(rows) == 1 else 'rows were'} dropped for {reason}."
            for reason, rows in dropped.items()
            if len(rows)
        ]
        return notes + [message for message, _ in self._problems()]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.formula}; {self.nobs()} rows, log-likelihood {self.loglik():.4f}>"

    def _other_parameters(self) -> list[tuple[Any, ...]]:
        """The leading cells of further rows of `tidy`."""
        return []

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

    def _tests(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Standard errors, degrees of freedom, statistics and p-values of the coefficients."""
        errors, df = np.sqrt(self.beta_covariance.diagonal()), self.coefficient_df()
        with np.errstate(divide="ignore", invalid="ignore"):
            statistics = self.beta / errors
        return errors, df, statistics, two_sided_p(statistics, df)

    def _coefficient_table(self, show_df: bool = False) -> pd.DataFrame:
        errors, df, statistics, p_values = self._tests()
        letter = "z" if np.isinf(df).all() else "t"
        columns = {"Estimate": self.beta, "Std. Error": errors, **({"df": df} if show_df else {})}
        columns |= {f"{letter} value": statistics, f"Pr(>|{letter}|)": p_values}
        return pd.DataFrame(np.array(list(columns.values())).T, index=self.names.view(), columns=list(columns))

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
