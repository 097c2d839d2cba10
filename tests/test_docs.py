"""The manual's examples run, and its links lead somewhere."""

import re
import runpy

import matplotlib.pyplot as plt
import pytest

from tests.support import TESTS, quietly

PAGES = [TESTS.parent / "README.md", *sorted((TESTS.parent / "docs").glob("*.md"))]
EXAMPLES = {page.stem: "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)) for page in PAGES}


@pytest.mark.parametrize(
    "page", [pytest.param(name, marks=[pytest.mark.r] * ("audit(" in code)) for name, code in EXAMPLES.items() if code]
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text(EXAMPLES[page])
    with quietly():
        assert "pp" in runpy.run_path("example.py")
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
