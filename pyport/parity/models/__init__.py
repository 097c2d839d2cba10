"""Each model's declaration. Importing a module registers it."""

from pyport.parity.models import growth, marginal, regression, survey, twin
from pyport.parity.quantities import declare

__all__ = ["declare", "growth", "marginal", "regression", "survey", "twin"]
