"""The many ways in which data say that a pair is identical or fraternal."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from pyport.errors import DataError, ModelError
from pyport.formula.labels import number_label
from pyport.formula.values import Value, as_factor
from pyport.numerics.arrays import Floats

ZYGOSITIES = ("MZ", "DZ")
_SEXES = r"(f|m|ff|mm|females?|males?|ss|samesex)?"
_PATTERNS = (
    re.compile(rf"{_SEXES}(mz|monozygotic|monozygous|identical){_SEXES}"),
    re.compile(
        rf"({_SEXES}|os)(dz|dizygotic|dizygous|fraternal)({_SEXES}|o|os|osfm|osmf|fm|mf|oppositesex)|d?os(fm|mf)?"
    ),
)


def _recognised(label: str) -> float | None:
    plain = re.sub(r"[\s_.()-]", "", label.lower())
    return next((float(number) for number, pattern in enumerate(_PATTERNS) if pattern.fullmatch(plain)), None)


def read_codes(codes: Mapping[Any, str | None] | None) -> dict[str, str | None]:
    """Key the user's mapping by R's labels, so that 1, 1.0 and "1" are one code."""
    if not isinstance(codes, Mapping | None) or any(
        value is not None and _recognised(str(value)) is None for value in (codes or {}).values()
    ):
        raise ModelError(
            f"codes= must map each code to 'MZ', 'DZ' or None, such as {{1: 'MZ', 2: 'DZ'}}, not {codes!r}."
        )

    def label(code: Any) -> str:
        return (
            code
            if isinstance(code, str)
            else str(code).upper()
            if isinstance(code, bool | np.bool_)
            else number_label(float(code))
        )

    return {label(code): value and ZYGOSITIES[int(_recognised(value) or 0)] for code, value in (codes or {}).items()}


def read_zygosity(name: str, value: Value, codes: dict[str, str | None]) -> Floats:
    """Return 0 for MZ, 1 for DZ and NaN for unknown."""
    factor, numbers = as_factor(value).without_unused_levels(), []
    for label in factor.levels:
        meaning = codes.get(label, label)
        if (number := _recognised(meaning) if meaning else np.nan) is None:
            raise DataError(
                f"The zygosity {name} holds {label!r}, which is not a label such as MZ, DZ, MZFF or DZOS. Say what "
                "each code means, with None to leave its pairs out: codes={1: 'MZ', 2: 'DZ', 9: None}."
            )
        numbers.append(number)
    return np.array([*numbers, np.nan])[factor.codes]
