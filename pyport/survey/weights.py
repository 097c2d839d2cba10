"""Scale design weights within clusters, by the methods that Carle (2009) calls A and B."""

from typing import Any

import numpy as np
import pandas as pd

from pyport.errors import DataError, require_choice
from pyport.formula.design import numeric_vector
from pyport.formula.evaluation import Evaluator
from pyport.formula.grouping import Grouping
from pyport.formula.specification import read_row_options
from pyport.formula.syntax import Node, names_in
from pyport.formula.table import Source
from pyport.hints import with_hints
from pyport.numerics.arrays import Floats, Ints

SCALINGS = ("A", "B")


def read_weight(evaluator: Evaluator, node: Node, index: pd.Index) -> Floats:
    """Return a weight for every row of the data, NaN where it is missing."""
    weights = numeric_vector(evaluator.column(node), f"The weight {node.text}")
    if (bad := (weights < 0) | np.isinf(weights)).any():
        raise DataError(
            f"The weight {node.text} must be finite and not negative, but is {weights[bad.argmax()]:g} in row "
            f"{index[bad.argmax()]}. Correct it, or mark it as missing."
        )
    return weights


def scaled(weights: Floats, clusters: Ints, method: str) -> Floats:
    """A row of zero weight is not in the sample, so it does not count towards its cluster's size."""
    totals = np.bincount(clusters, weights)
    shares = weights / np.where(totals > 0, totals, 1.0)[clusters]
    if method == "A":
        return shares * np.bincount(clusters, weights > 0)[clusters]
    return shares / np.where(totals > 0, np.bincount(clusters, shares * shares), 1.0)[clusters]


@with_hints
def scale_weights(data: Any, weights: Any, cluster: Any, method: str = "A") -> pd.Series:
    """Return row weights that sum, in each cluster, to its size ("A") or its effective size ("B").

    Scale the whole sample, before removing incomplete rows or choosing a subgroup. The result no longer says how
    likely each cluster was to be drawn, so give that to `svymix` as `cluster_weights`.

    Args:
        data: A frame, which is never modified.
        weights: The rows' design weights: a column, R expression or array.
        cluster: The rows' clusters, given likewise.
        method: `"A"` or `"B"`.

    Returns:
        A weight for each row; NaN where it has no weight or no cluster.

    Example:
        >>> scaled = pp.scale_weights(sleep, "1 + Days", "Subject", "B")
    """
    require_choice("method", method, SCALINGS)
    if weights is None or cluster is None:
        raise DataError("scale_weights needs both weights and cluster.")
    source = Source(data)
    nodes, vectors = read_row_options(source, {"weights": weights, "cluster": cluster})
    table = source.read((name for node in nodes.values() for name in names_in(node)), vectors)
    evaluator = Evaluator(table)
    given = read_weight(evaluator, nodes["weights"], table.index)
    labels = evaluator.column(nodes["cluster"])
    rows = np.flatnonzero(~np.isnan(given) & ~labels.missing())
    result = np.full(len(table), np.nan)
    if len(rows):
        result[rows] = scaled(given[rows], Grouping.of("cluster", [labels.take(rows)]).codes, method)
    return pd.Series(result, index=table.index, name=f"weight_{method}")
