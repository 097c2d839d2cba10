"""Each model's declaration. Importing a module registers it."""

from pyport.parity.models import growth, regression, survey, twin
from pyport.parity.quantities import declare

__all__ = ["declare", "growth", "regression", "survey", "twin"]
