"""The results that every audit of a fit includes."""

from typing import Any

from pyport.fit.fit import Fit


def follow_ups(fit: Fit) -> list[Any]:
    return []
