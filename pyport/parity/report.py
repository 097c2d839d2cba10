"""The result of an audit."""

import html
from collections import Counter
from dataclasses import dataclass

import pandas as pd

from pyport.parity.comparison import VERDICTS, Row
from pyport.results.text import align


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Report:
    """A fit beside R's answers, number by number. It prints as a readable table."""

    model: str
    formula: str
    rows: list[Row]
    versions: dict[str, str]
    messages: dict[str, list[str]]  # From pyport, default R and converged R.
    recorded: bool  # R's answers came from a recording.

    @property
    def passed(self) -> bool:
        """Whether nothing differs."""
        return all(row.verdict != "differs" for row in self.rows)

    @property
    def compared(self) -> set[str]:
        """The quantities that were checked."""
        return {row.quantity for row in self.rows if row.verdict != "not-compared"}

    def table(self) -> pd.DataFrame:
        """Return one row per quantity and term; long vectors appear by their worst element."""
        return pd.DataFrame(self.rows)

    def __bool__(self) -> bool:
        return self.passed  # So that `assert audit(fit)` can fail.

    def __repr__(self) -> str:
        counts = Counter(row.verdict for row in self.rows)
        cells = [["quantity", "term", "pyport", "default R", "converged R", "difference", "tolerance", "verdict", ""]]
        for row in self.rows:
            values = [f"{value:.9g}" for value in (row.pyport, row.r_default, row.r_converged)]
            numbers = [text.replace("nan", "-") for text in (*values, f"{row.difference:.1e}", f"{row.tolerance:.1e}")]
            cells.append([row.quantity, row.term, *numbers, row.verdict, row.note])
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        return "\n".join(
            [
                f"Audit {'PASSED' if self.passed else 'FAILED'}: {self.model}({self.formula})",
                ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict]),
                versions + (" (recorded answers)" if self.recorded else ""),
                "",
                *align(cells, left=(0, 1, 7, 8)),
                *(f"{source}: {message}" for source, messages in self.messages.items() for message in messages),
            ]
        )

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"
