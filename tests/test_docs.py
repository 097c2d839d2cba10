"""The manual shows what its examples print, its links lead somewhere, and the docstrings are complete and run."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import pyport as pp
from docs.site import public_api
from tests.support import manual, quietly

FUNCTIONS = [*public_api.models(), *public_api.other_functions()]
SOURCE = Path(pp.__file__).parent


def case(value, name, code):
    needs_r = re.search(r"audit[ (_]|matches_r\(fit|\.rds", code)
    return pytest.param(value, id=name, marks=[pytest.mark.r] if needs_r else [])


def page_cases():
    code = {page: "".join(example["code"] for example in manual.examples(page)) for page in manual.PAGES}
    return [case(page, page.stem, own) for page, own in code.items() if own]


def docstring_cases():
    cases = []
    for file in sorted(SOURCE.rglob("*.py")):
        if ">>> " in file.read_text(encoding="utf-8"):
            name = ".".join(file.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")
            for own in doctest.DocTestFinder().find(import_module(name), globs={}):
                if own.examples:
                    cases.append(case(own, own.name, "".join(example.source for example in own.examples)))
    return cases


@pytest.mark.parametrize("page", page_cases())
def test_pages_show_what_their_examples_print_and_draw(page, tmp_path):
    for example, printed in zip(manual.examples(page), manual.run_page(page, tmp_path), strict=True):
        shown = example["shown"] or ""
        if not manual.agree(shown, printed):
            assert shown == printed, f"If the change is right, run `make examples`. The example:\n{example['code']}"
    for name in manual.pictures(page):
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("printed", "agrees"),
    [
        ("Days 10.467 1.546 3.26e-06 on 17 df, R 4.5.1, 0.2 s", True),
        ("Days   10.468 1.545 3.27e-06 on 17 df, R 4.6.0, 13 s", True),
        ("Days 10.477 1.546 3.26e-06 on 17 df, R 4.5.1, 0.2 s", False),
        ("Days -10.467 1.546 3.26e-06 on 17 df, R 4.5.1, 0.2 s", False),
        ("Days 10.467 1.546 3.26e-07 on 17 df, R 4.5.1, 0.2 s", False),
        ("Days 10.467 1.546 3.26e-06 on 18 df, R 4.5.1, 0.2 s", False),
        ("Weeks 10.467 1.546 3.26e-06 on 17 df, R 4.5.1, 0.2 s", False),
        ("Days 10.467 3.26e-06 on 17 df, R 4.5.1, 0.2 s", False),
        ("", False),
    ],
)
def test_outputs_may_differ_only_in_last_digits_times_and_versions(printed, agrees):
    assert manual.agree("Days 10.467 1.546 3.26e-06 on 17 df, R 4.5.1, 0.2 s", printed) == agrees


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.stem)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("docstring", docstring_cases())
def test_docstring_examples_run(docstring, sleep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "fit.rds" in docstring.docstring:
        manual.run_r("saveRDS(lm(Reaction ~ Days, lme4::sleepstudy), 'fit.rds')")
    docstring.globs = {"pp": pp, "np": np, "sleep": sleep, "fit": pp.lmer("Reaction ~ Days + (Days | Subject)", sleep)}
    with quietly():
        result = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(docstring)
    plt.close("all")
    assert not result.failed


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_functions_document_their_arguments_their_result_and_an_example(function):
    text = inspect.getdoc(function)
    arguments = text.partition("\nArgs:\n")[2].partition("\n\n")[0]
    assert set(re.findall(r"^ {4}\**(\w+): \S", arguments, re.MULTILINE)) == set(inspect.signature(function).parameters)
    assert re.search(r"^Returns:\n {4}\S", text, re.MULTILINE)
    assert re.search(rf">>> .*\b{function.__name__}\(", text.partition("\nExample:\n")[2])


@pytest.mark.parametrize("cls", public_api.result_classes(), ids=lambda cls: cls.__name__)
def test_results_and_their_methods_have_docstrings(cls):
    assert cls.__doc__ and not cls.__doc__.startswith(f"{cls.__name__}(")  # As a dataclass makes up.
    assert [name for name in public_api.members(cls) if not inspect.getdoc(getattr(cls, name))] == []
