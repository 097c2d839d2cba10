"""Marginal means and their contrasts."""

from pyport.fit.declaration import Asker

ASKERS: dict[str, Asker] = {}
