"""R's serialisation, as `saveRDS` and `save` write it, after the manual "R Internals". Nothing in a file is run.

The rdata package cannot pass compiled functions, which every saved `glm` and most workspaces hold.
"""

import bz2
import gzip
import lzma
import struct
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pyport.errors import DataError
from pyport.number_text import number_label

NA_INTEGER, NA_INTEGER64 = -(2**31), -(2**63)
_NA_PAYLOAD = 1954  # The low word that tells NA from NaN.
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZ": bz2, b"\xfd7": lzma}
_ARRAYS = {
    10: ("logical", ">i4"),
    13: ("integer", ">i4"),
    14: ("double", ">f8"),
    15: ("complex", ">c16"),
    24: ("raw", "u1"),
}
_CHAINS = {2: "pairlist", 3: "function", 5: "promise", 6: "call", 17: "dots"}
_SYMBOL, _ENVIRONMENT, _BUILTINS, _TEXT, _TEXTS, _LISTS, _BYTECODE = 1, 4, (7, 8), 9, 16, (19, 20), 21
_POINTER, _WEAK_REFERENCE, _S4, _ALTREP, _NAMED_PLACES, _NULL, _REFERENCE = 22, 23, 25, 238, (247, 248, 249), 254, 255
_SINGLETONS = (241, 242, 250, 251, 252, 253)  # Such as the global environment.
_ATTRIBUTED_CELLS, _REPEATED, _SHARED = (239, 240), 243, 244  # Only within bytecode.
_HAS_ATTRIBUTES, _HAS_TAG, _LATIN1, _UTF8 = 1 << 9, 1 << 10, 1 << 14, 1 << 15
_TWO_INTEGERS = struct.Struct(">ii")
_LONGEST_SEQUENCE = 10**9


@dataclass(slots=True, eq=False)
class RObject:
    """`value` is an array, a list, a symbol's name or an environment's dict. NULL is None."""

    kind: str
    value: Any = None
    attributes: dict[str, Any] = field(default_factory=dict)
    tags: list[str | None] = field(default_factory=list)  # Of a call or a pairlist.

    @property
    def classes(self) -> list[str]:
        return self.attributes["class"].value if "class" in self.attributes else []

    @property
    def members(self) -> dict[str, Any]:
        """What R's `$` or `@` can reach."""
        if ".xData" in self.attributes:  # A reference class keeps a typed field behind a function of its name.
            fields = self.attributes[".xData"].members
            return fields | {name[3:]: member for name, member in fields.items() if name.startswith(".->")}
        if self.kind == "S4":
            return self.attributes
        if self.kind == "environment":
            return self.value
        names = self.tags or (self.attributes["names"].value if "names" in self.attributes else [])
        return {name: member for name, member in zip(names, self.value, strict=False) if name}

    def __getitem__(self, name: str) -> Any:
        return self.members[name]

    def array(self) -> Any:
        """Return numbers as doubles in their shape, with NaN for NA."""
        if "integer64" in self.classes:
            values = np.where(self.value.view(np.int64) == NA_INTEGER64, np.nan, self.value.view(np.int64))
        elif self.kind == "double":  # R's NA is a signalling NaN, on which numpy's arithmetic warns.
            values = np.where(np.isnan(self.value), np.nan, self.value)
        else:
            values = np.where(self.value == NA_INTEGER, np.nan, self.value)
        return values.reshape(self.attributes["dim"].value, order="F") if "dim" in self.attributes else values


def _as_character(numbers: RObject, scipen: int) -> list[str | None]:
    if numbers.kind != "double":
        return [None if number == NA_INTEGER else str(number) for number in numbers.value.tolist()]
    missing = np.isnan(numbers.value) & (numbers.value.view(np.int64) & 0xFFFFFFFF == _NA_PAYLOAD)
    cells = zip(numbers.value.tolist(), missing.tolist(), strict=True)
    return [None if is_missing else number_label(number, scipen) for number, is_missing in cells]


def _expanded(name: str, state: RObject) -> RObject:
    """The ordinary vector that one of R's compact forms stands for."""
    if name in ("compact_intseq", "compact_realseq") and state.value[0] <= _LONGEST_SEQUENCE:
        values = state.value[1] + state.value[2] * np.arange(int(state.value[0]))
        return RObject("integer", values.astype(np.int32)) if name == "compact_intseq" else RObject("double", values)
    if name == "deferred_string":
        return RObject("character", _as_character(state.value[0], int(state.value[1].value[0])))
    if name.startswith("wrap_"):
        return RObject(state.value[0].kind, state.value[0].value)
    return RObject(name)


class _Reader:
    def __init__(self, content: bytes, start: int, encoding: str) -> None:
        self.content, self.position, self.encoding = content, start, encoding
        self.references: list[RObject] = []
        version = self.integer()
        self.take(8)
        if version == 3:
            self.encoding = self.take(self.integer()).decode("ascii").replace("unknown", encoding)

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self.content) - self.position:
            raise EOFError("it ends too early")
        self.position += size
        return self.content[self.position - size : self.position]

    def integer(self) -> int:
        return int.from_bytes(self.take(4), signed=True)

    def length(self) -> int:
        return (self.integer() << 32) + self.integer() % 2**32 if (short := self.integer()) == -1 else short

    def texts(self, count: int) -> list[str | None]:
        content, position, unpack = self.content, self.position, _TWO_INTEGERS.unpack_from
        texts: list[str | None] = []
        for _ in range(count):
            flags, size = unpack(content, position)
            position += 8 + (size if size > 0 else 0)
            encoding = "utf-8" if flags & _UTF8 else "cp1252" if flags & _LATIN1 else self.encoding
            texts.append(content[position - size : position].decode(encoding) if size >= 0 else None)
        self.position = position
        return texts

    def remembered(self, item: RObject) -> RObject:
        self.references.append(item)
        return item

    def attributes(self) -> dict[str, Any]:
        return listed.members if (listed := self.item()) else {}

    def item(self, flags: int | None = None) -> Any:
        flags = self.integer() if flags is None else flags
        if (code := flags & 0xFF) not in _CHAINS:
            return self.unchained(code, flags)
        chain = RObject(_CHAINS[code], [])
        while True:  # Cell by cell, so that only nesting costs depth.
            attributes = self.attributes() if flags & _HAS_ATTRIBUTES else {}
            tag = self.item() if flags & _HAS_TAG else None
            chain.attributes = chain.attributes if chain.tags else attributes
            chain.tags.append(tag.value if tag and tag.kind == "symbol" else None)
            chain.value.append(self.item())
            if (flags := self.integer()) & 0xFF not in (2, 6):
                tail = self.item(flags)
                if tail is not None and chain.kind == "pairlist":  # A dotted pair, as in a deferred string.
                    chain.value.append(tail)
                    chain.tags.append(None)
                return chain

    def unchained(self, code: int, flags: int) -> RObject | None:
        if code == _NULL:
            return None
        if code == _REFERENCE:
            return self.references[(flags >> 8 or self.integer()) - 1]
        if code in _SINGLETONS:
            return RObject("environment", {})
        if code in _NAMED_PLACES:
            self.integer()
            self.texts(self.integer())
            return self.remembered(RObject("environment", {}))
        if code == _SYMBOL:
            return self.remembered(RObject("symbol", self.texts(1)[0]))
        if code == _ENVIRONMENT:
            self.integer()
            environment = self.remembered(RObject("environment", {}))
            _, frame, table = self.item(), self.item(), self.item()
            for bindings in filter(None, [frame, *(table.value if table else ())]):
                environment.value |= bindings.members
            environment.attributes = self.attributes()
            return environment
        if code == _ALTREP:
            vector = _expanded(self.item().value[0].value, self.item())
            vector.attributes = self.attributes()
            return vector
        item = self.body(code)
        if flags & _HAS_ATTRIBUTES:
            item.attributes = self.attributes()
        return item

    def body(self, code: int) -> RObject:
        if code in _ARRAYS:
            kind, dtype = _ARRAYS[code][0], np.dtype(_ARRAYS[code][1])
            return RObject(
                kind, np.frombuffer(self.take(self.length() * dtype.itemsize), dtype).astype(dtype.newbyteorder("="))
            )
        if code == _TEXTS:
            return RObject("character", self.texts(self.length()))
        if code in _LISTS:
            return RObject("list", [self.item() for _ in range(self.length())])
        if code == _S4:
            return RObject("S4")
        other = RObject("internal", [])
        if code in (_TEXT, *_BUILTINS):
            self.take(max(self.integer(), 0))
        elif code == _BYTECODE:
            self.integer()
            self.skip_bytecode()
        elif code in (_POINTER, _WEAK_REFERENCE):
            self.remembered(other)
            other.value = [self.item(), self.item()] if code == _POINTER else []
        else:
            raise ValueError(f"it holds an object of the unknown type {code}")
        return other

    def skip_bytecode(self) -> None:
        self.item()
        for _ in range(self.integer()):
            if (code := self.integer()) == _BYTECODE:
                self.skip_bytecode()
            else:
                self.skip_constant(code)

    def skip_constant(self, code: int) -> None:
        while code in (2, 6, _SHARED, *_ATTRIBUTED_CELLS):
            if code == _SHARED:
                self.integer()
                code = self.integer()
            for _ in range(1 + (code in _ATTRIBUTED_CELLS)):
                self.item()
            self.skip_constant(self.integer())
            code = self.integer()
        _ = self.integer() if code == _REPEATED else self.item()


def read_objects(file: Path, encoding: str = "utf-8") -> dict[str, RObject]:
    """Return a workspace's objects by name, or an RDS file's one under the file's own name."""
    try:
        content = file.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror}.") from None
    try:
        if library := _DECOMPRESSORS.get(content[:2]):
            content = library.decompress(content)
        start = 5 if content[:3] == b"RDX" else 0
        if content[start : start + 2] != b"X\n":
            raise ValueError("it is not in the binary form that saveRDS and save write by default")
        found = _Reader(content, start + 2, encoding).item()
        objects = found.members if start and found else {file.stem: found}
    except (UnicodeError, LookupError) as error:
        if isinstance(error, IndexError | KeyError):
            raise DataError(f"Cannot read {file} as an R file: it is damaged.") from None
        raise DataError(
            f"Cannot decode the text in {file} ({error}). Name its encoding with encoding= or --encoding."
        ) from None
    except (
        ValueError,
        EOFError,
        OSError,
        AttributeError,
        TypeError,
        RecursionError,
        struct.error,
        zlib.error,
        lzma.LZMAError,
    ) as error:
        raise DataError(f"Cannot read {file} as an R file, and it may be damaged: {error}.") from None
    return {name: item for name, item in objects.items() if item}
