"""Each model's declaration. Importing a module registers it."""

from pyport.parity.models import centiles, growth, marginal, norms, regression, survey, twin
from pyport.parity.quantities import declare

__all__ = ["centiles", "declare", "growth", "marginal", "norms", "regression", "survey", "twin"]
