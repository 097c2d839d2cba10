"""Worker processes that end with their parent, however it ends."""

import multiprocessing
import os
import threading
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from typing import Any


@cache
def _lifeline() -> tuple[Any, Any]:
    """A pipe to which nothing is written. The system closes it when this process ends, even if that is killed."""
    return multiprocessing.Pipe(duplex=False)


def _end_with_parent(lifeline: Connection) -> None:
    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def tied_to_parent() -> dict[str, Any]:
    """Return the options for `joblib.Parallel`. They are the same each time, so that it reuses its workers."""
    return {"initializer": _end_with_parent, "initargs": (_lifeline()[0],)}
