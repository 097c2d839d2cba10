"""What the exports need of a report."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from pyport.parity.comparison import Row


class Findings(Protocol):
    @property
    def rows(self) -> Sequence[Row]: ...

    @property
    def seconds(self) -> Mapping[str, float]: ...


Entry = tuple[str, Findings | None, str | None]  # A name with its report, or with the reason why there is none.
