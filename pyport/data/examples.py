"""A few tiny published data sets."""

from pathlib import Path
from typing import Any

import pandas as pd

from pyport.data.files import read
from pyport.errors import DataError, suggest
from pyport.hints import with_hints

# The columns of each that are factors.
EXAMPLES = {"sleepstudy": ("Subject",), "cbpp": ("herd", "period")}


@with_hints
def dataset(name: str) -> pd.DataFrame:
    """Return a new copy of an example data set.

    `sleepstudy`: reaction times under sleep restriction. Belenky et al. (2003), Journal of Sleep Research 12, 1-12.

    `cbpp`: contagious bovine pleuropneumonia in Ethiopian herds. Lesnoff et al. (2004), Preventive Veterinary
    Medicine 64, 27-40.

    Args:
        name: `"sleepstudy"` or `"cbpp"`.

    Returns:
        A pandas frame, in which R's factors are categorical.

    Example:
        >>> list(pp.dataset("sleepstudy").columns)
        ['Reaction', 'Days', 'Subject']
    """
    if name not in EXAMPLES:
        raise DataError(f"There is no example data set {name!r}. {suggest(str(name), EXAMPLES)}")
    frame = pd.read_csv(Path(__file__).with_name(f"{name}.csv"))
    return frame.assign(
        **{column: frame[column].astype("category").cat.rename_categories(str) for column in EXAMPLES[name]}
    )


def open_data(name: str, folder: Path = Path(), **reading: Any) -> pd.DataFrame:
    """Return an example or a file as commands and plans name them, with rows numbered from 1 for their messages."""
    frame = dataset(name) if name in EXAMPLES else read(folder / name, **reading)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
