"""Text for a console whose encoding lacks some of its letters, as Windows' often does."""

import codecs
import sys
import unicodedata

SPELL_OUT = "pyport-spell-out"  # For an `errors=` argument.
_PLAIN = {"‘": "'", "’": "'", "“": '"', "”": '"', "−": "-", "×": "x", "²": "^2", "±": "+/-", "≤": "<=", "≥": ">="}
_GREEK = "GREEK SMALL LETTER "


def _spelled(letter: str) -> str:
    name = unicodedata.name(letter, "")
    if name.startswith(_GREEK) and name.count(" ") == _GREEK.count(" "):
        return name.removeprefix(_GREEK).lower().replace("lamda", "lambda")
    return _PLAIN.get(letter) or letter.encode("ascii", "backslashreplace").decode()


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(map(_spelled, error.object[error.start : error.end])), error.end


codecs.register_error(SPELL_OUT, _spell_out)


class Printable:
    """`print` spells out what standard output cannot encode. `repr` keeps every letter."""

    __slots__ = ()

    def __str__(self) -> str:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        return repr(self).encode(encoding, SPELL_OUT).decode(encoding)
