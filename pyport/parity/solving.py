"""Choose the builds to take from conda-forge. `make lock` runs this file to write each platform's lock."""

import asyncio
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import rattler
from rattler.exceptions import SolverError

from pyport.errors import RError
from pyport.parity.requirements import BRIDGE, SCRIPTS, all_packages, conda_name, pinned_packages
from pyport.storage import write_whole

LOCKS = SCRIPTS / "locks"
PLATFORMS = ("linux-64", "linux-aarch64", "osx-64", "osx-arm64", "win-64")
# Locks, and packages saved for another machine, ask no more of it than this.
_ASSUMED_SYSTEMS = {
    "linux": {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"},
    "osx": {"__unix": "0", "__osx": "13"},
    "win": {"__win": "10"},
}
_FIELDS = ("name", "version", "build", "build_number", "subdir", "fn", "size", "sha256", "depends", "constrains")
_PYTHON_FIELDS = ("noarch", "python_site_packages_path")


class Source(NamedTuple):
    """Where packages come from."""

    channel: str = "conda-forge"
    saved: bool = False  # A folder that `--save` made, whose index is its own lock.


class Choice(NamedTuple):
    records: list[Any]
    lacking: list[str]  # What was wanted, but cannot be had.


def read_lock(platform: str, channel: str) -> list[Any]:
    """Return the platform's locked builds at this channel's address, or none if it has no lock."""
    path = LOCKS / f"{platform}.jsonl"
    if platform not in PLATFORMS or not path.exists():
        return []
    address = rattler.Channel(channel).base_url.rstrip("/")
    records = []
    for line in path.read_text(encoding="utf-8").splitlines():
        entry = json.loads(line)
        file_name = entry.pop("fn")
        entry["sha256"] = bytes.fromhex(entry["sha256"])
        entry["build"] = rattler.BuildString(entry["build"])
        url = f"{address}/{entry['subdir']}/{file_name}"
        records.append(rattler.RepoDataRecord(rattler.PackageRecord(**entry), file_name, url, address))
    return records


def assumed_system(platform: str) -> list[Any]:
    return [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in _ASSUMED_SYSTEMS.get(platform.partition("-")[0], {}).items()
    ]


async def _as_many_as_possible(wanted: Sequence[str], platform: str, **options: Any) -> Choice:
    subdirs: list[Any] = [platform, "noarch"]
    gateway = rattler.Gateway()

    async def solve(names: Iterable[str]) -> list[Any]:
        specs = ["r-base", *map(conda_name, names)]
        return await rattler.solve(
            specs=specs, gateway=gateway, platforms=subdirs, constraints=pinned_packages(), **options
        )

    try:
        return Choice(await solve(wanted), [])
    except SolverError:
        pass
    try:
        records = await solve([])
    except SolverError as error:
        raise RError(f"the pinned R cannot be had for {platform}: {str(error).strip()}") from error
    possible: list[str] = []
    for name in wanted:
        try:
            records = await solve([*possible, name])
        except SolverError:
            continue
        possible.append(name)
    return Choice(records, [name for name in wanted if name not in possible])


async def choose(
    wanted: Sequence[str], source: Source, platform: str, system: Sequence[Any], installed: Sequence[Any] = ()
) -> Choice:
    """Return R with as many of these packages as can be had, and what they need. What is installed stays as it is."""
    kept = {record.name.normalized for record in installed}
    locked = [] if source.saved else read_lock(platform, source.channel)
    return await _as_many_as_possible(
        wanted,
        platform,
        sources=[] if locked else [source.channel],
        additional_packages=[record for record in locked if record.name.normalized not in kept],
        pinned_packages=list(installed),
        virtual_packages=system,
    )


async def write_lock(platform: str, channel: str, preferred: Sequence[Any]) -> list[str]:
    """Solve for everything, keeping the preferred builds where the pins allow, and return what the platform lacks."""
    options = {"sources": [channel], "locked_packages": preferred, "virtual_packages": assumed_system(platform)}
    choice = await _as_many_as_possible([*all_packages(), BRIDGE], platform, **options)
    if "lme4" in choice.lacking:  # A lock would then withhold whatever the channel gains later.
        raise RError(f"the pinned lme4 cannot be had for {platform}")
    entries = sorted((json.loads(record.to_json()) for record in choice.records), key=lambda entry: entry["name"])
    lines = [
        json.dumps({key: entry[key] for key in _FIELDS + _PYTHON_FIELDS if key in entry}) + "\n" for entry in entries
    ]
    write_whole(LOCKS / f"{platform}.jsonl", "".join(lines))
    return choice.lacking


def main() -> None:
    channel = Source().channel
    for platform in PLATFORMS:
        try:
            lacking = asyncio.run(write_lock(platform, channel, read_lock(platform, channel)))
        except RError as error:
            print(f"{platform}: not written, as {error}")
        else:
            print(f"{platform}: locked" + (f", without {', '.join(lacking)}" if lacking else ""))


if __name__ == "__main__":
    main()
