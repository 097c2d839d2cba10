"""A child process that holds R, so that a crash or a hang there cannot take the user's Python with it."""

import atexit
import base64
import contextlib
import json
import os
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np

from pyport.errors import RError
from pyport.parity.installation import SCRIPTS, Installation, find_installation

DEFAULT_TIMEOUT = 1800.0


def _encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    doubles = np.asarray(value, dtype=np.float64).tobytes(order="F")
    return {"$doubles": base64.b64encode(doubles).decode("ascii"), "dim": list(value.shape)}


class _Child:
    def __init__(self, installation: Installation) -> None:
        self.installation, self.parent = installation, os.getpid()
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        self.process = subprocess.Popen(
            installation.command(),
            env=installation.environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
        )

    def exchange(self, request: bytes, timeout: float) -> bytes:
        """Send one line and return the reply, which is empty if R ended instead."""
        replies: list[bytes] = []

        def converse() -> None:
            assert self.process.stdin and self.process.stdout
            try:
                self.process.stdin.write(request)
                self.process.stdin.flush()
                replies.append(self.process.stdout.readline())
            except (OSError, ValueError):  # The pipe closed.
                replies.append(b"")

        thread = threading.Thread(target=converse, daemon=True)
        thread.start()
        thread.join(timeout)
        if not replies:
            raise RError(f"R did not finish within {timeout:g} seconds and was stopped. Allow more with timeout=.")
        if not replies[0].endswith(b"\n"):
            self.log.seek(0)
            output = self.log.read().decode(errors="replace").strip()[-1500:]
            raise RError(f"R, run by {self.installation.python}, ended unexpectedly. Its last output:\n{output}")
        return replies[0]

    def stop(self) -> None:
        if self.parent == os.getpid():
            self.process.kill()
            self.process.wait()
            for stream in (self.process.stdout, self.log, self.process.stdin):
                with contextlib.suppress(OSError):  # Closing flushes, which a dead reader refuses.
                    assert stream
                    stream.close()


class _Session:
    """Keeps one child between calls, because starting R takes longer than most audits."""

    def __init__(self) -> None:
        self.child: _Child | None = None
        self.lock = threading.Lock()
        atexit.register(self.close)

    def close(self) -> None:
        if self.child:
            self.child.stop()
        self.child = None

    def exchange(self, request: bytes, timeout: float) -> bytes:
        installation = find_installation()
        with self.lock:
            child = self.child
            if not child or (child.installation, child.parent, child.process.poll()) != (
                installation,
                os.getpid(),
                None,
            ):
                self.close()
                child = self.child = _Child(installation)
            try:
                return child.exchange(request, timeout)
            except BaseException:  # Ctrl-C too: a late reply would answer the next question.
                self.close()
                raise


_SESSION = _Session()


def call_r(script: str | Path, function: str, *, timeout: float = DEFAULT_TIMEOUT, **arguments: Any) -> Any:
    """Call a function of an R script, by default one in `reference_r`. Arguments travel as data, never as code."""
    request = {"script": str(SCRIPTS / script), "function": function, "arguments": arguments}
    reply = json.loads(_SESSION.exchange(json.dumps(request, default=_encode).encode() + b"\n", timeout))
    if "error" in reply:
        raise RError(reply["error"][0])
    return reply["value"]


def r_versions() -> dict[str, str]:
    """Start R and return its version with those of the packages that audits use."""
    return {name: version for name, (version,) in call_r("common.R", "audit_versions", timeout=120).items()}
