"""Carle's (2009) advice: fit without weights and with both scalings, and see whether the conclusions agree."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyport.errors import ModelError, require_choice, silenced
from pyport.fit.side_by_side import SideBySide
from pyport.results.wald import tail_probabilities
from pyport.survey.fit import SurveyFit, estimate
from pyport.survey.informative import ScalingSimulation, simulate_scalings
from pyport.survey.sample import read_sample
from pyport.survey.svymix import svymix

_SMALL_CLUSTER = 20


@dataclass(frozen=True, eq=False, repr=False)
class ScalingComparison(SideBySide):
    level: float = 0.95
    interest: str = "coefficients"

    def _conclusions(self, table: pd.DataFrame) -> pd.DataFrame:
        conclusions = pd.Series(np.select([table.lower > 0, table.upper < 0], ["positive", "negative"], "none"))
        conclusions = conclusions.where(table.effect == "fixed")
        return table.assign(conclusion=conclusions, changes=conclusions.groupby(table.term).transform("nunique") > 1)

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """Return one row per method and term. The `conclusion` is the sign of an interval that excludes zero."""
        return self._conclusions(super().tidy(level or self.level))

    @property
    def changed(self) -> list[str]:
        """The coefficients whose conclusion depends on the method."""
        return list(self.tidy().query("changes").term.unique())

    def _rule(self) -> tuple[str | None, str]:
        if not all(self.fits[method].converged for method in "AB"):
            return None, (
                "A weighted fit did not converge. Compare the scalings on a simpler model; if they agree there, "
                "report this one unweighted, with a caution."
            )
        if changed := self.changed:
            return (
                None,
                f"The conclusion changes for {', '.join(changed)}. Call .simulate() to see which method is least "
                "biased in this design.",
            )
        groups = list(self.fits["A"].design.groupings.values())
        if not groups or np.median(np.bincount(groups[0].codes)) >= _SMALL_CLUSTER:
            return "A", "The conclusions agree. Report A."
        if self.interest == "variances":
            return (
                "B",
                "The conclusions agree. Report B, since clusters are small and the variances are the main interest.",
            )
        return (
            "A",
            "The conclusions agree. Report A; or, since clusters are small, B if the variances are the main interest.",
        )

    @property
    def recommended(self) -> str | None:
        """The method to report by Carle's rule, or None if it needs more work."""
        return self._rule()[0]

    def notes(self) -> list[str]:
        return [*super().notes(), self._rule()[1]]

    def _marked(self) -> list[str]:
        return self.changed

    def simulate(
        self,
        informativeness: float = 0.3,
        cluster_informativeness: float | None = None,
        *,
        replicates: int = 200,
        **options: Any,
    ) -> ScalingSimulation:
        """Simulate from fit A with these clusters and weights, and measure each method's bias.

        Args:
            informativeness: The assumed correlation between the logarithm of a row's weight and its error.
            cluster_informativeness: That between a cluster's and its random intercept; by default the same.
            options: Those of `pyport.study`, such as `seed` and `n_jobs`.
        """
        fits = {method: fit for method, fit in self.fits.items() if isinstance(fit, SurveyFit)}
        shared = informativeness if cluster_informativeness is None else cluster_informativeness
        return simulate_scalings(fits, informativeness, shared, replicates=replicates, **options)


def compare_scalings(
    formula: str, data: Any, *, weights: Any, level: float = 0.95, interest: str = "coefficients", **options: Any
) -> ScalingComparison:
    """Fit `svymix` unweighted and with scalings A and B, on the same rows and all with sandwich errors.

    Args:
        level: Of the intervals that decide each conclusion.
        interest: `"coefficients"` or `"variances"`, which decides the rule for small clusters.
        options: Those of `svymix`, but for `scale`.
    """
    require_choice("interest", interest, ("coefficients", "variances"))
    tail_probabilities(level)
    if weights is None or "scale" in options:
        raise ModelError("compare_scalings needs weights=, and chooses scale= itself.")
    with silenced():  # They come again below, under their method's name.
        first = svymix(formula, data, weights=weights, scale="A", **options)
    second = read_sample(first.design.specification, "B", first.family.support.has_trials, first.sample.equal_chances)
    fits = {
        "unweighted": estimate(first.sample.unweighted(), first.settings),
        "A": first,
        "B": estimate(second, replace(first.settings, scale="B")),
    }
    return replace(ScalingComparison.of(dict(fits), first._all_estimates().index), level=level, interest=interest)
