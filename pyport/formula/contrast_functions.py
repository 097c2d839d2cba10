"""R's `C`, which sets a factor's contrasts in a formula, and the `contr.` functions that give it a matrix."""

from dataclasses import replace
from functools import partial

import pandas as pd

from pyport.errors import FormulaError, suggest
from pyport.formula.arguments import one_text, r_function, single_column, whole_number
from pyport.formula.coding import MAX_COLUMNS
from pyport.formula.contrasts import NAMED_CONTRASTS, Wanted, make_contrast
from pyport.formula.values import Factor, Numeric, Value, as_factor


def _position(value: Value | None, name: str) -> int | None:
    return None if value is None else whole_number(value, name, 1, 1, MAX_COLUMNS)


@r_function("C")
def _with_contrasts(
    object: Value, contr: Value | None = None, how_many: Value | None = None, *, base: Value | None = None
) -> Value:
    given: str | pd.DataFrame | None = None
    if isinstance(contr, Numeric):
        given = pd.DataFrame(contr.floats, columns=list(contr.columns) or None)
    elif contr is not None:
        given = one_text(contr, "contr")
    if isinstance(given, str) and given not in NAMED_CONTRASTS:
        raise FormulaError(f"there are no contrasts {given!r}. {suggest(given, NAMED_CONTRASTS)}")
    wanted = Wanted(given, _position(how_many, "how.many"), _position(base, "base"), completed=how_many is None)
    return replace(as_factor(single_column(object)), contrasts=wanted)


def _matrix(name: str, n: Value, base: Value | None = None) -> Value:
    if isinstance(n, Factor) or len(n) > 1:
        levels = list(map(str, as_factor(n).labels()))
    else:
        levels = [str(i + 1) for i in range(whole_number(n, "n", 2, 2, MAX_COLUMNS))]
    contrast = make_contrast(Wanted(name, base=_position(base, "base")), name, levels, name)
    return Numeric(contrast.matrix, columns=() if name in ("contr.sum", "contr.helmert") else contrast.suffixes)


for _name in NAMED_CONTRASTS:
    r_function(_name)(partial(_matrix, _name))
