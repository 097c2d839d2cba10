"""Tables with one test per term."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyport.errors import ConvergenceWarning, ModelError, warn
from pyport.numerics.arrays import Floats
from pyport.results.hypotheses import FixedDf, Reference, joint_test
from pyport.results.term_tests import covariance_hypotheses

if TYPE_CHECKING:
    from pyport.results.fit import Fit

TEST_COLUMNS = ("statistic", "num_df", "den_df", "p_value")
_TYPES = {1: 1, 2: 2, 3: 3, "1": 1, "2": 2, "3": 3, "I": 1, "II": 2, "III": 3}


def read_type(type: int | str) -> int:
    if not isinstance(type, int | str) or type not in _TYPES:
        raise ModelError(f"type must be 1, 2 or 3, not {type!r}.")
    return _TYPES[type]


def by_term(rows: Sequence[tuple[float, ...]], labels: Iterable[str], columns: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(rows, index=pd.Index(list(labels), name="term", dtype=object), columns=list(columns))


def refitted_table(fit: "Fit", ddf: str | None) -> pd.DataFrame:
    """Give each term its Wald test in the refit that ends with it, as geepack does."""
    design, labels = fit.design, fit.design.coding.terms.labels
    assign, rows = np.array(design.coding.assign), []
    for number, label in enumerate(labels, start=1):
        own = fit
        if number < len(labels):  # Columns of zeros are dropped as aliased.
            own = fit._on_design(replace(design, matrix=design.matrix * (assign <= number)))
        if not own.converged:
            warn(f"The fit that ends with {label} did not converge, so its test is not valid.", ConvergenceWarning)
        contrasts = np.eye(len(own.beta))[assign[own.kept] == number]
        rows.append(joint_test(contrasts, own.beta, own._table_reference(ddf))[:4])
    return by_term(rows, labels, TEST_COLUMNS)


def sequential_squares(fit: "Fit", covariance: Floats, ddf: str | None) -> pd.DataFrame:
    """Return lme4's table for a generalised model, whose F value is `mean_sq`, with a chi-square test of `sum_sq`.

    `covariance` is that of the coefficients with the variances held fixed.
    """
    coding = fit.design.coding
    reference = FixedDf(covariance, fit._table_reference(ddf).joint(covariance)[1])
    table = joint_table(fit, coding.terms.labels, covariance_hypotheses(coding, fit.kept, covariance, 1), reference)
    return table.assign(sum_sq=table.statistic, mean_sq=table.statistic / table.num_df)


def joint_table(
    fit: "Fit", labels: Iterable[str], hypotheses: Iterable[Floats], reference: Reference, rhs: Floats | float = 0.0
) -> pd.DataFrame:
    """Linear models also get the sums of squares that their F statistics imply."""
    tests = [joint_test(contrasts, fit.beta, reference, rhs) for contrasts in hypotheses]
    columns = list(TEST_COLUMNS)
    rows: list[tuple[float, ...]] = [test[:4] for test in tests]
    if (variance := fit._residual_variance()) is not None:
        columns += ["sum_sq", "mean_sq"]
        rows = [(*test[:4], test.wald * variance, test.wald * variance / max(test.num_df, 1)) for test in tests]
    return by_term(rows, labels, columns)
