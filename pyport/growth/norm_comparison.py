"""Growth references side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from pyport.errors import ModelError
from pyport.growth.norms_fit import GrowthNormsFit
from pyport.inference.centiles import CENTILES, Covariates, ReferenceFit

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class NormComparison:
    fits: dict[str, ReferenceFit]

    @property
    def _longitudinal(self) -> dict[str, GrowthNormsFit]:
        return {name: fit for name, fit in self.fits.items() if isinstance(fit, GrowthNormsFit)}

    def centiles(self, ages: Any, cent: Sequence[float] = CENTILES, *, at: Covariates = None) -> pd.DataFrame:
        """Return a row per age, and a column per method and centile."""
        return pd.concat({name: fit.centiles(ages, cent, at=at) for name, fit in self.fits.items()}, axis=1)

    def centile_errors(self, ages: Any, cent: Sequence[float] = CENTILES, **options: Any) -> pd.DataFrame:
        """Stack each fit's `centile_errors`. LMS fits are resampled by the child of the `growth_norms` fits."""
        options.setdefault("cluster", next((fit.sample.everyone.name for fit in self._longitudinal.values()), None))
        tables = {name: fit.centile_errors(ages, cent, **options) for name, fit in self.fits.items()}
        return pd.concat(tables, names=["method"]).reset_index(level=0).reset_index(drop=True)

    def error_plot(self, errors: pd.DataFrame) -> "Figure":
        """Draw the table of `centile_errors`."""
        from pyport.plots.charts import centile_lines

        return centile_lines(errors, errors.columns[1], "std_error", "Bootstrap standard error")

    def zscore_plot(self) -> "Figure":
        from pyport.plots.charts import overlaid_densities

        samples = {name: fit.zscores().dropna().to_numpy() for name, fit in self.fits.items()}
        return overlaid_densities(samples, "z-score", normal=True)

    def residual_plot(self) -> "Figure":
        """Overlay the measurements' distances from each method's median."""
        from pyport.plots.charts import overlaid_densities

        samples = {name: fit.design.numeric_response() - fit._medians() for name, fit in self.fits.items()}
        return overlaid_densities(samples, "Measurement less the median", normal=False)

    def level_velocity_plot(self, age: float = 0.0, *, at: Covariates = None) -> "Figure":
        from pyport.plots.charts import level_velocity_panels

        if not self._longitudinal:
            raise ModelError("Only fits of growth_norms give each child a level and a velocity.")
        return level_velocity_panels({name: fit.children(age, at=at) for name, fit in self._longitudinal.items()})


def compare_norms(fits: Mapping[str, ReferenceFit]) -> NormComparison:
    """Compare named fits of `growth_norms`, `gamlss` or `lms` to the same measurement and age."""
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(fit, ReferenceFit) for fit in fits.values()):
        raise ModelError("compare_norms takes named fits of growth_norms, gamlss or lms: {'weighted': fit, ...}.")
    scales = {f"{fit.design.specification.formula.response.text} by {fit.age}" for fit in fits.values()}
    if len(scales) > 1:
        raise ModelError(f"The fits must share their measurement and age, but have {' and '.join(sorted(scales))}.")
    return NormComparison(dict(fits))
