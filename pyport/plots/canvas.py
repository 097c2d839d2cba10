"""What all figures share."""

import math
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from pyport.errors import DataError

INK, GUIDE, ACCENT = "#1f4e79", "#8c8c8c", "#c0392b"


def literal(text: object) -> str:
    """Keep matplotlib from reading dollar signs in a label as mathematics."""
    return str(text).replace("$", r"\$")


def panels(
    count: int, height: float = 2.8, width: float = 3.6, across: int = 3, **sharing: Any
) -> tuple[Figure, list[Any]]:
    columns = max(min(count, across), 1)
    rows = max(math.ceil(count / columns), 1)
    size = (width * columns + 1, height * rows)
    figure, grid = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False, **sharing)
    for axes in grid.flat[count:]:
        axes.remove()
    for axes in grid.flat[:count]:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, list(grid.flat[:count])


def save(figure: Figure, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=150)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        plt.close(figure)
