"""Each model's options on the command line. They are listed here, so that `--help` need not import the models."""

from collections.abc import Callable
from typing import Any

import click

import pyport
from pyport.cli.output import require_distinct
from pyport.options import without_none


def _option(flags: str, help: str, **settings: Any) -> click.Option:
    """One that is not given stays None, which leaves the function's own default."""
    return click.Option(
        flags.split(), help=help, **settings if settings.get("required") else settings | {"default": None}
    )


def _choice(flags: str, choices: str, help: str, **settings: Any) -> click.Option:
    """The first choice is the default."""
    ending = "" if settings.get("required") else f" [default: {choices.split()[0]}]"
    kind = click.Choice(choices.split(), case_sensitive=False)
    return _option(flags, help + ending, type=kind, metavar="|".join(choices.split()), **settings)


def _column(flags: str, help: str, **settings: Any) -> click.Option:
    return _option(flags, help, metavar="COLUMN", **settings)


def _mapping(_context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Any:
    if option.name == "cluster_weights" and len(pairs) == 1 and "=" not in pairs[0]:
        return pairs[0]
    if malformed := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"{malformed[0]!r} must be {option.metavar}.")
    return dict(pair.rsplit("=", 1) for pair in pairs) or None


def _pairs(flags: str, form: str, help: str) -> click.Option:
    return _option(flags, f"{help} Repeatable.", metavar=form, multiple=True, callback=_mapping)


def _number_or_text(_context: click.Context, _option: click.Parameter, text: str | None) -> float | str | None:
    try:
        return float(text or "")
    except ValueError:
        return text


def _one_or_more(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> Any:
    return values[0] if len(values) == 1 else list(values) or None


def _contrasts(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> Any:
    named: dict[str, Any] = dict(text.rsplit("=", 1) for text in given if "=" in text)
    if defaults := [name.strip() for text in given if "=" not in text for name in text.split(",")]:
        named["."] = defaults
    return named or None


_CONTRASTS = _option(
    "--contrast contrasts",
    "treatment, sum, helmert, poly or SAS; without FACTOR, for all unordered factors. Repeatable.",
    metavar="[FACTOR=]CONTRAST",
    multiple=True,
    callback=_contrasts,
)
_SUBSET = _option("--subset", "The rows to use, such as 'age > 18'.", metavar="CONDITION")
_NA_ACTION = _choice("--na-action", "omit exclude fail", "What to do with incomplete rows.")
_ROWS = (_CONTRASTS, _SUBSET, _NA_ACTION)
_OFFSET = _column("--offset", "Or an expression, added to the linear predictor.")
_PRECISIONS = _column("--weights", "Precisions. Survey weights need svymix.")
_PRIOR_WEIGHTS = _column("--weights", "Prior weights, or binomial trials. Survey weights need svymix.")
_LINK = _option("--link", "Such as probit or log. By default the family's own.")
_ROBUST = (
    _option(
        "--robust",
        "Errors that allow unequal variances.",
        type=click.Choice(["HC0", "HC1", "HC2", "HC3"], False),
        metavar="HC0|HC1|HC2|HC3",
    ),
    _column("--cluster", "Cluster the errors by this."),
)
_PANEL = (
    _column("--id", "The subject.", required=True),
    _column("--waves", "The time of each row. By default, their order."),
)
_TWINS = (
    _column("--pair", "The identifier that co-twins share.", required=True),
    _column("--zygosity", "Labels such as MZ and DZ.", required=True),
    _pairs("--code codes", "CODE=MZ|DZ|none", "The meaning of another zygosity code."),
    _choice("--components model", "ACE ADE AE CE E", "The parts of the variance."),
    _option("--pooled", "One distribution of incomplete covariates for both zygosities.", is_flag=True),
)
_CENTILE_WEIGHTS = (
    _column("--weights", "Of the rows."),
    _choice("--weight-type", "sampling frequency", "What the weights are."),
)
_CENTILE_FAMILIES = "BCCG NO BCCGo BCT BCTo BCPE BCPEo"

# A line of help, a formula, and the options, each named after its Python argument.
MODELS: dict[str, tuple[str, str, tuple[click.Option, ...]]] = {
    "lm": ("Linear regression.", "y ~ x + group", (_PRECISIONS, _OFFSET, *_ROBUST, *_ROWS)),
    "glm": (
        "Generalised linear regression.",
        "y ~ x + group",
        (
            _choice(
                "--family",
                "gaussian binomial poisson negbin Gamma quasibinomial quasipoisson quasi",
                "Of the response.",
            ),
            _LINK,
            _option("--variance", "For quasi: constant, mu, mu^2 or mu(1-mu)."),
            *(_PRIOR_WEIGHTS, _OFFSET, *_ROBUST, *_ROWS),
        ),
    ),
    "lmer": (
        "Linear mixed model.",
        "y ~ x + (x | subject)",
        (_option("--reml/--ml", "The likelihood to maximise. [default: reml]"), _PRECISIONS, _OFFSET, *_ROWS),
    ),
    "glmer": (
        "Generalised linear mixed model.",
        "y ~ x + (1 | clinic)",
        (
            _choice("--family", "binomial poisson negbin", "Of the response.", required=True),
            _LINK,
            _option("--nagq", "Quadrature nodes; 1 is Laplace's approximation. [default: 1]", type=int),
            *(_PRIOR_WEIGHTS, _OFFSET, *_ROWS),
        ),
    ),
    "svymix": (
        "Multilevel model with design weights.",
        "y ~ x + (1 | school)",
        (
            _column("--weights", "Each row's, given its cluster."),
            _pairs(
                "--cluster-weights",
                "[GROUP=]COLUMN",
                "Each cluster's, given the level above; or 1 if all had the same chance.",
            ),
            _choice(
                "--scale",
                "auto A B none",
                "Scale row weights to the cluster's size, its effective size, or not. auto: A if multilevel.",
            ),
            _choice("--family", "gaussian binomial poisson", "Of the response."),
            _choice("--errors", "wemix stata full model", "The convention for standard errors."),
            _choice("--method", "ml mql1 mql2 pql1 pql2", "The estimator."),
            _option("--nagq", "Quadrature nodes. By default raised until the estimates settle.", type=int),
            _column("--cluster", "The clusters, if the formula has no random term."),
            _column("--strata", "Of the sampling units."),
            _column("--psu", "Sampling units above the model's top level."),
            *(_OFFSET, *_ROWS),
        ),
    ),
    "geeglm": (
        "Generalised estimating equations.",
        "y ~ x + year",
        (
            *_PANEL,
            _choice("--family", "gaussian binomial poisson Gamma", "Of the response."),
            _LINK,
            _choice("--corstr", "independence exchangeable ar1 unstructured", "The working correlation."),
            _choice("--errors", "robust naive", "The standard errors."),
            *(_PRIOR_WEIGHTS, _OFFSET, *_ROWS),
        ),
    ),
    "sor": (
        "Marginal model of a sample drawn on an auxiliary variable.",
        "y ~ x + year",
        (
            _option("--aux", "The first stage, such as 'z ~ x + y'.", metavar="FORMULA", required=True),
            _option("--ratio", "P(sampled | z = 1) / P(sampled | z = 0).", metavar="NUMBER|COLUMN", required=True),
            *_PANEL,
            _choice("--family", "binomial poisson gaussian", "Of the response."),
            _choice("--corstr", "independence exchangeable ar1", "The working correlation."),
            _choice("--method", "sor ipw ipw_modelled ipw_stabilised naive", "The estimator."),
            _column("--probability", "Each subject's chance of being sampled, for weighting with strata."),
            _option("--sigma-known", "Leave a normal outcome's variance out of the sandwich.", is_flag=True),
            *(_OFFSET, *_ROWS),
        ),
    ),
    "ace": (
        "Twin model, by maximum likelihood.",
        "y ~ age",
        (
            *_TWINS,
            _choice("--missing", "fiml twinwise pairwise", "Model incomplete covariates, or drop twins or pairs."),
            _option("--bounded/--free", "Keep the components from being negative. [default: bounded]"),
            _option("--liability/--continuous", "By default, a liability for an ordered or two-valued phenotype."),
            *_ROWS,
        ),
    ),
    "ace_bayes": (
        "Bayesian twin model.",
        "y ~ age + smoker",
        (
            *_TWINS,
            _option("--chains", "[default: 4]", type=int),
            _option("--draws", "Kept from each chain. [default: 2000]", type=int),
            _option("--warmup", "Discarded from each chain. [default: 300]", type=int),
            _option("--seed", "Repeats a run.", type=int),
            _option("--jobs n_jobs", "Workers; -1 uses every core. [default: 1]", type=int),
            _option("--progress/--no-progress", "Show a progress bar. [default: progress]"),
            *_ROWS,
        ),
    ),
    "growth_outcome": (
        "The effect of growth on a later outcome.",
        "height ~ age + (age | id)",
        (
            _option("--outcome", "Such as 'bp ~ sex'.", metavar="FORMULA", required=True),
            _choice("--method", "sem bivariate mlm_inflated mlm ols simple", "The estimator."),
            *_ROWS,
        ),
    ),
    "growth_norms": (
        "Growth norms from a two-stage sample.",
        "y ~ age + (age | id)",
        (
            _option("--aux", "A screening score, or its formula. Repeatable.", multiple=True, callback=_one_or_more),
            _choice(
                "--aux-family",
                "negbin poisson binomial gaussian",
                "Of all scores, or once for each.",
                multiple=True,
                callback=_one_or_more,
            ),
            _option("--zero-skew/--no-zero-skew", "Make a Gaussian score symmetric. [default: zero-skew]"),
            _option(
                "--missingness", "Add an equation for being sampled, which usually biases the norms.", is_flag=True
            ),
            _option("--weights", "Instead of --aux: a column, or a selection model such as '~ score'."),
            _option("--corrected", "Allow in the errors for estimating the weights.", is_flag=True),
            _option("--boxcox", "Transform the measurements.", metavar="POWER|ml", callback=_number_or_text),
            _CONTRASTS,
        ),
    ),
    "gamlss": (
        "Centiles: a formula for each parameter of a distribution.",
        "bmi ~ pb(age)",
        (
            _choice("--family", _CENTILE_FAMILIES, "A final o gives the median a log link."),
            *(
                _option(f"--{name}-formula", "Such as '~ pb(age)'. [default: ~ 1]", metavar="FORMULA")
                for name in ("sigma", "nu", "tau")
            ),
            *(*_CENTILE_WEIGHTS, *_ROWS),
        ),
    ),
    "lms": (
        "Centiles: the best of several families, each smooth in age.",
        "bmi ~ age",
        (
            _option(
                "--family families",
                "One to try. Repeatable. [default: NO, BCCGo, BCPEo, BCTo]",
                multiple=True,
                callback=_one_or_more,
            ),
            _option(
                "--power", "Smooth in this power of age. [default: 1]", metavar="POWER|search", callback=_number_or_text
            ),
            _option("--k", "The penalty on each degree of freedom. [default: 2]", type=float),
            *(*_CENTILE_WEIGHTS, _SUBSET, _NA_ACTION),
        ),
    ),
}
READING = (
    _option("--encoding", "Of the file, such as cp1252. [default: utf-8]"),
    _option("--table", "The sheet or data frame, if the file holds several.", metavar="NAME"),
    _option("--header", "The line that names the columns, from 1.", type=int, metavar="LINE"),
    _option("--day-first/--month-first", "How to read dates such as 01/02/2024."),
)


def model_command(model: str, own: tuple[click.Option, ...], action: Callable[..., None]) -> click.Command:
    """Return the command that fits a model, and passes the fit and its `own` options to `action`."""
    description, example, options = MODELS[model]

    def run(formula: str, file: str, **arguments: Any) -> None:
        from pyport.data.examples import open_data

        require_distinct([file, arguments.get("recording")], arguments)
        data = open_data(file, **{str(option.name): arguments.pop(str(option.name)) for option in READING})
        given = {str(option.name): arguments.pop(str(option.name)) for option in options}
        chosen = {name: without_none(name, value) for name, value in given.items() if value is not None}
        action(getattr(pyport, model)(formula, data, **chosen), **arguments)

    help = (
        f"{description}\n\nFORMULA is R's, such as '{example}'. FILE is delimited text; an Excel, Parquet, Stata, "
        "SPSS, SAS, RDS or RData file; or an example: sleepstudy or cbpp."
    )
    arguments = [click.Argument(["formula"]), click.Argument(["file"])]
    return click.Command(
        model, callback=run, params=[*arguments, *options, *READING, *own], help=help, short_help=description
    )
