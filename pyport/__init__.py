"""R's multilevel and epidemiological models, native in Python, audited against R."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pyport._version import __version__ as __version__
from pyport.errors import CheckpointError as CheckpointError
from pyport.errors import ConvergenceWarning as ConvergenceWarning
from pyport.errors import DataError as DataError
from pyport.errors import DataWarning as DataWarning
from pyport.errors import FormulaError as FormulaError
from pyport.errors import LimitError as LimitError
from pyport.errors import ModelError as ModelError
from pyport.errors import PyportError as PyportError
from pyport.errors import PyportWarning as PyportWarning
from pyport.errors import RankWarning as RankWarning
from pyport.errors import RecordingError as RecordingError
from pyport.errors import RError as RError
from pyport.errors import RNotFoundError as RNotFoundError
from pyport.errors import SeparationWarning as SeparationWarning
from pyport.errors import SingularFitWarning as SingularFitWarning

if TYPE_CHECKING:
    from pyport.centiles.distributions import distribution as distribution
    from pyport.centiles.gamlss import gamlss as gamlss
    from pyport.centiles.lms import lms as lms
    from pyport.centiles.tables import lms_zscores as lms_zscores
    from pyport.column_contrasts import with_contrasts as with_contrasts
    from pyport.data.examples import dataset as dataset
    from pyport.data.files import read as read
    from pyport.growth.norm_comparison import compare_norms as compare_norms
    from pyport.growth.norms import growth_norms as growth_norms
    from pyport.growth.outcome import compare_growth_methods as compare_growth_methods
    from pyport.growth.outcome import growth_outcome as growth_outcome
    from pyport.marginal.designs import compare_designs as compare_designs
    from pyport.marginal.geeglm import geeglm as geeglm
    from pyport.marginal.sampling import sampling_design as sampling_design
    from pyport.marginal.sor import compare_sor as compare_sor
    from pyport.marginal.sor import sor as sor
    from pyport.mixed.glmer import glmer as glmer
    from pyport.mixed.lmer import lmer as lmer
    from pyport.parity.audit import audit as audit
    from pyport.parity.export.stored import read_report as read_report
    from pyport.parity.plan import audit_plan as audit_plan
    from pyport.parity.saved.translation import from_r as from_r
    from pyport.parity.validation import validate as validate
    from pyport.regression.models import glm as glm
    from pyport.regression.models import lm as lm
    from pyport.resampling.bootstrap import bootstrap as bootstrap
    from pyport.resampling.performance import simsum as simsum
    from pyport.resampling.study import study as study
    from pyport.results.comparison import anova as anova
    from pyport.results.fit import Fit as Fit
    from pyport.results.marginal_means import emmeans as emmeans
    from pyport.survey.scalings import compare_scalings as compare_scalings
    from pyport.survey.svymix import svymix as svymix
    from pyport.survey.weights import scale_weights as scale_weights
    from pyport.twin.ace import ace as ace
    from pyport.twin.bayes import ace_bayes as ace_bayes
    from pyport.twin.wide import twins_from_wide as twins_from_wide

MODELS: tuple[str, ...] = ("lm", "glm", "lmer", "glmer", "svymix", "geeglm", "sor", "ace", "ace_bayes")
MODELS += ("growth_outcome", "growth_norms", "gamlss", "lms")  # The names of the fitting functions.

# Loaded on first use, so that a program pays only for the models it fits.
_HOMES = {
    "Fit": "results.fit",
    "ace": "twin.ace",
    "ace_bayes": "twin.bayes",
    "anova": "results.comparison",
    "audit": "parity.audit",
    "audit_plan": "parity.plan",
    "bootstrap": "resampling.bootstrap",
    "compare_designs": "marginal.designs",
    "compare_growth_methods": "growth.outcome",
    "compare_norms": "growth.norm_comparison",
    "compare_scalings": "survey.scalings",
    "compare_sor": "marginal.sor",
    "dataset": "data.examples",
    "distribution": "centiles.distributions",
    "emmeans": "results.marginal_means",
    "from_r": "parity.saved.translation",
    "gamlss": "centiles.gamlss",
    "geeglm": "marginal.geeglm",
    "glm": "regression.models",
    "glmer": "mixed.glmer",
    "growth_norms": "growth.norms",
    "growth_outcome": "growth.outcome",
    "lm": "regression.models",
    "lmer": "mixed.lmer",
    "lms": "centiles.lms",
    "lms_zscores": "centiles.tables",
    "read": "data.files",
    "read_report": "parity.export.stored",
    "sampling_design": "marginal.sampling",
    "scale_weights": "survey.weights",
    "simsum": "resampling.performance",
    "sor": "marginal.sor",
    "study": "resampling.study",
    "svymix": "survey.svymix",
    "twins_from_wide": "twin.wide",
    "validate": "parity.validation",
    "with_contrasts": "column_contrasts",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pyport' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"pyport.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
