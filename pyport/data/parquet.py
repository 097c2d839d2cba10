"""Parquet files, whoever wrote them."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pyport.data.identifiers import LONG, exact_integers


def _enum_levels(field: Any) -> list[str] | None:
    """The levels of a polars Enum, which its field lists as each one's length in bytes, a semicolon and its text."""
    listed = next((text for key, text in (field.metadata or {}).items() if key.startswith(b"_PL_ENUM_VALUES")), None)
    if listed is None:
        return None
    levels, position = [], 0
    while position < len(listed):
        start = listed.index(b";", position) + 1
        position = start + int(listed[position : start - 1])
        levels.append(listed[start:position].decode())
    return levels


def _is_long_whole(field: Any, stored: Any) -> bool:
    if pa.types.is_decimal(field.type):
        return field.type.scale == 0
    if field.type == pa.uint64() or (field.type == pa.int64() and stored.null_count):
        return bool((stored.to_pandas().abs() >= LONG).any())
    return False


def read_parquet(file: Path) -> pd.DataFrame:
    """Keep an order of levels only if it was declared. Other dictionaries list their values as they came."""
    with file.open("rb") as stream:
        table = pq.ParquetFile(stream).read()
    frame = table.to_pandas()
    frame = frame.reset_index(drop=not any(frame.index.names))
    described = (table.schema.pandas_metadata or {}).get("columns", [])
    categorical = {own["field_name"]: own["metadata"] for own in described if own["pandas_type"] == "categorical"}
    from_r = b"r" in (table.schema.metadata or {})
    positions = {str(name): i for i, name in enumerate(frame.columns)}
    for field, stored in zip(table.schema, table.columns, strict=True):
        if (i := positions.get(field.name)) is None:
            continue
        if _is_long_whole(field, stored):
            frame.isetitem(i, exact_integers(field.name, stored.to_pylist()))
        if (levels := _enum_levels(field)) is not None:
            frame.isetitem(i, pd.Categorical(frame.iloc[:, i].astype(object), levels))
        elif pa.types.is_dictionary(field.type):
            if not (field.name in categorical or field.type.ordered or from_r):
                frame.isetitem(i, stored.cast(field.type.value_type).to_pandas())
        elif field.name in categorical:  # Parquet keeps a dictionary only for text.
            frame.isetitem(i, pd.Categorical(frame.iloc[:, i], ordered=categorical[field.name]["ordered"]))
    return frame
