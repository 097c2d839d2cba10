"""Find R, or install the pinned one from conda-forge into the user's cache folder."""

import asyncio
import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from pyport.errors import RError, RNotFoundError

OWN_PYTHON = "PYPORT_R_PYTHON"
CACHE_FOLDER = "PYPORT_CACHE"
_COMPLETE = "pyport-complete"
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the scripts inside the package; a checkout has them beside it.
SCRIPTS = _PACKAGE / "reference_r" if (_PACKAGE / "reference_r").is_dir() else _PACKAGE.with_name("reference_r")


@dataclass(frozen=True, slots=True)
class Installation:
    """A Python that has rpy2, and the environment in which that finds its R."""

    python: Path
    prefix: Path | None  # None for the user's own.

    def command(self) -> list[str]:
        return [str(self.python), *(["-I"] if self.prefix else []), "-X", "utf8", str(SCRIPTS / "driver.py")]

    def environment(self) -> dict[str, str]:
        if self.prefix is None:
            return dict(os.environ)
        # The user's own R settings would mix other versions of packages into the pinned set.
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("R_", "RPY2_"))}
        folders = ("bin", "Library/bin", "Library/mingw-w64/bin", "lib/R/bin/x64")
        path = os.pathsep.join([*(str(self.prefix / folder) for folder in folders), kept.get("PATH", "")])
        home = self.prefix / "lib" / "R"
        return kept | {"PATH": path, "R_HOME": str(home), "R_LIBS_USER": "NULL", "LC_ALL": "C.UTF-8", "TZ": "UTC"}


def pinned_packages() -> list[str]:
    lines = (SCRIPTS / "packages.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def managed_installation() -> Installation:
    """Where the pinned R lives, installed or not. Other pins get another folder."""
    cache = Path(os.environ.get(CACHE_FOLDER) or user_cache_path("pyport", appauthor=False)).absolute()
    prefix = cache / f"r-{hashlib.sha256(' '.join(pinned_packages()).encode()).hexdigest()[:10]}"
    return Installation(prefix / ("python.exe" if os.name == "nt" else "bin/python"), prefix)


def find_installation() -> Installation:
    if own := os.environ.get(OWN_PYTHON):
        if (python := shutil.which(own)) is None:
            raise RNotFoundError(f"{OWN_PYTHON}={own!r} is not a program. Point it at a Python with rpy2, or unset it.")
        return Installation(Path(python), None)
    managed = managed_installation()
    assert managed.prefix
    if not (managed.prefix / _COMPLETE).exists():
        raise RNotFoundError(
            "An audit needs R. Run `pyport r install` to put a private copy in your cache folder, or set "
            f"{OWN_PYTHON} to a Python that has rpy2 to use your own R."
        )
    return managed


async def _download(prefix: Path, channel: str) -> None:
    import rattler

    records = await rattler.solve([channel], pinned_packages(), virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False, execute_link_scripts=False)


def install(channel: str = "conda-forge", force: bool = False) -> Installation:
    """Install the pinned R unless it is there.

    A conda environment cannot be moved into place, so a marker written last is what makes it count as
    installed. Whatever an interrupted attempt left behind is ignored, and removed by the next.
    """
    managed = managed_installation()
    prefix = managed.prefix
    assert prefix
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(prefix.with_suffix(".lock")):
            if force or not (prefix / _COMPLETE).exists():
                (prefix / _COMPLETE).unlink(missing_ok=True)
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_download(prefix, channel))
                (prefix / _COMPLETE).touch()
    except Exception as error:  # rattler's errors share no base class.
        raise RError(f"Could not install R into {prefix} from {channel}: {error}") from error
    return managed
