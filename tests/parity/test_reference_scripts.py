"""Auditors read the R scripts, so they keep to the width of the Python code."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
WIDTH = 120
# Hidden folders are left out, since an environment kept there may hold other people's R files.
FOLDERS = [folder for folder in ROOT.iterdir() if folder.is_dir() and not folder.name.startswith(".")]
SCRIPTS = sorted([*ROOT.glob("*.R"), *(script for folder in FOLDERS for script in folder.rglob("*.R"))])


def test_the_search_finds_the_scripts():
    assert ROOT / "reference_r" / "common.R" in SCRIPTS
    assert ROOT / "tests" / "r" / "helpers.R" in SCRIPTS


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.relative_to(ROOT).as_posix())
def test_lines_fit_the_width(script):
    lines = script.read_text(encoding="utf-8").splitlines()
    too_long = [number for number, line in enumerate(lines, start=1) if len(line) > WIDTH]
    assert not too_long, f"{script.name} is wider than {WIDTH} columns on lines {too_long}"
