"""What fits by estimating equations share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import numpy as np
import pandas as pd

from pyport.errors import DataWarning, ModelError, require_choice
from pyport.formula.design import Design
from pyport.formula.grouping import Grouping
from pyport.formula.resample import ClusterSampler
from pyport.formula.values import Numeric
from pyport.marginal.panel import Panel
from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.families import GlmFamily, Response
from pyport.resampling.fit import RefittingFit
from pyport.results import text
from pyport.results.generalised import link_scale
from pyport.results.scales import Scale

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LARGEST_SHOWN_CORRELATION = 2_000


@dataclass(frozen=True, eq=False, repr=False)
class MarginalFit(RefittingFit):
    family: GlmFamily
    response: Response
    panel: Panel
    corstr: str
    alpha: Floats  # The working correlation's parameters.
    _compares_by_wald: ClassVar[bool] = True

    @abstractmethod
    def _moments(self) -> tuple[Floats, Floats]:
        """Each fitted row's mean, and its variance for unit dispersion."""

    @abstractmethod
    def _on_rows(self, design: Design, rows: Ints, subjects: Grouping) -> Self:
        """Fit a design that holds these rows of this one."""

    @property
    def parameter_count(self) -> int:
        return len(self.beta)

    def coef(self) -> pd.Series:
        return self._coefficients()

    def working_correlation(self) -> pd.DataFrame:
        """Return the working correlation of the waves, numbered from 1."""
        correlation = self.panel.correlation(self.corstr)
        if correlation.wave_count > _LARGEST_SHOWN_CORRELATION:
            raise ModelError(f"There are {correlation.wave_count:,} waves, too many for a matrix. See alpha.")
        labels = range(1, correlation.wave_count + 1)
        return pd.DataFrame(correlation.matrix(self.alpha), index=labels, columns=labels)

    def _alpha_names(self) -> list[str]:
        return self.panel.correlation(self.corstr).names()

    def _other_parameters(self) -> list[tuple[Any, ...]]:
        return [("correlation", None, *pair) for pair in zip(self._alpha_names(), self.alpha.tolist(), strict=True)]

    def _require_likelihood(self, action: str) -> NoReturn:
        raise ModelError(
            f"{action} needs a likelihood, which estimating equations lack. Use Wald tests, or qic() for geeglm."
        )

    def deviance(self) -> float:
        self._require_likelihood("A deviance")

    def aic(self) -> float:
        self._require_likelihood("AIC")

    def bic(self) -> float:
        self._require_likelihood("BIC")

    def _criteria(self) -> dict[str, float]:
        return {"df_residual": self.df_residual()}

    def _other_measures(self) -> dict[str, Any]:
        return {
            "subjects": self.panel.subjects.count,
            "largest": int(np.diff(self.panel.starts).max()),
            "corstr": self.corstr,
        }

    def _problems(self) -> list[tuple[str, Any]]:
        problems, count = super()._problems(), self.panel.subjects.count
        if count <= len(self.beta):
            problems.append(
                (
                    f"With {count} subjects for {len(self.beta)} coefficients, the robust errors are not valid.",
                    DataWarning,
                )
            )
        return problems

    def _cluster_lines(self) -> list[str]:
        names, values = self._alpha_names(), text.format_numbers(self.alpha)
        counts = (
            f"Number of clusters: {self.panel.subjects.count}  Maximum cluster size: {np.diff(self.panel.starts).max()}"
        )
        return [f"Correlation structure: {self.corstr}", *text.align(list(zip(names, values, strict=True))), counts]

    def predict(self, newdata: Any = None, *, type: str = "link", offset: Any = None) -> pd.Series:
        """Predict for the population, on the scale of the "link" or the "response"."""
        require_choice("type", type, ("link", "response"))
        predictor = self._fixed_predictor(rows := self._rows(newdata, offset))
        return rows.by_row(predictor if type == "link" else self.family.mean(predictor))

    def fitted(self) -> pd.Series:
        """Return the means of the rows as they were sampled."""
        return self.design.by_row(self._moments()[0])

    def _residuals(self, type: str) -> Floats:
        require_choice("type", type, ("pearson", "response"))
        mean, variance = self._moments()
        return (self.response.values - mean) * (np.sqrt(self.response.weights / variance) if type == "pearson" else 1.0)

    def residuals(self, type: str = "pearson") -> pd.Series:
        """Return the "pearson" or "response" residuals."""
        return self.design.by_row(self._residuals(type))

    def _scale(self) -> Scale | None:
        return link_scale(self.family.link)

    def _plots(self) -> dict[str, Callable[[], "Figure"]]:
        return super()._plots() | {"residuals": self._residual_plot}

    def _residual_plot(self) -> "Figure":
        from pyport.plots.residuals import residual_panels

        residuals = self._residuals("pearson")
        return residual_panels(self._moments()[0], residuals / np.sqrt(np.mean(residuals**2)), None)

    def _simulate(self, count: int, generator: np.random.Generator) -> Floats:
        raise ModelError(
            "Estimating equations define no distribution to simulate from. Resample subjects: kind='cluster'."
        )

    def _on_design(self, design: Design) -> Self:
        return self._on_rows(design, np.arange(len(design)), self.panel.subjects)

    @property
    def _default_bootstrap(self) -> str:
        return "cluster"

    def _clusters(self, name: str | None, required: bool = True) -> Grouping:
        if name not in (None, self.panel.subjects.name):
            raise ModelError(f"This fit is resampled by {self.panel.subjects.name}, not by {name}.")
        return self.panel.subjects

    def _cluster_refitter(self, clusters: Grouping) -> Callable[[Ints], Self]:
        sampler = ClusterSampler(self.design, clusters)

        def refit(chosen: Ints) -> Any:
            numbers = Numeric(np.arange(len(chosen)).repeat(sampler.sizes[chosen]), "integer")
            return self._on_rows(sampler(chosen), sampler.rows(chosen), Grouping.of(clusters.name, [numbers]))

        return refit
