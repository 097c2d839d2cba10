"""Values as the Python that a user would type."""

from typing import Any

import pandas as pd


def code(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{code(key)}: {code(item)}" for key, item in value.items()) + "}"
    if isinstance(value, pd.DataFrame):
        return f"pd.DataFrame({value.to_numpy().tolist()!r}, columns={value.columns.tolist()!r})"
    return f'"{repr(value)[1:-1]}"' if isinstance(value, str) and not {"'", '"'} & set(value) else repr(value)
