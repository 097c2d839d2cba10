"""What methods return."""

import html
from collections.abc import Sequence
from typing import Any, ClassVar

import pandas as pd

from pyport.results.console import Printable

_IN_FULL = ("display.max_colwidth", None, "display.max_columns", None, "display.expand_frame_repr", False)


class Table(Printable, pd.DataFrame):  # type: ignore[misc]
    """A pandas frame that prints under a heading, as R's tables do. Anything derived from it is a plain frame.

    Attributes:
        heading: Lines that say what was tested or estimated, and how.
    """

    _metadata: ClassVar[list[str]] = ["heading"]
    heading: tuple[str, ...] = ()

    def __init__(self, *arguments: Any, heading: Sequence[str] = (), **options: Any) -> None:
        super().__init__(*arguments, **options)
        if heading:
            self.heading = tuple(heading)

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return pd.DataFrame

    def __repr__(self) -> str:
        with pd.option_context(*_IN_FULL):
            return "\n".join([*self.heading, super().__repr__()])

    def _repr_html_(self) -> str | None:
        with pd.option_context(*_IN_FULL):
            body = super()._repr_html_()
        if body is None or not self.heading:
            return body
        return "<pre>" + html.escape("\n".join(self.heading)) + "</pre>" + body
