"""Which R packages each script needs, from the table in `reference_r`."""

import tomllib
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the scripts inside the package; a checkout has them beside it.
SCRIPTS = _PACKAGE / "reference_r" if (_PACKAGE / "reference_r").is_dir() else _PACKAGE.with_name("reference_r")
BRIDGE = "rpy2"
CORE = ("glm", "lmer", "glmer", "results")  # What every installation has.


@cache
def _table() -> dict[str, dict[str, list[str]]]:
    return tomllib.loads((SCRIPTS / "packages.toml").read_text(encoding="utf-8"))


def script_packages(script: Path) -> list[str]:
    return _table()["scripts"].get(script.stem, []) if script.parent == SCRIPTS else []


def all_packages() -> list[str]:
    return sorted({name for part in _table().values() for names in part.values() for name in names}, key=str.lower)


def packages_of(name: str) -> list[str]:
    """Return the packages of a script or a group."""
    return (_table()["scripts"] | _table()["groups"]).get(name, [])


def group_names() -> list[str]:
    return list(_table()["groups"])


def conda_name(package: str) -> str:
    return package if package == BRIDGE else f"r-{package.lower()}"


def pinned_packages() -> list[str]:
    lines = (SCRIPTS / "packages.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]
