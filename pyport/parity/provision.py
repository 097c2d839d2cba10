"""Install the pinned R into the user's cache folder and add packages to it, or save them for another machine."""

import asyncio
import hashlib
import json
import math
import shutil
import sys
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.request import url2pathname

import rattler
from filelock import FileLock, Timeout
from rattler.package_streaming import download_to_path

from pyport.errors import RError
from pyport.parity.installation import ADDING, COMPLETE, installed_packages, managed_prefix, unfinished_packages
from pyport.parity.requirements import conda_name
from pyport.parity.solving import Source, assumed_system, choose
from pyport.storage import write_whole

_SOURCE = "pyport-source.json"


def _run(job: Coroutine[Any, Any, list[str]]) -> list[str]:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # A notebook's thread has a loop already.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, job).result()
    return asyncio.run(job)


def this_platform() -> str:
    return str(rattler.Subdir.current())


def saved_source(folder: Path) -> Source:
    if not (folder / "noarch" / "repodata.json").is_file():
        raise RError(f"{folder} holds no complete set of packages. Make one with `pyport r install --save FOLDER`.")
    return Source(folder.resolve().as_uri(), saved=True)


def last_source() -> Source:
    """Return the source last named for this R, so that a mirror or a saved folder also serves later additions."""
    path = managed_prefix() / _SOURCE
    return Source(**json.loads(path.read_bytes())) if path.exists() else Source()


def why_lacking(packages: Sequence[str], source: Source, platform: str) -> str:
    names = ", ".join(packages)
    if source.saved:
        return f"{source.channel} holds no {names} for {platform}"
    return f"{source.channel} has no build of {names} for {platform} that suits this R"


def _forget_unfinished(prefix: Path) -> None:
    """Their files may be incomplete, so without their records they are installed again."""
    unfinished = unfinished_packages(prefix)
    for path in (prefix / "conda-meta").glob("*.json"):
        if path.name.rsplit("-", 2)[0] in unfinished:
            path.unlink()
    for folder in (prefix / "lib" / "R" / "library").glob("*"):  # R would take a part of a package for the whole.
        if conda_name(folder.name) in unfinished:
            shutil.rmtree(folder)
    (prefix / ADDING).unlink(missing_ok=True)


async def _add(prefix: Path, wanted: Sequence[str], source: Source) -> list[str]:
    _forget_unfinished(prefix)
    installed = [rattler.PrefixRecord.from_path(path) for path in (prefix / "conda-meta").glob("*.json")]
    choice = await choose(wanted, source, this_platform(), rattler.VirtualPackage.detect(), installed)
    present = installed_packages(prefix)
    if new := [record for record in choice.records if record.name.normalized not in present]:
        megabytes = math.ceil(sum(record.size or 0 for record in new) / 1e6)
        print(f"pyport: fetching up to {megabytes} MB.", file=sys.stderr, flush=True)
        write_whole(prefix / ADDING, "\n".join(record.name.normalized for record in new))
        await rattler.install(
            [*installed, *new], prefix, installed_packages=installed, show_progress=False, execute_link_scripts=False
        )
        (prefix / ADDING).unlink()
    return choice.lacking


def _acquire(lock: FileLock) -> None:
    try:
        lock.acquire(timeout=1)
    except Timeout:
        print("pyport: waiting for another process that is installing R's packages.", file=sys.stderr, flush=True)
        lock.acquire()


def install(packages: Sequence[str], source: Source | None = None, force: bool = False) -> list[str]:
    """Install R unless it is there, add these packages, and return those that cannot be had.

    A conda environment cannot be moved into place, so a marker written last is what makes R count as installed.
    Later packages are listed in a file while they are added, and do not count until that is gone. An addition
    changes nothing that was there, so audits in other processes can go on.
    """
    prefix = managed_prefix()

    def absent() -> list[str]:
        present = installed_packages(prefix)
        return [name for name in packages if conda_name(name) not in present]

    if (prefix / COMPLETE).exists() and not (force or source or absent()):
        return []
    source = source or last_source()
    lock = FileLock(prefix.with_suffix(".lock"))
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        _acquire(lock)
        if force or not (prefix / COMPLETE).exists():
            (prefix / COMPLETE).unlink(missing_ok=True)
            shutil.rmtree(prefix, ignore_errors=True)
        lacking = _run(_add(prefix, absent(), source)) if absent() else []
        write_whole(prefix / _SOURCE, json.dumps(source._asdict()))
        (prefix / COMPLETE).touch()
    except Exception as error:  # rattler's errors share no base class.
        raise RError(
            f"Could not install into {prefix} from {source.channel}: {str(error).rstrip('.')}. "
            "`pyport r install` can take another source with --channel or --from."
        ) from error
    finally:
        lock.release()
    return lacking


async def _download(client: rattler.Client, url: str, path: Path) -> None:
    if url.startswith("file:"):
        shutil.copyfile(url2pathname(url.removeprefix("file:")), path)
    else:
        await download_to_path(client, url, path)


async def _save(packages: Sequence[str], folder: Path, source: Source, platform: str) -> list[str]:
    client, slots = rattler.Client(), asyncio.Semaphore(8)
    indexes: dict[str, Any] = {subdir: {"packages": {}, "packages.conda": {}} for subdir in ("noarch", platform)}

    def is_whole(path: Path, record: Any) -> bool:
        return path.exists() and hashlib.sha256(path.read_bytes()).digest() == record.sha256

    async def fetch(record: Any) -> None:
        path = folder / record.subdir / record.file_name
        path.parent.mkdir(parents=True, exist_ok=True)
        async with slots:
            if not is_whole(path, record):
                await _download(client, record.url, path)
                if not is_whole(path, record):
                    raise RError(f"{record.file_name} does not match its checksum.")
        entry = {
            key: value for key, value in json.loads(record.to_json()).items() if key not in ("fn", "url", "channel")
        }
        indexes[record.subdir]["packages.conda" if path.suffix == ".conda" else "packages"][path.name] = entry

    choice = await choose(packages, source, platform, assumed_system(platform))
    await asyncio.gather(*map(fetch, choice.records))
    for subdir, index in indexes.items():  # Written last, so that an interrupted folder is no channel.
        if (path := folder / subdir / "repodata.json").exists():  # Several platforms can share a folder.
            earlier = json.loads(path.read_bytes())
            index = {kind: earlier.get(kind, {}) | entries for kind, entries in index.items()}
        write_whole(path, json.dumps({"info": {"subdir": subdir}} | index))
    return choice.lacking


def save(packages: Sequence[str], folder: Path, source: Source, platform: str) -> list[str]:
    """Download R and these packages as a conda channel that needs no network, and return those that cannot be had."""
    try:
        return _run(_save(packages, folder, source, platform))
    except Exception as error:  # rattler's errors share no base class.
        raise RError(f"Could not save R's packages from {source.channel} into {folder}: {error}") from error


def add_for_audit(packages: Sequence[str]) -> None:
    names = ", ".join(packages)
    print(f"pyport: installing {names} into {managed_prefix()}; this happens once.", file=sys.stderr, flush=True)
    if lacking := install(packages):
        raise RError(
            f"This audit cannot run in pyport's R, because {why_lacking(lacking, last_source(), this_platform())}. "
            "Name another source with `pyport r install --channel` or `--from`, or set PYPORT_RSCRIPT to the Rscript "
            "of an R that has it."
        )
