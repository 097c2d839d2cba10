"""The grid of predictor values over which marginal means are taken, as R's emmeans builds it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyport.errors import LimitError, ModelError, suggest
from pyport.formula.design import Design, numeric_vector, total_offset
from pyport.formula.evaluation import Evaluator
from pyport.formula.syntax import Call, Name, names_in
from pyport.formula.table import Table, read_column
from pyport.formula.values import Factor, Numeric, Value, as_factor, conformed
from pyport.numerics.arrays import Floats

MAX_GRID_CELLS = 50_000_000


@dataclass(frozen=True, slots=True, eq=False)
class ReferenceGrid:
    values: dict[str, Value]  # Each predictor's values. Axes come in this order.
    matrix: Floats  # (*axes, columns), aliased columns included.
    offset: Floats  # (*axes,)


def _given_values(name: str, given: Any, column: Value) -> Value:
    values = read_column(pd.Series(np.atleast_1d(np.asarray(given, dtype=object)).tolist()), name)
    if not len(values) or values.missing().any():
        raise ModelError(f"at= must give {name} one or more values, none missing.")
    if isinstance(column, Numeric):
        return Numeric(
            numeric_vector(values, f"In at=, {name}"), column.kind if column.kind != "integer" else values.kind
        )
    levels = as_factor(column).levels
    if len((chosen := conformed(values, levels)).levels) > len(levels):
        unseen = chosen.levels[len(levels)]
        raise ModelError(f"{name} has no level {unseen!r}. {suggest(unseen, levels)}")
    return Factor(chosen.codes, levels, column.kind)


def _default_values(column: Value, as_levels: bool) -> Value:
    """A factor's levels; a covariate's mean, unless it has only two values."""
    if isinstance(column, Factor):
        factor = as_factor(column).without_unused_levels()
        return Factor(np.arange(len(factor.levels)), factor.levels, column.kind)
    distinct = np.unique(column.floats[~column.missing()])
    if as_levels or len(distinct) <= 2:
        return Numeric(distinct, column.kind)
    return Numeric(np.array([np.nanmean(column.floats)]), "date" if column.kind == "date" else "double")


def reference_grid(design: Design, at: Mapping[str, Any]) -> ReferenceGrid:
    coding, table = design.coding, design.specification.table
    nodes = [*(coding.terms.variables[i] for term in coding.terms.terms for i in term), *coding.terms.offsets]
    nodes = list({node.text: node for node in nodes}.values())
    names = list(dict.fromkeys(name for node in nodes for name in names_in(node) if name in table.columns))
    for name in at:
        if name not in names:
            raise ModelError(f"at= names {name!r}, which is not a fixed predictor. {suggest(str(name), names)}")
    coerced = {
        node.operands[0].name
        for node in nodes
        if isinstance(node, Call) and node.text in coding.factors and node.function != "cut"
        if isinstance(node.operands[0], Name)
    }
    coerced |= {
        name for node in nodes if node.text in coding.factors and "factor(" in node.text for name in names_in(node)
    }
    values = {
        name: _given_values(name, at[name], column) if name in at else _default_values(column, name in coerced)
        for name, column in ((name, table.columns[name].take(design.positions)) for name in names)
    }
    shape = [len(value) for value in values.values()]
    if (rows := math.prod(shape)) * (len(coding.names) + len(names)) > MAX_GRID_CELLS:
        raise LimitError(f"The reference grid has {rows:,} rows, past the limit. Fix some factors with at=.")
    places = np.indices(shape).reshape(len(shape), rows)
    columns = {name: value.take(place) for (name, value), place in zip(values.items(), places, strict=True)}
    evaluator = Evaluator(Table(columns, pd.RangeIndex(rows)), design.memory)
    variables = {node.text: evaluator.column(node) for node in nodes}
    for text, value in variables.items():
        if value.missing().any():
            raise ModelError(f"{text} has no value at part of the reference grid. Choose other values with at=.")
    offset = total_offset(list(coding.terms.offsets), variables)
    offset = np.zeros(rows) if offset is None else offset
    if given := design.specification.row_options.get("offset"):
        offset = offset + numeric_vector(design.variables[given.text], "offset=").mean()
    return ReferenceGrid(values, coding.matrix(variables, rows).reshape(*shape, -1), offset.reshape(shape))
