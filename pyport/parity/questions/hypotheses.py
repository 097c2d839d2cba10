"""Tests, intervals and comparisons of fits."""

from pyport.fit.declaration import Asker
from pyport.parity.questions import parameters, replicates

ASKERS: dict[str, Asker] = {
    "Fit.confint": parameters.ask_confint,
    "Fit.profile": parameters.ask_profile,
    "Fit.tidy": parameters.ask_tidy,
    "Bootstrap.confint": replicates.ask_bootstrap_table,
    "Bootstrap.tidy": replicates.ask_bootstrap_table,
    "bootstrap": replicates.ask_bootstrap,
}
