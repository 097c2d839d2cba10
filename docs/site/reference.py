"""A Sphinx extension that writes the API reference's pages into `docs/api/`."""

import inspect
import shutil
from pathlib import Path

import public_api

import pyport
from pyport.fit.model import model_of
from pyport.fit.options import documented_arguments

INTRODUCTION = """\
`help(pp.lmer)` shows the same text as these pages. The examples assume these names:

.. code-block:: python

   import numpy as np
   import pyport as pp

   sleep = pp.dataset("sleepstudy")
   fit = pp.lmer("Reaction ~ Days + (Days | Subject)", sleep)
"""


def path_of(value):
    if getattr(pyport, value.__name__, None) is value:
        return f"pyport.{value.__name__}"
    return f"{value.__module__}.{value.__name__}"


def link(value):
    return f":py:obj:`~{path_of(value)}`"


def page(title, *sections):
    return "\n\n".join([f"{title}\n{'=' * len(title)}", *sections]) + "\n"


def overview(values):
    """A table of names, each with the first paragraph of its docstring."""
    rows = []
    for value in values:
        summary = " ".join(inspect.getdoc(value).partition("\n\n")[0].split())
        rows.append(f"   * - {link(value)}\n     - {summary}")
    return "\n".join([".. list-table::", "   :widths: 25 75", "", *rows])


def function_page(function):
    return page(function.__name__, f".. autofunction:: {path_of(function)}")


def class_page(cls):
    members = public_api.members(cls)
    sections = [f".. autoclass:: {path_of(cls)}()"]
    if issubclass(cls, pyport.Fit) and cls is not pyport.Fit:
        sections.append(f"   It has every method of {link(pyport.Fit)}, and these of its own.")
    if len(members) > 10:
        sections.append("   " + ", ".join(f":py:obj:`{name}`" for name in sorted(members)))
    for name, member in members.items():
        sections.append(f"   .. auto{'property' if isinstance(member, property) else 'method'}:: {name}")
    return page(cls.__name__, *sections)


def errors_page():
    sections = (f".. autoexception:: {path_of(own)}()\n   :show-inheritance:" for own in public_api.exceptions())
    return page("Errors and warnings", *sections)


def toctree(names):
    return "\n".join([".. toctree::", "   :hidden:", "", *(f"   {name}" for name in names)])


def pages():
    classes = public_api.result_classes()
    fits = sorted((cls for cls in classes if issubclass(cls, pyport.Fit)), key=lambda cls: cls is not pyport.Fit)
    groups = {
        "models": ("Fitting functions", public_api.models(), function_page),
        "functions": ("Other functions", public_api.other_functions(), function_page),
        "fits": ("Fits", fits, class_page),
        "results": ("Other results", [cls for cls in classes if cls not in fits], class_page),
    }
    yield "errors", errors_page()
    sections = [INTRODUCTION]
    for folder, (title, values, write) in groups.items():
        names = [f"{folder}/{value.__name__}" for value in values]
        yield from zip(names, map(write, values), strict=True)
        table = overview(values)
        yield folder, page(title, table, toctree(names))
        sections += [f".. rubric:: {title}", table]
    yield "index", page("API reference", *sections, "See also :doc:`errors`.", toctree([*groups, "errors"]))


def write_pages(app):
    folder = Path(app.srcdir) / "api"
    shutil.rmtree(folder, ignore_errors=True)
    for name, text in pages():
        file = folder / f"{name}.rst"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")


def order_arguments(app, what, name, value, options, lines):
    """List a fitting function's arguments as its signature does, each with its choices."""
    if what != "function" or value not in public_api.models():
        return
    model, entries = model_of(value), documented_arguments(value)
    for option in model.options.values():
        if not all(f'"{choice}"' in option.help for choice in option.choices):
            entries[option.name] += " The choices are " + ", ".join(f'`"{own}"`' for own in option.choices) + "."
    start = lines.index("Args:") + 1
    lines[start : lines.index("", start)] = [
        f"    {own}: {entries[own]}" for own in inspect.signature(value).parameters
    ]


def link_result(app, what, name, value, options, lines):
    """Signatures are shown without their types, so name the result's class below the arguments."""
    if what in ("function", "method") and (classes := public_api.returned_classes(value)):
        fields = [i for i, line in enumerate(lines) if line.startswith((":param", ":returns:"))]
        end = lines.index("", fields[-1]) if fields else len(lines)
        lines[end:end] = [*([] if fields else [""]), f":rtype: {' or '.join(map(link, classes))}", ""]


def setup(app):
    app.connect("builder-inited", write_pages)
    app.connect("autodoc-process-docstring", order_arguments, priority=400)  # Napoleon reads them at 500.
    app.connect("autodoc-process-docstring", link_result, priority=600)
