"""Tables with one test per term."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd

from pyport.errors import DataWarning, ModelError, warn
from pyport.numerics.arrays import Floats
from pyport.results.hypotheses import Reference, joint_test
from pyport.results.term_tests import baseline_dependent, covariance_hypotheses

if TYPE_CHECKING:
    from pyport.results.fit import Fit

_TYPES = {1: 1, 2: 2, 3: 3, "1": 1, "2": 2, "3": 3, "I": 1, "II": 2, "III": 3}


def read_type(type: int | str) -> int:
    if not isinstance(type, int | str) or type not in _TYPES:
        raise ModelError(f"type must be 1, 2 or 3, not {type!r}.")
    return _TYPES[type]


def wald_hypotheses(fit: "Fit", type: int) -> list[Floats]:
    if type == 3 and (factors := baseline_dependent(fit.design.coding)):
        warn(
            f"As in car::Anova, type 3 tests of terms that interact with {', '.join(factors)} hold at the baseline "
            f"level only. For average effects use type=2, or fit with contrasts={{{factors[0]!r}: 'contr.sum'}}.",
            DataWarning,
        )
    return covariance_hypotheses(fit.design.coding, fit.kept, fit.beta_covariance, type)


def joint_table(
    fit: "Fit", labels: Iterable[str], hypotheses: Iterable[Floats], reference: Reference, rhs: Floats | float = 0.0
) -> pd.DataFrame:
    """Linear models also get the sums of squares that their F statistics imply."""
    tests = [joint_test(contrasts, fit.beta, reference, rhs) for contrasts in hypotheses]
    columns = ["statistic", "num_df", "den_df", "p_value"]
    rows: list[tuple[float, ...]] = [test[:4] for test in tests]
    if (variance := fit._residual_variance()) is not None:
        columns += ["sum_sq", "mean_sq"]
        rows = [(*test[:4], test.wald * variance, test.wald * variance / max(test.num_df, 1)) for test in tests]
    return pd.DataFrame(rows, index=pd.Index(list(labels), name="term", dtype=object), columns=columns)
