"""The result of `svymix`."""

from dataclasses import replace
from typing import Any, Self

import pandas as pd

from pyport.fit.fit import Fit
from pyport.fit.update import fit_again
from pyport.results.text import Summary
from pyport.survey.cluster_weights import tied_to_levels
from pyport.survey.solution import SvymixSolution
from pyport.survey.summary import summarise


class SvymixFit(Fit[SvymixSolution]):
    """The result of `svymix`."""

    def summary(self, ddf: str | None = None) -> Summary:
        """Return the summary, with tests on the `"residual"`, `"design"` or `"asymptotic"` `ddf`."""
        return summarise(self._solution, ddf)

    def weights(self) -> pd.DataFrame:
        """Return the conditional weights in use: each row's after scaling, and those of the levels around it."""
        design = self._solution.design
        cluster = design.specification.row_options.get("cluster")
        levels = [cluster.text] if cluster else design.groupings
        return design.by_row(self._solution.sample.weights.T, columns=["row", *levels])

    def update(self, formula: str | None = None, data: Any = None, **options: Any) -> Self:
        """As for any fit, except that `cluster_weights` stays with the levels for which it was given."""
        design = self._solution.design
        kept = tied_to_levels(self._call.options, design.specification, formula, options)
        return fit_again(replace(self._call, options=kept), design, formula, data, options)
