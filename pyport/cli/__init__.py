"""The `pyport` command. Heavy imports wait until a command needs them, so that `--help` is quick."""

import io
import os
import sys
import warnings
from typing import Any

import click

from pyport._version import __version__
from pyport.cli import audit, fit, r, study
from pyport.errors import PyportError
from pyport.results.console import SPELL_OUT

_BAD_INPUT, _FAULT, _INTERRUPTED = 2, 3, 130


@click.group(
    commands=[fit.fit, audit.audit, audit.validate, fit.from_r, study.study, r.r],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(__version__, message="pyport %(version)s")
def command() -> None:
    """R's multilevel and epidemiological models, native in Python, audited against R."""


def _run() -> int:
    try:
        return command.main(prog_name="pyport", standalone_mode=False, windows_expand_args=False) or 0
    except click.ClickException as error:
        error.show()
    except click.Abort:
        return _INTERRUPTED
    except PyportError as error:
        print(f"error: {error}", file=sys.stderr)
    except MemoryError:
        print("error: there is not enough memory for this model and these data.", file=sys.stderr)
    except Exception as error:  # Python's own status, 1, would read as an audit that differs.
        if os.environ.get("PYPORT_TRACEBACK"):
            raise
        print(f"error: a fault in pyport: {error!r}. Set PYPORT_TRACEBACK=1 to see where.", file=sys.stderr)
        return _FAULT
    return _BAD_INPUT


def main() -> None:
    """Exit with 0 on success, 1 for an audit that differs, and 2 for bad input or an inconclusive audit."""
    shown: set[str] = set()

    def show_warning(message: Warning | str, *_where: Any, **_stream: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            print(f"warning: {message}", file=sys.stderr)

    warnings.showwarning = show_warning
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=SPELL_OUT)  # A console may lack a label's letters.
    sys.exit(_run())
