"""Tests, intervals and comparisons of fits."""

from pyport.fit.declaration import Asker

ASKERS: dict[str, Asker] = {}
