"""A phenotype's variance components and their shares, however they were estimated."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyport.errors import ModelError, require_choice
from pyport.results.estimates import Parameter
from pyport.results.table import Table
from pyport.twin.structure import full_model, shares_of

Intervals = Callable[[list[str], float], pd.DataFrame]  # From names and a level to their limits.
_SENSES = {"h2": "h2, broad-sense heritability (A + D)", "a2": "a2, narrow-sense heritability (A)"}


@dataclass(frozen=True, slots=True, eq=False)
class Components:
    model: str
    found: dict[str, tuple[float, float]]  # The estimate and error of each component, then of each share.

    def parameters(self) -> list[Parameter]:
        return [
            Parameter("component" if name in self.model else "share", None, name, *own)
            for name, own in self.found.items()
        ]

    def table(self) -> Table:
        rows = dict.fromkeys(full_model(self.model), (0.0, np.nan, 0.0, np.nan))
        for letter, share in zip(self.model, shares_of(self.model), strict=False):
            rows[letter] = (*self.found[letter], *self.found[share])
        columns = ["variance", "std_error", "share", "share_std_error"]
        return Table(np.array(list(rows.values())), index=list(rows), columns=columns)

    def heritability(self, kind: str, level: float, intervals: Intervals) -> pd.Series:
        require_choice("kind", kind, ("broad", "narrow"))
        if "A" not in self.model:
            raise ModelError(f"The {self.model} model has no genetic component.")
        share = "a2" if kind == "narrow" and "D" in self.model else "h2"
        return pd.Series(
            [*self.found[share], *intervals([share], level).iloc[0]],
            index=["estimate", "std_error", "lower", "upper"],
            name=_SENSES[share] if "D" in self.model else share,
        )

    def heritability_lines(self) -> list[str]:
        if "D" not in self.model:
            return []
        return [f"{sense} = {self.found[share][0]:.4f}" for share, sense in _SENSES.items()]
