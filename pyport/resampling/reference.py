"""What every growth reference offers: centiles, z-scores, their bootstrap errors and a chart."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyport.errors import DataError, DataWarning, ModelError, warn
from pyport.formula.design import numeric_vector
from pyport.formula.evaluation import Evaluator
from pyport.formula.syntax import Node, names_in
from pyport.formula.table import Source
from pyport.formula.times import TIMES
from pyport.formula.values import as_factor, conformed
from pyport.numerics.arrays import Floats
from pyport.resampling.fit import RefittingFit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CENTILES = (3, 50, 97)
CHART_CENTILES = (3, 10, 25, 50, 75, 90, 97)
_MOST_LEVELS = 20
Covariates = Mapping[str, Any] | None


def read_numbers(option: str, given: Any) -> Floats:
    try:
        values = np.array(given, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise ModelError(f"{option} must be one or more finite numbers, not {given!r}.")
    return values


def read_centiles(cent: Any) -> Floats:
    """Return probabilities."""
    if not ((values := read_numbers("cent", cent)) > 0).all() or (values >= 100).any():
        raise ModelError(f"cent must be percentages between 0 and 100, such as [3, 50, 97], not {cent!r}.")
    return values / 100


def _flat_centiles(ages: Floats, cent: Sequence[float], at: Covariates, fit: "ReferenceFit") -> Floats:
    return fit._quantiles(fit._at_ages(ages, at), read_centiles(cent)).ravel()


@dataclass(frozen=True, eq=False, repr=False)
class ReferenceFit(RefittingFit):
    @abstractmethod
    def _age_nodes(self) -> list[list[Node]]:
        """The predictors, in tiers of those likeliest to be age."""

    @abstractmethod
    def _quantiles(self, rows: pd.DataFrame, probabilities: Floats) -> Floats:
        """(rows, probabilities), on the measurements' scale."""

    @abstractmethod
    def _medians(self) -> Floats:
        """Of the fitted rows."""

    @abstractmethod
    def zscores(self, data: Any = None) -> pd.Series:
        """Return the z-score of each fitted row, or of each row of `data`."""

    def _numeric_columns(self, nodes: list[Node]) -> list[str]:
        columns = self.design.specification.table.columns
        names = dict.fromkeys(name for node in nodes for name in names_in(node))
        return [name for name in names if name in columns and columns[name].kind in ("double", "integer", *TIMES)]

    @property
    def age(self) -> str:
        """The column that `centiles` varies."""
        for names in map(self._numeric_columns, self._age_nodes()):
            if names:
                return names[0]
        return "age"

    def _ages(self) -> Floats:
        columns = self.design.specification.table.columns
        return (
            numeric_vector(columns[self.age].take(self.design.positions), self.age)
            if self.age in columns
            else np.zeros(len(self.design))
        )

    def _at_ages(self, ages: Floats, at: Covariates) -> pd.DataFrame:
        columns = self.design.specification.table.columns
        needed = {name for nodes in self._age_nodes() for node in nodes for name in names_in(node) if name in columns}
        if lacking := needed - {self.age, *(at or ())}:
            raise ModelError(
                f"The centiles also depend on {', '.join(sorted(lacking))}. Pass at={{{min(lacking)!r}: ...}} to "
                "centiles() or chart()."
            )
        if foreign := set(at or ()) - (needed - {self.age}):
            raise ModelError(f"at= names {foreign.pop()!r}, which is not a covariate besides {self.age}.")
        return pd.DataFrame({self.age: ages, **(at or {})})

    def _warn_of_extrapolation(self, ages: Floats) -> None:
        if (
            self.age in self.design.specification.table.columns
            and (outside := (ages < (seen := self._ages()).min()) | (ages > seen.max())).any()
        ):
            warn(
                f"{self.age} is outside the fitted range, {seen.min():g} to {seen.max():g}, in {outside.sum()} rows "
                f"(first: {ages[outside][0]:g}).",
                DataWarning,
            )

    def _new_measurements(self, data: Any) -> Floats:
        """Read the response from new data, and warn if their ages are out of range."""
        response, source = self.design.specification.formula.response, Source(data)
        table = source.read([*names_in(response), *[self.age] * (self.age in source.names)], {})
        if self.age in table.columns:
            self._warn_of_extrapolation(numeric_vector(table.columns[self.age], self.age))
        return numeric_vector(Evaluator(table, self.design.memory).column(response), f"The measurement {response.text}")

    def _require_positive(self, values: Floats, index: pd.Index) -> None:
        require_positive(self.design.specification.formula.response.text, values, index)

    def centiles(self, ages: Any, cent: Sequence[float] = CENTILES, *, at: Covariates = None) -> pd.DataFrame:
        """Return a row per age and a column per centile, on the measurements' scale. `at` fixes other covariates."""
        self._warn_of_extrapolation(ages := read_numbers("ages", ages))
        values = _flat_centiles(ages, cent, at, self).reshape(len(ages), -1)
        return pd.DataFrame(values, index=pd.Index(ages, name=self.age), columns=np.atleast_1d(cent).tolist())

    def centile_errors(
        self,
        ages: Any,
        cent: Sequence[float] = CENTILES,
        *,
        at: Covariates = None,
        n: int = 500,
        level: float = 0.95,
        **options: Any,
    ) -> pd.DataFrame:
        """Return bootstrap errors and percentile intervals of the centiles, with the options of `pyport.bootstrap`."""
        from pyport.resampling.bootstrap import bootstrap

        table = self.centiles(ages, cent, at=at)
        found = bootstrap(
            self, partial(_flat_centiles, table.index.to_numpy(), cent, at), n=n, kind="cluster", **options
        )
        labels = pd.MultiIndex.from_product([table.index, table.columns], names=[self.age, "centile"])
        return found.tidy(level).drop(columns="term").set_axis(labels).reset_index()

    def chart(self, cent: Sequence[float] = CHART_CENTILES, *, at: Covariates = None, track: Any = None) -> "Figure":
        """Draw labelled centile curves over the data. `track` is a frame of one child's ages and measurements."""
        from pyport.plots.charts import growth_chart

        ages, shown, columns = (
            self._ages(),
            np.ones(len(self.design), dtype=bool),
            self.design.specification.table.columns,
        )
        curves = self.centiles(np.linspace(ages.min(), ages.max(), 400), cent, at=at)
        for name, value in Source(self._at_ages(ages[:1], at)).read(at or (), {}).columns.items():
            own = as_factor(columns[name].take(self.design.positions)).without_unused_levels()
            if len(own.levels) <= _MOST_LEVELS:  # Show the rows that the curves are for.
                shown &= own.codes == conformed(value, own.levels).codes[0]
        child = (
            None
            if track is None
            else (self._new_measurements(track), Source(track).read([self.age], {}).columns[self.age])
        )
        points = ages[shown], self.design.numeric_response()[shown]
        title = ", ".join(f"{name} = {value}" for name, value in (at or {}).items())
        return growth_chart(
            curves,
            points,
            child and (numeric_vector(child[1], self.age), child[0]),
            self.design.specification.formula.response.text,
            title,
        )

    def _plots(self) -> dict[str, Callable[[], "Figure"]]:
        return {"chart": self.chart} | super()._plots()


def require_positive(name: str, values: Floats, index: pd.Index) -> None:
    if (bad := values <= 0).any():
        raise DataError(
            f"A Box-Cox model needs positive measurements, but {name} is {values[bad.argmax()]:g} in row "
            f"{index[bad.argmax()]}. Add a constant, as in I({name} + 1)."
        )
