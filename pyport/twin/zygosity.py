"""The many ways in which data say that a pair is identical or fraternal."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from pyport.errors import DataError, ModelError
from pyport.formula.values import Factor, Value, as_factor
from pyport.number_text import number_label

ZYGOSITIES = ("MZ", "DZ")
_SEXES = r"(f|m|ff|mm|females?|males?|ss|samesex)?"
_FRATERNAL = r"(dz|dizygotic|dizygous|fraternal)"
_PATTERNS = (
    re.compile(rf"{_SEXES}(mz|monozygotic|monozygous|identical){_SEXES}"),
    re.compile(rf"{_SEXES}{_FRATERNAL}{_SEXES}"),
)
_OPPOSITE_SEX = re.compile(
    rf"({_FRATERNAL}|d)?(os?(fm|mf)?|fm|mf|malefemale|femalemale|(opposite|opp|unlike|mixed|different)(sex)?){_FRATERNAL}?"
)


def _plain(label: str) -> str:
    return re.sub(r"[\s_.,/()-]", "", label.lower())


def _recognised(label: str) -> int | None:
    return next((number for number, pattern in enumerate(_PATTERNS) if pattern.fullmatch(_plain(label))), None)


def _refuse_opposite_sex(name: str, labels: list[str]) -> None:
    if opposite := [label for label in labels if _OPPOSITE_SEX.fullmatch(_plain(label))]:
        raise DataError(
            f"The zygosity {name} marks opposite-sex pairs, as {' and '.join(map(repr, opposite))}. Among the DZ "
            "pairs, any difference between the sexes would be taken for genes. Leave them out with "
            f"codes={dict.fromkeys(opposite)}, or count them as DZ with codes={dict.fromkeys(opposite, 'DZ')} and "
            "put sex in the formula."
        )


def _label(code: Any) -> str:
    if isinstance(code, bool | np.bool_):
        return str(code).upper()
    return code if isinstance(code, str) else number_label(float(code))


def read_codes(codes: Mapping[Any, str | None] | None) -> dict[str, str | None]:
    """Key the user's mapping by R's labels, so that 1, 1.0 and "1" are one code."""
    if not isinstance(codes, Mapping | None) or any(
        value is not None and _recognised(str(value)) is None for value in (codes or {}).values()
    ):
        raise ModelError(
            f"codes= must map each code to 'MZ', 'DZ' or None, such as {{1: 'MZ', 2: 'DZ'}}, not {codes!r}."
        )
    return {_label(code): value and ZYGOSITIES[_recognised(value) or 0] for code, value in (codes or {}).items()}


def read_zygosity(name: str, value: Value, codes: dict[str, str | None]) -> Factor:
    factor, numbers = as_factor(value).without_unused_levels(), []
    _refuse_opposite_sex(name, [label for label in factor.levels if label not in codes])
    for label in factor.levels:
        meaning = codes.get(label, label)
        number = _recognised(meaning) if meaning else -1
        if number is None:
            raise DataError(
                f"The zygosity {name} holds {label!r}, which is not a label such as MZ, DZ, MZFF or DZM. Say what "
                "each code means, with None to leave its pairs out: codes={1: 'MZ', 2: 'DZ', 9: None}."
            )
        numbers.append(number)
    return Factor(np.array([*numbers, -1])[factor.codes], ZYGOSITIES)
