"""Which R packages each script needs, from the table in `reference_r`."""

import tomllib
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the scripts inside the package; a checkout has them beside it.
SCRIPTS = _PACKAGE / "reference_r" if (_PACKAGE / "reference_r").is_dir() else _PACKAGE.with_name("reference_r")


@cache
def _table() -> dict[str, dict[str, list[str]]]:
    return tomllib.loads((SCRIPTS / "packages.toml").read_text(encoding="utf-8"))


def script_packages(script: Path) -> list[str]:
    return _table()["scripts"].get(script.stem, []) if script.parent == SCRIPTS else []


def all_packages() -> list[str]:
    return sorted({name for part in _table().values() for names in part.values() for name in names}, key=str.lower)
