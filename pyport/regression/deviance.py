"""The deviances of a generalised linear model's first terms, and R's analysis of deviance."""

import math
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyport.errors import ConvergenceWarning, warn
from pyport.numerics.irls import irls
from pyport.numerics.rank import Basis
from pyport.results.hypotheses import upper_tail
from pyport.results.term_tables import TEST_COLUMNS, by_term

if TYPE_CHECKING:
    from pyport.regression.fit import GlmFit


def deviance_of_first(fit: "GlmFit", count: int) -> float:
    """Return the deviance with only the first `count` estimated columns. As in MASS, theta is not estimated again."""
    design, response = fit.design, fit.response
    if not count:
        terms = fit.family.terms(np.zeros(len(design)) if design.offset is None else design.offset, response)
    else:
        basis = Basis.of(design.matrix[:, fit.kept[:count]], response.weights, fit._rank_tolerance)
        solution = irls(fit.family, basis, response, design.offset)
        if not solution.convergence.converged and solution.escape is None:
            warn("A fit with fewer terms did not converge, so its deviance is not valid.", ConvergenceWarning)
        terms = solution.terms
    return float(fit.family.deviances(terms, response).sum())


def analysis_of_deviance(fit: "GlmFit", ddf: str | None) -> pd.DataFrame:
    """Test the fall in deviance as each term is added: by F if the dispersion is estimated, or else by chi-square."""
    labels = fit.design.coding.terms.labels
    assign = np.array(fit.design.coding.assign, dtype=np.int64)[fit.kept]
    counts = np.searchsorted(assign, np.arange(len(labels) + 1), side="right").tolist()
    deviances = {
        count: fit.deviance() if count == len(assign) else deviance_of_first(fit, count) for count in set(counts)
    }
    den_df = fit._reference(ddf).joint(np.eye(len(assign)))[1]
    rows = []
    for before, after in pairwise(counts):
        df = after - before
        fall = max(deviances[before] - deviances[after], 0.0)
        statistic = fall / fit.dispersion / (1 if math.isinf(den_df) else df) if df else math.nan
        p_value = upper_tail(statistic, df, den_df)
        rows.append((statistic, df, den_df, p_value, fall, fit.nobs() - after, deviances[after]))
    return by_term(rows, labels, [*TEST_COLUMNS, "deviance", "residual_df", "residual_deviance"])
