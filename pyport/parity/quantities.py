"""What each model hands to R, and which of its numbers an audit compares.

The numbers are read through the fit's public methods, so the audit sees what the user sees.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

import numpy as np
import pandas as pd

from pyport.errors import ModelError
from pyport.formula.design import Design
from pyport.numerics.arrays import Floats
from pyport.results.fit import Fit


@dataclass(frozen=True, slots=True, eq=False)
class Quantity:
    values: Floats
    terms: list[str] | None = None  # None compares by position.

    @classmethod
    def of(cls, values: Any, terms: Any = None) -> "Quantity":
        return cls(np.atleast_1d(np.asarray(values, dtype=np.float64)), None if terms is None else list(terms))


@dataclass(frozen=True, slots=True, eq=False)
class Declaration:
    model: str  # Also the name of its script in `reference_r`.
    options: dict[str, Any]  # What defines the model, beyond the formula and the rows.
    quantities: dict[str, Quantity]
    hints: dict[str, Any] = field(default_factory=dict)  # Tell R where to check its objective, and what is disputed.
    equations: Sequence[Design] = ()  # Those beside the main formula's.
    earlier: dict[str, Quantity] | None = None  # What a recording holds if it was made before some of `quantities`.


@singledispatch
def declare(fit: object) -> Declaration:
    raise ModelError(f"An audit takes a pyport fit, not {type(fit).__name__}.")


def covariance_quantities(covariance: pd.DataFrame) -> dict[str, Quantity]:
    errors, names = np.sqrt(np.diag(covariance)), list(covariance.index)
    first, second = np.triu_indices(len(names), 1)
    correlations = (covariance.to_numpy() / errors / errors[:, None])[first, second]
    pairs = [f"{names[i]}, {names[j]}" for i, j in zip(first, second, strict=True)]
    return {"std_error": Quantity.of(errors, names), "correlation": Quantity.of(correlations, pairs)}


def common_quantities(fit: Fit, estimates: pd.Series, criteria: bool = True) -> dict[str, Quantity]:
    tests = fit.tidy().query("effect == 'fixed'")
    return {
        "nobs": Quantity.of(fit.nobs()),
        "rows": Quantity.of(fit.design.positions + 1),
        "loglik": Quantity.of(fit.loglik()),
        **({"aic": Quantity.of(fit.aic()), "bic": Quantity.of(fit.bic())} if criteria else {}),
        "estimate": Quantity.of(estimates, estimates.index),
        "p_value": Quantity.of(tests.p_value, tests.term),
        **covariance_quantities(fit.vcov()),
    }


def joined(table: pd.DataFrame) -> list[str]:
    return [", ".join(cell for cell in row if isinstance(cell, str)) for row in table.itertuples(index=False)]
