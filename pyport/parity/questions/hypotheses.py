"""Tests, intervals and comparisons of fits."""

from pyport.fit.declaration import Asker
from pyport.parity.questions import parameters, replicates, shares, significance

ASKERS: dict[str, Asker] = {
    "Fit.anova": significance.ask_terms,
    "Fit.drop1": significance.ask_terms,
    "Fit.contest": significance.ask_contest,
    "LmerFit.ranova": significance.ask_ranova,
    "anova": significance.ask_comparison,
    "Fit.icc": shares.ask_shares,
    "Fit.r2": shares.ask_shares,
    "Fit.confint": parameters.ask_confint,
    "Fit.profile": parameters.ask_profile,
    "Fit.tidy": parameters.ask_tidy,
    "Bootstrap.confint": replicates.ask_bootstrap_table,
    "Bootstrap.tidy": replicates.ask_bootstrap_table,
    "bootstrap": replicates.ask_bootstrap,
}
