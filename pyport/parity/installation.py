"""Find the R that audits run, and the route to it."""

import hashlib
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from pyport.errors import RError, RNotFoundError
from pyport.parity.requirements import BRIDGE, pinned_packages
from pyport.parity.requirements import SCRIPTS as SCRIPTS

OWN_PYTHON = "PYPORT_R_PYTHON"
OWN_RSCRIPT = "PYPORT_RSCRIPT"
CACHE_FOLDER = "PYPORT_CACHE"
COMPLETE = "pyport-complete"
ADDING = "pyport-adding"


@dataclass(frozen=True, slots=True)
class Installation:
    """An R, and the route to it: a Python that has rpy2, or else Rscript."""

    python: Path  # It runs the driver.
    prefix: Path | None  # None for the user's own.
    rscript: Path | None = None  # None where rpy2 is used.

    def __str__(self) -> str:
        if self.prefix:
            return str(self.prefix)
        return f"{self.rscript}, from {OWN_RSCRIPT}" if self.rscript else f"{self.python}, from {OWN_PYTHON}"

    def command(self, folder: Path) -> list[str]:
        isolated = ["-I"] if self.prefix or self.rscript else []
        driver = [str(self.python), *isolated, "-X", "utf8", str(SCRIPTS / "driver.py"), str(folder)]
        if self.rscript is None:
            return driver
        # The user's .Renviron may say where their packages are, but a profile could change R's defaults.
        options = ["--vanilla"] if self.prefix else ["--no-site-file", "--no-init-file"]
        return [*driver, str(self.rscript), *options]

    def environment(self) -> dict[str, str]:
        if self.prefix is None:
            return dict(os.environ)
        # The user's own R settings would mix other versions of packages into the pinned set.
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("R_", "RPY2_"))}
        folders = ("bin", "Library/bin", "Library/mingw-w64/bin", "lib/R/bin/x64")
        path = os.pathsep.join([*(str(self.prefix / folder) for folder in folders), kept.get("PATH", "")])
        home = self.prefix / "lib" / "R"
        return kept | {"PATH": path, "R_HOME": str(home), "R_LIBS_USER": "NULL", "LC_ALL": "C.UTF-8", "TZ": "UTC"}


def managed_prefix() -> Path:
    """Where the pinned R lives, installed or not. Other pins get another folder."""
    cache = Path(os.environ.get(CACHE_FOLDER) or user_cache_path("pyport", appauthor=False)).absolute()
    return cache / f"r-{hashlib.sha256(' '.join(pinned_packages()).encode()).hexdigest()[:10]}"


def unfinished_packages(prefix: Path) -> set[str]:
    try:
        return set((prefix / ADDING).read_text(encoding="utf-8").split())
    except FileNotFoundError:
        return set()


def installed_packages(prefix: Path) -> set[str]:
    """Return conda's names for what is wholly there. Listing first makes this safe while another process adds some."""
    recorded = {path.name.rsplit("-", 2)[0] for path in (prefix / "conda-meta").glob("*.json")}
    return recorded - unfinished_packages(prefix)


def managed_installation() -> Installation:
    prefix, windows = managed_prefix(), os.name == "nt"
    if BRIDGE in installed_packages(prefix):
        return Installation(prefix / ("python.exe" if windows else "bin/python"), prefix)
    return Installation(Path(sys.executable), prefix, prefix / ("lib/R/bin/Rscript.exe" if windows else "bin/Rscript"))


def find_installation() -> Installation:
    if own := os.environ.get(OWN_RSCRIPT):
        if os.environ.get(OWN_PYTHON):
            raise RError(f"{OWN_RSCRIPT} and {OWN_PYTHON} each name an R. Unset one of them.")
        if (rscript := shutil.which(own)) is None or Path(rscript).stem == "R":
            raise RNotFoundError(f"{OWN_RSCRIPT}={own!r} is not an Rscript program. Point it at one, or unset it.")
        return Installation(Path(sys.executable), None, Path(rscript).absolute())
    if own := os.environ.get(OWN_PYTHON):
        if (python := shutil.which(own)) is None:
            raise RNotFoundError(f"{OWN_PYTHON}={own!r} is not a program. Point it at a Python with rpy2, or unset it.")
        return Installation(Path(python), None)
    if not (managed_prefix() / COMPLETE).exists():
        raise RNotFoundError(
            "An audit needs R. Run `pyport r install` to put a private copy in your cache folder, or set "
            f"{OWN_RSCRIPT} to the Rscript of your own R."
        )
    return managed_installation()
