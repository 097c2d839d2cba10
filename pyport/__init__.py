"""R's multilevel and epidemiological models, native in Python, audited against R."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from pyport._version import __version__ as __version__
from pyport.errors import CheckpointError as CheckpointError
from pyport.errors import ConvergenceWarning as ConvergenceWarning
from pyport.errors import DataError as DataError
from pyport.errors import DataWarning as DataWarning
from pyport.errors import FormulaError as FormulaError
from pyport.errors import LimitError as LimitError
from pyport.errors import MissingPartError as MissingPartError
from pyport.errors import ModelError as ModelError
from pyport.errors import OptionError as OptionError
from pyport.errors import PyportError as PyportError
from pyport.errors import PyportWarning as PyportWarning
from pyport.errors import RankWarning as RankWarning
from pyport.errors import RecordingError as RecordingError
from pyport.errors import RError as RError
from pyport.errors import RNotFoundError as RNotFoundError
from pyport.errors import SeparationWarning as SeparationWarning
from pyport.errors import SingularFitWarning as SingularFitWarning
from pyport.errors import UnknownNameError as UnknownNameError
from pyport.hints import unknown_name
from pyport.registry import MODELS, fitting_function

if TYPE_CHECKING:
    from pyport.centiles.distributions import distribution as distribution
    from pyport.centiles.gamlss import gamlss as gamlss
    from pyport.centiles.lms import lms as lms
    from pyport.centiles.tables import lms_zscores as lms_zscores
    from pyport.column_contrasts import with_contrasts as with_contrasts
    from pyport.data.examples import dataset as dataset
    from pyport.data.files import read as read
    from pyport.fit.fit import Fit as Fit
    from pyport.fit.functions import anova as anova
    from pyport.fit.functions import bootstrap as bootstrap
    from pyport.fit.functions import emmeans as emmeans
    from pyport.growth.norm_comparison import compare_norms as compare_norms
    from pyport.growth.norms import growth_norms as growth_norms
    from pyport.growth.outcome import compare_growth_methods as compare_growth_methods
    from pyport.growth.outcome import growth_outcome as growth_outcome
    from pyport.marginal.designs import compare_designs as compare_designs
    from pyport.marginal.geeglm import geeglm as geeglm
    from pyport.marginal.sampling import sampling_design as sampling_design
    from pyport.marginal.sor import compare_sor as compare_sor
    from pyport.marginal.sor import sor as sor
    from pyport.migration.translation import from_r as from_r
    from pyport.mixed.glmer import glmer as glmer
    from pyport.mixed.lmer import lmer as lmer
    from pyport.parity.audit import audit as audit
    from pyport.parity.plan import audit_plan as audit_plan
    from pyport.parity.stored_reports import read_report as read_report
    from pyport.parity.validation import validate as validate
    from pyport.regression.models import glm as glm
    from pyport.regression.models import lm as lm
    from pyport.results.table import Table as Table
    from pyport.simulation.performance import simsum as simsum
    from pyport.simulation.study import study as study
    from pyport.survey.scalings import compare_scalings as compare_scalings
    from pyport.survey.svymix import svymix as svymix
    from pyport.survey.weights import scale_weights as scale_weights
    from pyport.twin.ace import ace as ace
    from pyport.twin.bayes import ace_bayes as ace_bayes
    from pyport.twin.wide import twins_from_wide as twins_from_wide

# Loaded on first use, like the models, so that a program pays only for what it uses.
_HOMES = {
    "Fit": "fit.fit",
    "Table": "results.table",
    "anova": "fit.functions",
    "audit": "parity.audit",
    "audit_plan": "parity.plan",
    "bootstrap": "fit.functions",
    "compare_designs": "marginal.designs",
    "compare_growth_methods": "growth.outcome",
    "compare_norms": "growth.norm_comparison",
    "compare_scalings": "survey.scalings",
    "compare_sor": "marginal.sor",
    "dataset": "data.examples",
    "distribution": "centiles.distributions",
    "emmeans": "fit.functions",
    "from_r": "migration.translation",
    "lms_zscores": "centiles.tables",
    "read": "data.files",
    "read_report": "parity.stored_reports",
    "sampling_design": "marginal.sampling",
    "scale_weights": "survey.weights",
    "simsum": "simulation.performance",
    "study": "simulation.study",
    "twins_from_wide": "twin.wide",
    "validate": "parity.validation",
    "with_contrasts": "column_contrasts",
}


def __getattr__(name: str) -> Any:
    if name in MODELS:
        globals()[name] = fitting_function(name)
    elif name in _HOMES:
        globals()[name] = getattr(import_module(f"pyport.{_HOMES[name]}"), name)
    else:
        # Tools probe modules for private names, and submodules are looked for here first. Neither needs a hint.
        is_probe = name.startswith("_") or find_spec(f"pyport.{name}" if name.isidentifier() else "pyport._")
        methods = [] if is_probe else dir(__getattr__("Fit"))
        raise unknown_name("pyport", name, __dir__(), {method: f"fit.{method}()" for method in methods})
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*(name for name in globals() if name.endswith(("Error", "Warning"))), *MODELS, *_HOMES})
