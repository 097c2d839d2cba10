"""How `make docs` builds the site."""

import sys
from pathlib import Path

import pyport

sys.path.insert(0, str(Path(__file__).with_name("site")))

project = "pyport"
release = pyport.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "reference"]

myst_heading_anchors = 3
default_role = "code"  # Docstrings mark code with single backticks, as Markdown does.

add_module_names = False
autodoc_typehints = "none"
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"pyport {release}"
html_show_copyright = False
html_static_path = ["site/static"]
html_css_files = ["manual.css"]
