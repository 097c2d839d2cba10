"""The `pyport` command."""

import sys
import warnings
from typing import Any

from pyport.cli.app import app
from pyport.errors import PyportError


def _show_warning(message: Warning | str, *_where: Any, **_stream: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main() -> None:
    """Exit with 0 on success, 1 for an audit that differs, and 2 for bad input."""
    warnings.showwarning = _show_warning
    try:
        app(prog_name="pyport")
    except PyportError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
