"""Tables on standard output."""

import json
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    import pandas as pd


class Format(StrEnum):
    text = "text"
    json = "json"


FormatOption = Annotated[Format, typer.Option(help="A readable table, or a JSON list of records.")]


def print_records(table: "pd.DataFrame") -> None:
    finite = table.replace([float("inf"), -float("inf")], float("nan"))  # JSON has neither.
    print(json.dumps(finite.astype(object).where(finite.notna(), None).to_dict("records"), indent=1))
