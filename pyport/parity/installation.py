"""Find R, or install the pinned one from conda-forge into the user's cache folder."""

import asyncio
import hashlib
import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from pyport.errors import RError, RNotFoundError
from pyport.parity.requirements import SCRIPTS as SCRIPTS
from pyport.storage import write_whole

OWN_PYTHON = "PYPORT_R_PYTHON"
OWN_RSCRIPT = "PYPORT_RSCRIPT"
CACHE_FOLDER = "PYPORT_CACHE"
_COMPLETE = "pyport-complete"
# Packages saved for another machine ask no more of it than this.
_ASSUMED_SYSTEMS = {
    "linux": {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"},
    "osx": {"__unix": "0", "__osx": "13"},
    "win": {"__win": "10"},
}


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


def pinned_packages() -> list[str]:
    lines = (SCRIPTS / "packages.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def managed_installation() -> Installation:
    """Where the pinned R lives, installed or not. Other pins get another folder."""
    cache = Path(os.environ.get(CACHE_FOLDER) or user_cache_path("pyport", appauthor=False)).absolute()
    prefix = cache / f"r-{hashlib.sha256(' '.join(pinned_packages()).encode()).hexdigest()[:10]}"
    return Installation(prefix / ("python.exe" if os.name == "nt" else "bin/python"), prefix)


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
    managed = managed_installation()
    assert managed.prefix
    if not (managed.prefix / _COMPLETE).exists():
        raise RNotFoundError(
            "An audit needs R. Run `pyport r install` to put a private copy in your cache folder, or set "
            f"{OWN_RSCRIPT} to the Rscript of your own R."
        )
    return managed


async def _solve(channel: str, platform: str | None = None) -> list[Any]:
    import rattler

    if platform is None:
        return await rattler.solve([channel], pinned_packages(), virtual_packages=rattler.VirtualPackage.detect())
    assumed = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in _ASSUMED_SYSTEMS.get(platform.partition("-")[0], {}).items()
    ]
    subdirs: list[Any] = [platform, "noarch"]
    return await rattler.solve([channel], pinned_packages(), platforms=subdirs, virtual_packages=assumed)


async def _download(prefix: Path, channel: str) -> None:
    import rattler

    await rattler.install(await _solve(channel), prefix, show_progress=False, execute_link_scripts=False)


async def _save(folder: Path, channel: str, platform: str) -> None:
    from rattler import Client
    from rattler.package_streaming import download_to_path

    client, slots = Client(), asyncio.Semaphore(8)
    indexes: dict[str, Any] = {subdir: {"packages": {}, "packages.conda": {}} for subdir in ("noarch", platform)}

    def is_whole(path: Path, record: Any) -> bool:
        return path.exists() and hashlib.sha256(path.read_bytes()).digest() == record.sha256

    async def fetch(record: Any) -> None:
        path = folder / record.subdir / record.file_name
        path.parent.mkdir(parents=True, exist_ok=True)
        async with slots:
            if not is_whole(path, record):
                await download_to_path(client, record.url, path)
                if not is_whole(path, record):
                    raise RError(f"{record.file_name} does not match its checksum.")
        entry = {
            key: value for key, value in json.loads(record.to_json()).items() if key not in ("fn", "url", "channel")
        }
        indexes[record.subdir]["packages.conda" if path.suffix == ".conda" else "packages"][path.name] = entry

    await asyncio.gather(*map(fetch, await _solve(channel, platform)))
    for subdir, index in indexes.items():  # Written last, so that an interrupted folder is no channel.
        if (path := folder / subdir / "repodata.json").exists():  # Several platforms can share a folder.
            earlier = json.loads(path.read_bytes())
            index = {kind: earlier.get(kind, {}) | entries for kind, entries in index.items()}
        write_whole(path, json.dumps({"info": {"subdir": subdir}} | index))


def save_packages(folder: Path, channel: str = "conda-forge", platform: str | None = None) -> None:
    """Download the pinned packages into a folder, as a conda channel from which `install` needs no network."""
    from rattler import Subdir

    try:
        asyncio.run(_save(folder, channel, platform or str(Subdir.current())))
    except Exception as error:  # rattler's errors share no base class.
        raise RError(f"Could not save R's packages from {channel} into {folder}: {error}") from error


def folder_channel(folder: Path) -> str:
    if not (folder / "noarch" / "repodata.json").is_file():
        raise RError(f"{folder} holds no complete set of packages. Make one with `pyport r install --save FOLDER`.")
    return folder.resolve().as_uri()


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
