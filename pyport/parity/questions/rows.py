"""Predictions, residuals and other results by row or group."""

from pyport.fit.declaration import Asker

ASKERS: dict[str, Asker] = {}
