"""Reading `cluster_weights=`, and knowing when a fit cannot do without it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyport.errors import ModelError, suggest
from pyport.fit.options import read_pairs
from pyport.formula.grouping import Grouping
from pyport.formula.model_formula import ModelFormula, read_formula
from pyport.formula.specification import Specification
from pyport.formula.update import update_formula
from pyport.numerics.arrays import Floats, Ints

LEVEL_OPTION = "cluster_weights of "
_ROUNDING = 1e-3  # Means that agree this closely differ only by the digits that a file keeps.


class ClusterWeights(NamedTuple):
    options: dict[str, Any]  # A row option for each level that has a weight.
    equal_chances: tuple[str, ...]  # The levels whose weight is declared to be 1.


def _level_names(formula: ModelFormula, cluster: Any) -> list[str]:
    """Return the grouping factors. Without random terms, the level that `cluster=` gives is named "cluster"."""
    groups = list(dict.fromkeys(term.group for term in formula.random))
    return groups if groups or cluster is None else ["cluster"]


def _is_one(weight: Any, columns: Collection[str]) -> bool:
    if isinstance(weight, str):  # As a command line gives it.
        return weight == "1" and weight not in columns
    if np.isscalar(weight) and (weight != 1 or isinstance(weight, bool)):
        raise ModelError(f"cluster_weights= takes a column, or 1 if all clusters had the same chance, not {weight!r}.")
    return np.isscalar(weight)


def _by_level(given: Mapping[Any, Any], levels: list[str]) -> dict[str, Any]:
    """The inner factor of `a/b`, named `b:a`, may be called `b`."""
    weights = {}
    for name, weight in given.items():
        found = [name] if name in levels else [level for level in levels if level.partition(":")[0] == name]
        if len(found) != 1 or found[0] in weights:
            raise ModelError(
                f"cluster_weights= names {name!r}, which is not one grouping factor. {suggest(str(name), levels)}"
            )
        weights[found[0]] = weight
    return weights


def _level_weights(formula: ModelFormula, given: Any, cluster: Any, columns: Collection[str]) -> dict[str, Any]:
    levels = _level_names(formula, cluster)
    if not formula.random:
        if cluster is None or (isinstance(given, Mapping) and len(given) != 1):
            raise ModelError("Without a random term, cluster_weights= takes one weight, and needs cluster=.")
        return {"cluster": next(iter(given.values())) if isinstance(given, Mapping) else given}
    if isinstance(given, Mapping):
        return _by_level(given, levels)
    if len(levels) == 1 or _is_one(given, columns):
        return dict.fromkeys(levels, given)
    example = f"{{{levels[0]!r}: ..., {levels[1]!r}: ...}}"
    raise ModelError(f"Say which level each weight belongs to: cluster_weights={example}.")


def read_cluster_weights(formula: ModelFormula, given: Any, cluster: Any, columns: Collection[str]) -> ClusterWeights:
    weights = {} if given is None else _level_weights(formula, given, cluster, columns)
    equal = tuple(level for level, weight in weights.items() if _is_one(weight, columns))
    return ClusterWeights({LEVEL_OPTION + level: weights[level] for level in weights if level not in equal}, equal)


def from_command_line(texts: Sequence[str]) -> str | dict[str, str]:
    return texts[0] if len(texts) == 1 and "=" not in texts[0] else read_pairs(texts)


def tied_to_levels(
    options: dict[str, Any], fitted: Specification, change: str | None, changes: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a call's options for an `update`. What was said of one level's chances must not pass to another."""
    given, cluster = options.get("cluster_weights"), options.get("cluster")
    if given is None:
        return options
    formula = read_formula(update_formula(fitted.formula, change), ()) if change else fitted.formula
    levels = _level_names(formula, changes.get("cluster", cluster))
    if levels == _level_names(fitted.formula, cluster):
        return options
    weights = _level_weights(fitted.formula, given, cluster, fitted.table.columns)
    kept = {level: own for level, own in weights.items() if level in levels or not _is_one(own, fitted.table.columns)}
    return options | {"cluster_weights": kept or None}


def _means_differ(weights: Floats, clusters: Grouping, parents: Ints, rows: Ints) -> bool:
    """Compare the clusters of these `rows` that share a parent. Rows of zero weight are not in the sample."""
    counts = np.bincount(clusters.codes, weights > 0)
    means = (np.bincount(clusters.codes, weights) / np.maximum(counts, 1))[clusters.codes[rows]]
    lowest = np.full(parents.max() + 1, np.inf)
    np.minimum.at(lowest, parents[rows], means)
    return bool((means > (1 + _ROUNDING) * lowest[parents[rows]]).any())


def scaling_discards(
    depth: int, row_weights: Floats, level_weights: Floats, groupings: Sequence[Grouping], rows: Ints
) -> bool:
    """Return whether the unscaled row weights tell the clusters at `depth` apart, among those of the fitted `rows`.

    Row weights may be overall ones, so what the weights of the levels below explain does not count.
    """
    clusters = groupings[depth]
    parents = groupings[depth + 1].codes if depth + 1 < len(groupings) else np.zeros_like(clusters.codes)
    if not _means_differ(row_weights, clusters, parents, rows):
        return False
    below = level_weights[:depth].prod(axis=0)
    conditional = np.divide(row_weights, below, out=np.zeros_like(below), where=below > 0)
    return _means_differ(conditional, clusters, parents, rows)
