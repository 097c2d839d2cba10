"""Slips in a column of text: stray cells among numbers, and labels that are nearly the same."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pyport.errors import DataWarning, warn

_NUMBER = re.compile(r"\s*[-+]?(?:\d[\d.,]*|[.,]\d+)(?:[eE][-+]?\d+)?\s*")
_MAY_HOLD_NUMBER = re.compile(r"\x00[-+.,\s\d]")
_NO_VALUE = re.compile(r"\W*|\.[a-z]|#.*|n[./]?[ad]\.?|nan|null|missing", re.IGNORECASE)
_INVISIBLE = re.compile(r"[\xad\u200b-\u200f\u2060\ufeff]")
_MANY_NUMBERS, _FEW_ROWS, _FEW_SHARE = 5, 2, 0.02


def is_number(label: str) -> bool:
    return _NUMBER.fullmatch(label) is not None


def marks_missing(label: str) -> bool:
    """Whether a cell is empty, or holds one of the signs that people write for no value."""
    return _NO_VALUE.fullmatch(label) is not None


def stray_cell(labels: Sequence[str], codes: NDArray[np.int64]) -> tuple[int, bool] | None:
    """If a column is mostly numbers, return the position of its first other cell, and whether that must be a slip.

    It need not be in a column such as "0", "1", "2+". `codes` index `labels`, with -1 for missing.
    """
    if not _MAY_HOLD_NUMBER.search("\0" + "\0".join(labels)):
        return None
    numeric = np.array(list(map(is_number, labels)), dtype=bool)
    if not numeric.any():
        return None
    counts = np.bincount(codes + 1, minlength=len(labels) + 1)[1:]
    stray = ~numeric & (counts > 0)
    markers = all(marks_missing(labels[i].strip()) for i in np.flatnonzero(stray).tolist())
    measured = numeric.sum() >= max(_MANY_NUMBERS, 2 * stray.sum())
    suspect = markers or numeric.sum() >= _MANY_NUMBERS or counts[stray].sum() < counts[numeric].sum()
    if not stray.any() or not suspect:
        return None
    rare = counts[stray].sum() <= max(_FEW_ROWS, _FEW_SHARE * len(codes))
    return int(np.append(stray, False)[codes].argmax()), bool(markers or measured or rare)


def are_measurements(labels: Sequence[str]) -> bool:
    """Whether text is nothing but many numbers, with decimals, a currency or a per cent sign."""
    numbers = len(labels) > _MANY_NUMBERS and all(_NUMBER.fullmatch(label.strip(" $€£¥%")) for label in labels)
    return numbers and not all(map(str.isdigit, labels))


def warn_of_lookalikes(name: str, labels: Sequence[str]) -> None:
    """Point out distinct labels that differ only by case, spaces or the way that Unicode spells a letter."""
    text = "\0".join(labels)
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKD", text))
    plain = "".join(text.split()).casefold().split("\0")
    seen: dict[str, str] = {}
    for key, label in zip(plain, labels, strict=False) if len(set(plain)) < len(labels) else ():
        if (first := seen.setdefault(key, label)) != label:
            first, second = sorted([first, label])
            if "".join(first.split()).lower() == "".join(second.split()).lower():
                pair = f"{first!r} and {second!r}, which differ only by case or spaces"
            else:
                pair = f"{first!a} and {second!a}, which differ only in their Unicode form"
            warn(f"Column {name!r} has the labels {pair}. They count as different levels, as in R.", DataWarning)
            return
