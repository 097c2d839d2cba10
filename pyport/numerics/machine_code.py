"""Compiled kernels on disk. One that is stale, damaged or cannot be saved is compiled again.

numba's own files are keyed on a kernel's source file alone, though its machine code holds subroutines from others.
"""

import hashlib
import inspect
import pickle
import sys
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

_DIGEST_BYTES = 32


def _digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"\0".join(parts)).digest()


@cache
def _shared_sources() -> bytes:
    """All of `numerics`, which any kernel may draw on."""
    return _digest(*(file.read_bytes() for file in sorted(Path(__file__).parent.rglob("*.py"))))


class MachineCodeFiles:
    """A file for each signature of one kernel, which starts with a digest of its content and of the sources."""

    def __init__(
        self, folder: Path, function: Callable[..., Any], compiler: object, checked: bool, dumps: Callable[[Any], bytes]
    ) -> None:
        """Code with `checked` bounds has files of its own."""
        source = Path(inspect.getfile(function))
        self.folder = folder
        self.dumps = dumps
        variant = "checked" if checked else "fast"
        self.name = f"{source.stem}.{function.__name__}.{sys.implementation.cache_tag}.{variant}"
        self.sources = _digest(repr(compiler).encode(), _shared_sources(), source.read_bytes())

    def _path(self, key: Any) -> Path:
        """The name leaves out the sources, so that an upgrade replaces the old files."""
        signature, processor, (_, closure) = key
        return self.folder / f"{self.name}.{_digest(repr((signature, processor, closure)).encode()).hex()[:16]}.nbc"

    def load(self, key: Any) -> Any:
        try:
            stored = self._path(key).read_bytes()
        except OSError:
            return None
        digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if digest != _digest(self.sources, content):
            return None
        stored_key, code = pickle.loads(content)
        return code if stored_key == key else None

    def save(self, key: Any, code: Any) -> None:
        content = self.dumps((key, code))
        path = self._path(key)
        draft = path.with_suffix(f".{uuid.uuid4().hex[:16]}")
        try:
            draft.write_bytes(_digest(self.sources, content) + content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
