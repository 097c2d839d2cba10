"""Values on their way to R and back, in R's serialisation (version 2). Only vectors and lists can be written."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyport.errors import RError

_SYMBOL, _PAIR, _CHARACTERS, _LOGICAL, _INTEGER, _DOUBLE, _TEXT, _LIST, _NULL = 1, 2, 9, 10, 13, 14, 16, 19, 254
_HAS_ATTRIBUTES, _HAS_TAG, _LATIN1, _UTF8 = 1 << 9, 1 << 10, 1 << 14, 1 << 15
_HEADER = b"X\n" + struct.pack(">3i", 2, 0x040000, 0x020300)  # The format, and the R that wrote and can read it.
_ONE, _TWO = struct.Struct(">i"), struct.Struct(">2i")


def _characters(text: str) -> bytes:
    try:
        raw = text.encode()
    except UnicodeEncodeError:
        raise RError(f"R cannot take the text {text!r}, which is not valid Unicode.") from None
    if b"\0" in raw:
        raise RError(f"R cannot take the text {text!r}, which holds a NUL character.")
    return _TWO.pack(_CHARACTERS | _UTF8, len(raw)) + raw


def _attribute(name: str, value: bytes) -> bytes:
    return _TWO.pack(_PAIR | _HAS_TAG, _SYMBOL) + _characters(name) + value + _ONE.pack(_NULL)


def _numbers(kind: int, values: Any) -> bytes:
    array = np.asarray(values, dtype=">f8" if kind & 0xFF == _DOUBLE else ">i4")
    return _TWO.pack(kind, array.size) + array.tobytes(order="F")


def _sequence(items: list[Any]) -> Iterator[bytes]:
    kinds = set(map(type, items))
    if kinds and all(issubclass(kind, bool | np.bool_) for kind in kinds):
        yield _numbers(_LOGICAL, items)
    elif kinds and all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
        yield _numbers(_DOUBLE, items)
    elif kinds and all(issubclass(kind, str) for kind in kinds):
        yield _TWO.pack(_TEXT, len(items))
        yield from map(_characters, items)
    else:
        yield _TWO.pack(_LIST, len(items))
        for item in items:
            yield from _pieces(item)


def _pieces(value: Any) -> Iterator[bytes]:
    if value is None:
        yield _ONE.pack(_NULL)
    elif isinstance(value, dict):
        yield _TWO.pack(_LIST | _HAS_ATTRIBUTES, len(value))
        for item in value.values():
            yield from _pieces(item)
        yield _attribute("names", _TWO.pack(_TEXT, len(value)) + b"".join(_characters(str(key)) for key in value))
    elif isinstance(value, list | tuple):
        yield from _sequence(list(value))
    elif isinstance(value, str | int | float | np.number | np.bool_):
        yield from _sequence([value])
    elif len(value.shape) > 1:
        yield _numbers(_DOUBLE | _HAS_ATTRIBUTES, value)
        yield _attribute("dim", _numbers(_INTEGER, value.shape))
    else:
        yield _numbers(_DOUBLE, value)


def encode(value: Any) -> bytes:
    """Dicts become named lists, arrays doubles, and a list a vector if its items are of one kind."""
    return b"".join([_HEADER, *_pieces(value)])


class _Reader:
    def __init__(self, raw: bytes) -> None:
        self.raw, self.position = raw, len(_HEADER)

    def integer(self) -> int:
        self.position += 4
        return _ONE.unpack_from(self.raw, self.position - 4)[0]

    def characters(self) -> str | None:
        flags, size = _TWO.unpack_from(self.raw, self.position)
        start = self.position + 8
        self.position = start + max(size, 0)
        if size < 0:
            return None
        return self.raw[start : self.position].decode("latin-1" if flags & _LATIN1 else "utf-8", "replace")

    def doubles(self, count: int) -> list[float | None]:
        numbers = np.frombuffer(self.raw, ">f8", count, self.position)
        self.position += 8 * count
        values = numbers.tolist()
        for missing in np.flatnonzero(np.isnan(numbers)).tolist():
            values[missing] = None
        return values

    def names(self) -> list[str]:
        """Read a list's one attribute."""
        self.integer()
        if self.integer() == _SYMBOL:  # After its first use, the tag is only a reference.
            self.characters()
        names = self.value()
        self.integer()
        return names

    def value(self) -> Any:
        flags = self.integer()
        kind = flags & 0xFF
        if kind == _NULL:
            return None
        count = self.integer()
        if kind == _DOUBLE:
            return self.doubles(count)
        if kind == _TEXT:
            return [self.characters() for _ in range(count)]
        items = [self.value() for _ in range(count)]
        return dict(zip(self.names(), items, strict=True)) if flags & _HAS_ATTRIBUTES else items


def decode(raw: bytes) -> Any:
    """Read what `plain_value` in transport.R gives. Named lists become dicts, and vectors lists with None for NA."""
    return _Reader(raw).value()
