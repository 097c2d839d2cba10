"""What solutions of estimating equations share: subjects, a working correlation and residuals."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyport.errors import DataWarning, ModelError, Problem
from pyport.marginal.panel import Panel
from pyport.numerics.arrays import Floats
from pyport.numerics.families import Response
from pyport.results import text
from pyport.results.estimates import Parameter
from pyport.results.parts import NO_LIKELIHOOD

NO_GEE_LIKELIHOOD = NO_LIKELIHOOD.because("Estimating equations have none. Use Wald tests, or qic() for geeglm.")
_LARGEST_SHOWN_CORRELATION = 2_000


class Working(NamedTuple):
    """An estimated working correlation."""

    panel: Panel
    corstr: str
    alpha: Floats

    def matrix(self) -> pd.DataFrame:
        correlation = self.panel.correlation(self.corstr)
        if correlation.wave_count > _LARGEST_SHOWN_CORRELATION:
            raise ModelError(f"There are {correlation.wave_count:,} waves, too many for a matrix. See alpha.")
        labels = range(1, correlation.wave_count + 1)
        return pd.DataFrame(correlation.matrix(self.alpha), index=labels, columns=labels)

    def parameters(self) -> list[Parameter]:
        names = self.panel.correlation(self.corstr).names()
        return [Parameter("correlation", None, *pair) for pair in zip(names, self.alpha.tolist(), strict=True)]

    def measures(self) -> dict[str, Any]:
        largest = int(np.diff(self.panel.starts).max())
        return {"subjects": self.panel.subjects.count, "largest": largest, "corstr": self.corstr}

    def problems(self, coefficients: int) -> list[Problem]:
        count = self.panel.subjects.count
        if count > coefficients:
            return []
        message = f"With {count} subjects for {coefficients} coefficients, the robust errors are not valid."
        return [Problem(message, DataWarning)]

    def lines(self) -> list[str]:
        rows = zip(self.panel.correlation(self.corstr).names(), text.format_numbers(self.alpha), strict=True)
        counts = "Number of clusters: {subjects}  Maximum cluster size: {largest}".format(**self.measures())
        return [f"Correlation structure: {self.corstr}", *text.align(list(rows)), counts]


def marginal_residuals(response: Response, means: Floats, variances: Floats) -> dict[str, Callable[[], Floats]]:
    """`variances` are those for unit dispersion."""
    raw = response.values - means
    return {"pearson": lambda: raw * np.sqrt(response.weights / variances), "response": lambda: raw}
