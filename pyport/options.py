"""Options that arrive as text, from a command line or a plan."""

from typing import Any


def without_none(option: str, value: Any) -> Any:
    """Neither has a None, so "none" stands for it in the options that take one."""
    if option == "codes":
        return {code: None if str(meaning).lower() == "none" else meaning for code, meaning in value.items()}
    return None if option == "scale" and str(value).lower() == "none" else value
