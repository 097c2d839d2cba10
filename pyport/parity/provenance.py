"""What a report says of the call, the data and the software. It holds counts and levels, never a row."""

import platform
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import pandas as pd
import scipy

from pyport._version import __version__
from pyport.formula.design import Design
from pyport.formula.values import Factor

_NOT_OPTIONS = ("formula", "row_options", "zero_weights", "linear")


def own_versions() -> dict[str, str]:
    libraries = {library.__name__: library.__version__ for library in (np, scipy, pd, numba)}
    return {"pyport": __version__, "Python": platform.python_version()} | libraries


def chosen_options(call: dict[str, Any]) -> dict[str, str]:
    """Return the options that R was given, as text. Contrasts stand with their factors instead."""
    options = {name: value for name, value in call.items() if name not in _NOT_OPTIONS and "contrasts" not in name}
    return {
        name: "; ".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in (options | call["row_options"]).items()
        if value not in (None, [], {})
    }


def summarise_data(design: Design, equations: Sequence[Design], digest: str) -> dict[str, Any]:
    table = design.specification.table
    dropped = {"missing values": len(design.missing_rows), "zero weight": len(design.zero_weight_rows)}
    dropped["outside the subset"] = len(table) - len(design) - sum(dropped.values())
    codings = [own.coding for own in (design, *equations)] + [term.coding for term in design.random]
    factors = {}
    for coding in codings:
        for name, factor in coding.factors.items():
            entry = {"name": name, "levels": list(factor.levels), "contrasts": factor.contrast.name}
            if factor.contrast.name is None:
                entry["contrasts"] = str(factor.contrast.matrix.tolist())
            factors[name, entry["contrasts"]] = entry
    return {
        "sha256": digest,
        "rows": len(table),
        "used": len(design),
        "dropped": {reason: count for reason, count in dropped.items() if count},
        "columns": [
            {"name": name, "kind": value.kind, "missing": int(value.missing().sum())}
            for name, value in table.columns.items()
        ],
        "factors": list(factors.values()),
        "groups": {name: int(grouping.count) for name, grouping in design.groupings.items()},
    }


def public_labels(design: Design, summary: dict[str, Any]) -> list[str]:
    """Return the labels that define the model: the levels of its fixed factors, and of a categorical response."""
    labels = [level for factor in summary["factors"] for level in factor["levels"]]
    return [*labels, *design.response.levels] if isinstance(design.response, Factor) else labels
