"""The methods of a fit that work by fitting again: intervals and influence."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyport.errors import ConvergenceWarning, ModelError, require_choice, suggest, warn
from pyport.numerics.arrays import Floats
from pyport.numerics.profiling import Profiler, Quantity
from pyport.numerics.triangular import pseudo_inverse
from pyport.results.comparison import LikelihoodFit
from pyport.results.fit import Fit
from pyport.results.wald import interval_frame, tail_probabilities, wald_limits

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, slots=True, eq=False)
class Influence:
    """What deleting each group does. Rows are NaN where the fit without it failed."""

    dfbeta: pd.DataFrame  # The coefficients without the group, less those with it.
    dfbetas: pd.DataFrame  # In standard errors of the fit without it.
    cooks_distance: pd.Series


@dataclass(frozen=True, eq=False, repr=False)
class RefittingFit(Fit):
    @property
    def _default_interval(self) -> str:
        return "wald"

    def _interval_parameters(self) -> pd.Series:
        """The rows of `confint`, the coefficients last."""
        return self._coefficients()

    def _wald_limits(self, level: float) -> Floats:
        """Those of the last of `_interval_parameters`."""
        return wald_limits(self.beta, np.sqrt(self.beta_covariance.diagonal()), np.inf, level)

    def _profiler(self) -> tuple[Profiler, list[Quantity]]:
        """The deviance at its optimum, and a quantity for each of `_interval_parameters`."""
        raise ModelError("This model has no profile intervals. Use method='wald' or method='boot'.")

    def _chosen_parameters(self, parm: str | Sequence[str] | None) -> list[int]:
        names = self._interval_parameters().index.tolist()
        groups = {"beta_": names[len(names) - len(self.beta) :], "theta_": names[: len(names) - len(self.beta)]}
        chosen = names if parm is None else groups.get(parm, [parm]) if isinstance(parm, str) else parm
        for name in chosen:
            if name not in names:
                raise ModelError(f"There is no parameter {name!r}. {suggest(str(name), names)}")
        return [names.index(name) for name in chosen]

    def _profiles(self, chosen: list[int], zetas: Sequence[float]) -> Floats:
        """(parameters, 2 zetas + 1): crossings on the left, the estimate, and crossings on the right."""
        self._require_likelihood("A profile")
        if not self.converged:
            raise ModelError("The fit did not converge, so it has no optimum to profile from.")
        profiler, quantities = self._profiler()
        rows = np.array([profiler.trace(quantities[i], zetas) for i in chosen]).reshape(len(chosen), -1)
        if profiler.lowest < profiler.best.value - 1e-4:
            warn("Profiling found a better optimum than the fit's, so these limits are not valid.", ConvergenceWarning)
        elif np.isnan(np.delete(rows, len(zetas), axis=1)).any():
            warn("The profile could not be followed for some parameters, whose limits are NaN.", ConvergenceWarning)
        return rows

    def confint(
        self,
        parm: str | Sequence[str] | None = None,
        level: float = 0.95,
        method: str | None = None,
        *,
        nsim: int = 500,
        boot_type: str = "percentile",
        **resampling: Any,
    ) -> pd.DataFrame:
        """Return "profile", "wald" or "boot" intervals; the default is R's, Wald for `lm` and otherwise profile.

        `parm` names parameters, or is "beta_" for the coefficients or "theta_" for the others. The bootstrap draws
        `nsim` replicates and takes the options of `pyport.bootstrap`, such as `seed`.
        """
        method = self._default_interval if method is None else str(method).lower().removesuffix("strap")
        require_choice("method", method, ("profile", "wald", "boot"))
        chosen, names, tails = (
            self._chosen_parameters(parm),
            self._interval_parameters().index,
            tail_probabilities(level),
        )
        if method == "boot":
            from pyport.resampling.bootstrap import bootstrap

            replicates = bootstrap(self, lambda fit: fit._interval_parameters().iloc[chosen], n=nsim, **resampling)
            return replicates.confint(level, {"perc": "percentile", "norm": "normal"}.get(boot_type, boot_type))
        if resampling:
            raise ModelError(f"{next(iter(resampling))}= applies to method='boot' only.")
        if method == "profile":
            return interval_frame(
                self._profiles(chosen, [NormalDist().inv_cdf(tails[1])])[:, [0, 2]], names[chosen], level
            )
        limits, known = np.full((len(names), 2), np.nan), self._wald_limits(level)
        limits[len(names) - len(known) :] = known
        return interval_frame(limits[chosen], names[chosen], level)

    def profile(self, parm: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Return each parameter's `value` against `zeta`, the signed root of the rise in deviance."""
        chosen, zetas = self._chosen_parameters(parm), np.linspace(0.25, 3, 12)
        table = pd.DataFrame(
            {
                "parameter": self._interval_parameters().index[chosen].repeat(2 * len(zetas) + 1),
                "zeta": np.tile([*-zetas[::-1], 0, *zetas], len(chosen)),
                "value": self._profiles(chosen, zetas.tolist()).ravel(),
            }
        )
        # Past a bound the same value repeats, at levels of zeta that the profile never reaches.
        return table[
            np.isfinite(table.value) & (~table.duplicated(["parameter", "value"], keep=False) | (table.zeta == 0))
        ]

    def _profile_plot(self) -> "Figure":
        from pyport.plots.profiles import profile_panels

        return profile_panels(self.profile())

    def influence(self, groups: str | None = None, *, n_jobs: int = 1) -> Influence:
        """Refit without each level of `groups`: by default the outermost grouping factor, or else each row."""
        from pyport.resampling.bootstrap import delete_each

        clusters, count = self._clusters(groups), len(self.beta)

        def measure(fit: Fit) -> Floats | None:
            usable = fit.converged and fit.kept == self.kept
            return np.array([fit.beta - self.beta, np.sqrt(fit.beta_covariance.diagonal())]) if usable else None

        results = delete_each(self, clusters, np.argsort(clusters.order), measure, n_jobs, None)
        if failed := sum(not isinstance(result, np.ndarray) for result in results):
            warn(f"The fit without the group failed for {failed} of {len(results)} groups.", ConvergenceWarning)
        blank = np.full((2, count), np.nan)
        changes, errors = np.stack([result if isinstance(result, np.ndarray) else blank for result in results], axis=1)
        squares = (changes @ pseudo_inverse(self.beta_covariance, 1e-15) * changes).sum(axis=1)
        index = self.design.index if clusters.name == "row" and groups is None else clusters.levels
        return Influence(
            pd.DataFrame(changes, index=index, columns=self.names.view()),
            pd.DataFrame(changes / errors, index=index, columns=self.names.view()),
            pd.Series(squares / max(count, 1) * self._cook_factor(clusters.count), index=index),
        )

    def _cook_factor(self, groups: int) -> float:
        return 1.0


@dataclass(frozen=True, eq=False, repr=False)
class RegressionFit(RefittingFit, LikelihoodFit):
    """A fit with a likelihood to profile, and a residual and a leverage for each row."""

    @property
    def _default_interval(self) -> str:
        return "profile"

    @abstractmethod
    def _diagnostics(self) -> tuple[Floats, Floats]:
        """The fitted values and the scaled Pearson residuals."""

    @abstractmethod
    def _leverages(self) -> Floats: ...

    def hatvalues(self) -> pd.Series:
        """Return each row's leverage: the share of its own response in its fitted value."""
        return self.design.by_row(self._leverages())

    def _plots(self) -> dict[str, Any]:
        return {"residuals": self._residual_plot} | super()._plots() | {"profile": self._profile_plot}

    def _residual_plot(self) -> "Figure":
        from pyport.plots.residuals import residual_panels

        return residual_panels(*self._diagnostics(), self._leverages())
