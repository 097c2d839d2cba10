"""What fits of twin models share, by likelihood or by Bayes."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from pyport.errors import DataError, ModelError
from pyport.formula.design import Design
from pyport.formula.grouping import Grouping
from pyport.formula.resample import ClusterSampler
from pyport.numerics.arrays import Floats, Ints
from pyport.results.fit import Fit
from pyport.twin.pairs import Twins
from pyport.twin.zygosity import ZYGOSITIES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHARES = {"A": "h2", "C": "c2", "D": "d2", "E": "e2"}


def require_pairs(twins: Twins, model: str) -> None:
    counts = twins.complete_pairs()
    if len(model) == 3 and min(counts) < 2:
        raise DataError(
            f"Telling {model[0]} from {model[1]} needs complete pairs of both kinds, but there are {counts[0]} MZ and "
            f"{counts[1]} DZ. Check the zygosity, or fit AE or CE."
        )
    if len(model) == 2 and sum(counts) < 2:
        raise DataError(f"The {model} model needs pairs with both phenotypes, but there are {sum(counts)}.")


@dataclass(frozen=True, eq=False, repr=False)
class TwinFit(Fit):
    twins: Twins
    model: str
    options: dict[str, Any]  # The other arguments of the fitting function.

    @property
    def letters(self) -> str:
        """The rows of `components`."""
        return "ADE" if "D" in self.model else "ACE"

    @property
    @abstractmethod
    def _components(self) -> Floats:
        """(3, 4): each variance and its standard error, then its share and that one's."""

    @abstractmethod
    def _component_intervals(self) -> pd.DataFrame:
        """The 95% limits of the shares in the model."""

    @abstractmethod
    def _on_twins(self, twins: Twins) -> Self: ...

    def coef(self) -> pd.Series:
        """Return the coefficients; for a binary or ordinal phenotype, on its liability."""
        return self._coefficients()

    def components(self) -> pd.DataFrame:
        """Return each variance, and its share of the variance that the covariates leave.

        A component that is fixed at zero, or on its bound, has no standard error.
        """
        return pd.DataFrame(
            self._components,
            index=list(self.letters),
            columns=["variance", "std_error", "share", "share_std_error"],
            copy=True,
        )

    def nobs(self) -> int:
        """Return the number of twins whose phenotype was used."""
        return int(np.count_nonzero(~np.isnan(self.twins.phenotype)))

    def deviance(self) -> float:
        return -2 * self.log_likelihood

    def _component_rows(self) -> list[tuple[Any, ...]]:
        rows = [
            (letter, row)
            for letter, row in zip(self.letters, self._components.tolist(), strict=True)
            if letter in self.model
        ]
        return [("component", None, letter, *row[:2]) for letter, row in rows] + [
            ("share", None, SHARES[letter], *row[2:]) for letter, row in rows
        ]

    def _other_parameters(self) -> list[tuple[Any, ...]]:
        return self._component_rows()

    def _other_measures(self) -> dict[str, Any]:
        counts = {
            f"{name.lower()}_pairs": int(mask.sum())
            for name, mask in zip(ZYGOSITIES, self.twins.zygosity_masks(), strict=True)
        }
        return {"model": self.model, **counts, "h2": self._components[0, 2]}

    def predict(self, newdata: Any = None) -> pd.Series:
        """Predict the phenotype, or its liability, from the covariates. It is NaN where one is missing."""
        rows = self._rows(newdata, None)
        return rows.by_row(self._fixed_predictor(rows))

    def fitted(self) -> pd.Series:
        return self.predict()

    def _residuals(self) -> Floats:
        if self.twins.categories:
            raise ModelError("A binary or ordinal phenotype has no residuals.")
        return self.twins.phenotype - self.design.matrix @ self.beta

    def residuals(self) -> pd.Series:
        return self.design.by_row(self._residuals())

    def _description(self) -> list[str]:
        twins = self.twins
        counts = zip(ZYGOSITIES, twins.zygosity_masks(), twins.complete_pairs(), strict=True)
        lines = [
            *self._call_lines(),
            f"  Pairs: {', '.join(f'{mask.sum()} {name} ({complete} complete)' for name, mask, complete in counts)}",
        ]
        lines.append(
            f"  Twins: {self.nobs()} used. "
            + ", ".join(f"{approach} keeps {count}" for approach, count in twins.kept.items())
        )
        if twins.modelled:
            lines.append(
                f"Incomplete covariates, modelled {'for all pairs together' if twins.pooled else 'by zygosity'}: "
                f"{', '.join(own.name for own in twins.modelled)}"
            )
        for covariate in twins.modelled:
            if kinds := [name for name, shared in zip(ZYGOSITIES, covariate.shared, strict=True) if shared]:
                lines.append(f"{covariate.name} is shared by {' and '.join(kinds)} twins, so it enters once per pair.")
        return lines + [f"Gaps in {name} were filled from the co-twin, who shares it." for name in twins.filled]

    def _plots(self) -> dict[str, Callable[[], "Figure"]]:
        return {"components": self._component_plot, "pairs": self._pair_plot} | super()._plots()

    def _component_plot(self) -> "Figure":
        from pyport.plots.twins import share_bars

        table = self._component_intervals().set_axis(list(self.model)).set_axis(["lower", "upper"], axis=1)
        return share_bars(table.assign(estimate=self.components().share))

    def _pair_plot(self) -> "Figure":
        from pyport.plots.twins import pair_panels

        twins = self.twins
        values = twins.by_pair(twins.phenotype if twins.categories else self._residuals())
        panels = {
            name: values[mask & ~np.isnan(values).any(axis=1)]
            for name, mask in zip(ZYGOSITIES, twins.zygosity_masks(), strict=True)
        }
        name = self.design.specification.formula.response.text
        return pair_panels(panels, name if twins.categories else f"residual {name}", twins.categories)

    def _on_design(self, design: Design) -> Self:
        return self._on_twins(replace(self.twins, design=design))

    @property
    def _default_bootstrap(self) -> str:
        return "cluster"

    def _clusters(self, name: str | None, required: bool = True) -> Grouping:
        if name not in (None, self.twins.pairs.name):
            raise ModelError(f"Twins are resampled by {self.twins.pairs.name}, not by {name}.")
        return self.twins.pairs

    def _cluster_refitter(self, clusters: Grouping) -> Callable[[Ints], Self]:
        sampler = ClusterSampler(self.design, clusters)
        return lambda chosen: self._on_twins(
            self.twins.resampled(
                sampler(chosen), sampler.rows(chosen), np.arange(len(chosen)).repeat(sampler.sizes[chosen])
            )
        )
