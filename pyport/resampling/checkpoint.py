"""A study's finished replicates on disk: `study.json`, which names the design, and a JSON file per batch."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from pyport.errors import CheckpointError
from pyport.resampling.replicates import run_quietly
from pyport.resampling.study_design import Record, StudyDesign
from pyport.storage import read_versioned, write_whole

FORMAT, VERSION = "pyport-study", 1
_REMEDY = "Use another folder, or delete this one to start again."


def _agree(stored: Record, fresh: Record) -> bool:
    """Another machine or release may differ in the last digits, and in the wording of an error."""
    for name, outcome in fresh["methods"].items():
        ours, theirs = outcome.get("terms", {}), stored["methods"][name].get("terms", {})
        if ours.keys() != theirs.keys():
            return False
        for term, values in ours.items():
            if not np.allclose(values, theirs[term], rtol=1e-5, atol=1e-5 * np.nan_to_num(values[1]), equal_nan=True):
                return False
    return True


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder, folder / "study.json"

    @contextmanager
    def opened(self) -> Iterator["Checkpoint"]:
        lock = FileLock(self.folder / "study.lock")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            raise CheckpointError(f"Another study is using the checkpoint {self.folder}.") from None
        except OSError as error:
            raise CheckpointError(f"Cannot use {self.folder} as a checkpoint: {error.strerror}.") from None
        try:
            yield self
        finally:
            lock.release()

    def _read(self, path: Path, *keys: str) -> dict[str, Any]:
        remedy = _REMEDY if path == self.manifest else "Delete that file, and its replicates will be run again."
        return read_versioned(path, FORMAT, VERSION, keys, "part of a study's checkpoint", CheckpointError, remedy)

    def _write(self, path: Path, content: dict[str, Any]) -> None:
        try:
            write_whole(path, json.dumps({"format": FORMAT, "version": VERSION} | content) + "\n")
        except OSError as error:
            raise CheckpointError(f"Cannot write {path}: {error.strerror}.") from error

    def seed(self) -> int | None:
        return self._read(self.manifest, "seed")["seed"] if self.manifest.exists() else None

    def resume(self, design: StudyDesign) -> dict[tuple[str, int], Record]:
        """Return what is stored, if it belongs to this design.

        Functions cannot be compared, so the first and last stored replicate of each scenario are run again.
        """
        identity = {
            "seed": design.seed,
            "methods": sorted(design.methods),
            "scenarios": sorted(design.scenarios),
            "truths": design.truths,
        }
        parts = sorted(self.folder.glob("replicates-*.json"))
        if not self.manifest.exists() and not parts:
            self._write(self.manifest, identity)
        stored = self._read(self.manifest, *identity)
        for key, value in identity.items():
            if stored[key] != value:
                raise CheckpointError(
                    f"{self.folder} holds a different design, with the {key} {stored[key]}. {_REMEDY}"
                )
        records = {
            (own["scenario"], own["replicate"]): own for part in parts for own in self._read(part, "records")["records"]
        }
        ends = [{key[0]: key for key in sorted(records, reverse=reverse)} for reverse in (True, False)]
        for fresh in run_quietly(design.run, sorted({key for end in ends for key in end.values()})):
            if not _agree(records[fresh["scenario"], fresh["replicate"]], fresh):
                raise CheckpointError(
                    f"{self.folder} holds a different design: replicate {fresh['replicate']} of {fresh['scenario']} "
                    "now gives "
                    "other results. A function has changed, or draws random numbers that are not from its rng. "
                    f"{_REMEDY}"
                )
        return records

    def add(self, records: list[Record]) -> None:
        self._write(self.folder / f"replicates-{uuid.uuid4().hex}.json", {"records": records})
