"""What fits of twin models share, by likelihood or by Bayes."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from pyport.errors import DataError, ModelError, require_choice
from pyport.fit.fit import Fit
from pyport.formula.design import Design
from pyport.formula.grouping import Grouping
from pyport.formula.resample import ClusterSampler
from pyport.numerics.arrays import Floats, Ints
from pyport.twin.pairs import Twins
from pyport.twin.structure import shares_of
from pyport.twin.zygosity import ZYGOSITIES

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_SENSES = {"h2": "h2, broad-sense heritability (A + D)", "a2": "a2, narrow-sense heritability (A)"}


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
    def _variances(self) -> dict[str, tuple[float, float]]:
        """The estimate and standard error of each component in the model, then of each of its shares."""

    @abstractmethod
    def _limits(self, names: list[str], level: float) -> Floats:
        """(names, 2): the intervals of some of `_variances`."""

    @property
    def _components(self) -> Floats:
        """(3, 4): each variance and its standard error, then its share and that one's."""
        table = np.tile([0.0, np.nan], (3, 2))
        for letter, share in zip(self.model, shares_of(self.model), strict=False):
            table[self.letters.index(letter)] = *self._variances[letter], *self._variances[share]
        return table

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

    def heritability(self, level: float = 0.95, *, kind: str = "broad") -> pd.Series:
        """Return the genetic share of the variance that the covariates leave, with the interval of `confint`.

        Under ADE it is that of A plus D, or with `kind="narrow"` that of A. In other models the two are the same.
        """
        require_choice("kind", kind, ("broad", "narrow"))
        if "A" not in self.model:
            raise ModelError(f"The {self.model} model has no genetic component.")
        share = "a2" if kind == "narrow" and "D" in self.model else "h2"
        return pd.Series(
            [*self._variances[share], *self._limits([share], level)[0]],
            index=["estimate", "std_error", "lower", "upper"],
            name=_SENSES[share] if "D" in self.model else share,
        )

    def _heritability_lines(self) -> list[str]:
        if "D" not in self.model:
            return []
        return [f"{sense} = {self._variances[share][0]:.4f}" for share, sense in _SENSES.items()]

    def nobs(self) -> int:
        """Return the number of twins whose phenotype was used."""
        return int(np.count_nonzero(~np.isnan(self.twins.phenotype)))

    def deviance(self) -> float:
        return -2 * self.log_likelihood

    def _component_rows(self) -> list[tuple[Any, ...]]:
        return [
            ("component" if name in self.model else "share", None, name, *found)
            for name, found in self._variances.items()
        ]

    def _other_parameters(self) -> list[tuple[Any, ...]]:
        return self._component_rows()

    def _other_measures(self) -> dict[str, Any]:
        counts = {
            f"{name.lower()}_pairs": int(mask.sum())
            for name, mask in zip(ZYGOSITIES, self.twins.zygosity_masks(), strict=True)
        }
        return {"model": self.model, **counts, "h2": self._variances["h2"][0] if "A" in self.model else 0.0}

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

        shares = shares_of(self.model)
        bars = [" + ".join(letters) for letters in shares.values()]
        table = pd.DataFrame(self._limits(list(shares), 0.95), index=bars, columns=["lower", "upper"])
        return share_bars(table.assign(estimate=[self._variances[name][0] for name in shares]))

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
