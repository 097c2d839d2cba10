"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from pyport.cli import main
from tests.support import TESTS, quietly, r_eval

DOCS = TESTS.parent / "docs"
PAGES = [TESTS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
BLOCKS = {page: re.findall(r"```(python|sh|toml|r)\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES}


def needs_r(blocks):
    return any(language == "r" or re.search(r"audit[ (_]", code) for language, code in blocks)


def run_commands(code, monkeypatch):
    """Those of pyport, except the one that installs R."""
    for line in code.splitlines():
        if line.startswith("pyport ") and not line.startswith("pyport r "):
            monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
            with pytest.raises(SystemExit) as ended:
                main()
            assert ended.value.code == 0, line


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, id=page.stem, marks=[pytest.mark.r] * needs_r(own)) for page, own in BLOCKS.items() if own],
)
def test_examples_run_and_draw_their_pictures(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    scope = {}
    with quietly():
        for language, code in BLOCKS[page]:
            if language == "python":
                Path("example.py").write_text(code)
                scope = runpy.run_path("example.py", scope)
            elif language == "toml":
                Path("plan.toml").write_text(code)
            elif language == "r":
                r_eval(f"local({{home <- setwd('{tmp_path}'); on.exit(setwd(home))\n{code}\n1}})")
            else:
                run_commands(code, monkeypatch)
    plt.close("all")
    for name in re.findall(r"\]\(pictures/([\w.-]+)\)", page.read_text()):
        assert Path(name).read_bytes().startswith(b"\x89PNG")
        if request.config.getoption("--keep-pictures"):
            shutil.copy(name, DOCS / "pictures")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
