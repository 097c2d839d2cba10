"""Commands and their options. Heavy imports wait until a command needs them, so that `--help` is quick."""

import inspect
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import pyport
from pyport.cli import study
from pyport.cli.output import Format, FormatOption, print_records
from pyport.errors import ModelError

app = typer.Typer(
    help="R's multilevel and epidemiological models, native in Python, audited against R.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
r_app = typer.Typer(help="Manage the R that audits run.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(r_app, name="r")
app.add_typer(study.app, name="study")


class Model(StrEnum):
    lm = "lm"
    glm = "glm"
    lmer = "lmer"
    glmer = "glmer"
    svymix = "svymix"
    growth_outcome = "growth_outcome"
    growth_norms = "growth_norms"
    gamlss = "gamlss"
    geeglm = "geeglm"
    sor = "sor"
    ace = "ace"
    ace_bayes = "ace_bayes"


def _read_pairs(pairs: list[str], option: str, form: str) -> dict[str, str]:
    if malformed := [pair for pair in pairs if "=" not in pair]:
        raise ModelError(f"{option} {malformed[0]!r} must be {form}.")
    return dict(pair.rsplit("=", 1) for pair in pairs)


def _number_if_any(text: str | None) -> float | str | None:
    try:
        return float(text or "")
    except ValueError:
        return text


def _fit(
    model: Annotated[Model, typer.Argument(help="The kind of model.")],
    formula: Annotated[str, typer.Argument(help="An R formula, such as 'y ~ x + (1 | g)'.")],
    file: Annotated[str, typer.Argument(help="A delimited text file, or an example: sleepstudy or cbpp.")],
    reml: Annotated[bool | None, typer.Option("--reml/--ml", help="lmer: the likelihood to maximise.")] = None,
    family: Annotated[str | None, typer.Option(help="Such as binomial or poisson.")] = None,
    link: Annotated[str | None, typer.Option(help="glm, glmer: by default the family's own.")] = None,
    variance: Annotated[str | None, typer.Option(help="glm: the variance function of --family quasi.")] = None,
    nagq: Annotated[int | None, typer.Option(help="glmer, svymix: quadrature nodes; 1 is Laplace.")] = None,
    robust: Annotated[str | None, typer.Option(help="lm, glm: HC0, HC1, HC2 or HC3 errors.")] = None,
    cluster: Annotated[str | None, typer.Option(help="lm, glm, svymix: the column by which to cluster errors.")] = None,
    weights: Annotated[str | None, typer.Option(help="A column or R expression. Survey weights need svymix.")] = None,
    cluster_weights: Annotated[
        list[str] | None, typer.Option(help="svymix: COLUMN, or GROUP=COLUMN for each level.")
    ] = None,
    scale: Annotated[str | None, typer.Option(help="svymix: A, B or none.")] = None,
    errors: Annotated[str | None, typer.Option(help="svymix: wemix, stata or full; geeglm: robust or naive.")] = None,
    strata: Annotated[str | None, typer.Option(help="svymix: a column.")] = None,
    psu: Annotated[str | None, typer.Option(help="svymix: sampling units above the top level.")] = None,
    outcome: Annotated[str | None, typer.Option(help="growth_outcome: a formula, such as 'bp ~ 1'.")] = None,
    method: Annotated[str | None, typer.Option(help="growth_outcome, svymix, sor: the estimator.")] = None,
    id: Annotated[str | None, typer.Option(help="geeglm, sor: the subject.")] = None,
    corstr: Annotated[str | None, typer.Option(help="geeglm, sor: the working correlation.")] = None,
    waves: Annotated[str | None, typer.Option(help="geeglm, sor: the time of each row.")] = None,
    aux: Annotated[str | None, typer.Option(help="sor, growth_norms: the auxiliary variable's formula.")] = None,
    aux_family: Annotated[str | None, typer.Option(help="growth_norms: negbin, poisson, binomial or gaussian.")] = None,
    boxcox: Annotated[str | None, typer.Option(help="growth_norms: a power, or ml.")] = None,
    sigma_formula: Annotated[str | None, typer.Option(help="gamlss: such as '~ pb(age)'.")] = None,
    nu_formula: Annotated[str | None, typer.Option(help="gamlss: for the skewness.")] = None,
    tau_formula: Annotated[str | None, typer.Option(help="gamlss: for the kurtosis.")] = None,
    weight_type: Annotated[str | None, typer.Option(help="gamlss: sampling or frequency.")] = None,
    ratio: Annotated[str | None, typer.Option(help="sor: of the sampling probabilities; a number or a column.")] = None,
    probability: Annotated[str | None, typer.Option(help="sor: each subject's, for weighting.")] = None,
    pair: Annotated[str | None, typer.Option(help="ace, ace_bayes: the identifier that co-twins share.")] = None,
    zygosity: Annotated[str | None, typer.Option(help="ace, ace_bayes: a column of labels such as MZ and DZ.")] = None,
    code: Annotated[list[str] | None, typer.Option(help="ace, ace_bayes: CODE=MZ, DZ or none. Repeatable.")] = None,
    components: Annotated[str | None, typer.Option(help="ace, ace_bayes: ACE, ADE, AE, CE or E.")] = None,
    missing: Annotated[str | None, typer.Option(help="ace: fiml, twinwise or pairwise.")] = None,
    pooled: Annotated[bool | None, typer.Option("--pooled", help="ace, ace_bayes: one covariate distribution.")] = None,
    bounded: Annotated[bool | None, typer.Option("--bounded/--free", help="ace: keep components from zero up.")] = None,
    seed: Annotated[int | None, typer.Option(help="ace_bayes: repeats a run.")] = None,
    offset: Annotated[str | None, typer.Option(help="A column or R expression.")] = None,
    subset: Annotated[str | None, typer.Option(help="An R condition, such as 'age > 18'.")] = None,
    contrast: Annotated[list[str] | None, typer.Option(help="FACTOR=sum, helmert, poly or SAS. Repeatable.")] = None,
    encoding: Annotated[str, typer.Option(help="Of the file.")] = "utf-8",
) -> "pyport.Fit":
    from pyport.data.examples import EXAMPLES

    fitter = getattr(pyport, model)
    options: dict[str, Any] = {
        "reml": reml,
        "weights": weights,
        "offset": offset,
        "subset": subset,
        "family": family,
        "link": link,
    }
    options |= {"variance": variance, "nagq": nagq, "robust": robust, "cluster": cluster}
    options |= {"cluster_weights": cluster_weights, "scale": scale, "errors": errors, "strata": strata, "psu": psu}
    options |= {"outcome": outcome, "method": method, "pair": pair, "zygosity": zygosity, "codes": code}
    options |= {"model": components, "missing": missing, "pooled": pooled, "bounded": bounded, "seed": seed}
    options |= {"id": id, "corstr": corstr, "waves": waves, "aux": aux, "ratio": ratio, "probability": probability}
    options |= {"aux_family": aux_family, "boxcox": _number_if_any(boxcox), "weight_type": weight_type}
    options |= {"sigma_formula": sigma_formula, "nu_formula": nu_formula, "tau_formula": tau_formula}
    given = {name: value for name, value in options.items() if value is not None}
    parameters = dict(list(inspect.signature(fitter).parameters.items())[2:])
    if foreign := [name for name in given if name not in parameters]:
        flag = {"model": "components", "codes": "code"}.get(foreign[0], foreign[0].replace("_", "-"))
        raise ModelError(f"{model} has no option --{flag}.")
    if lacking := [name for name, own in parameters.items() if own.default is own.empty and name not in given]:
        raise ModelError(f"{model} needs --{lacking[0]}.")
    if code:
        given["codes"] = {
            key: None if value.lower() == "none" else value
            for key, value in _read_pairs(code, "--code", "CODE=MZ").items()
        }
    if scale:
        given["scale"] = None if scale.lower() == "none" else scale.upper()
    if cluster_weights:
        plain = len(cluster_weights) == 1 and "=" not in cluster_weights[0]
        given["cluster_weights"] = (
            cluster_weights[0] if plain else _read_pairs(cluster_weights, "--cluster-weights", "GROUP=COLUMN")
        )
    data = pyport.dataset(file) if file in EXAMPLES else pyport.read(file, encoding=encoding)
    return fitter(
        formula, data, contrasts=_read_pairs(contrast or [], "--contrast", "FACTOR=CONTRAST, such as dose=sum"), **given
    )


def _model_command(command: Any) -> None:
    """Register a command that takes a fit, giving it the arguments that make one."""
    model_parameters = inspect.signature(_fit).parameters
    own_parameters = list(inspect.signature(command).parameters.values())[1:]

    def run(**arguments: Any) -> None:
        command(_fit(**{name: arguments.pop(name) for name in model_parameters}), **arguments)

    run.__signature__ = inspect.Signature([*model_parameters.values(), *own_parameters])  # type: ignore[attr-defined]
    app.command(command.__name__, help=command.__doc__)(run)


@_model_command
def fit(fitted: "pyport.Fit", format: FormatOption = Format.text) -> None:
    """Fit a model and print its summary."""
    if format == Format.json:
        print_records(fitted.tidy())
    else:
        print(fitted.summary())


@_model_command
def audit(
    fitted: "pyport.Fit",
    format: FormatOption = Format.text,
    recording: Annotated[Path | None, typer.Option(help="Compare with this file of R's answers instead.")] = None,
    record: Annotated[bool, typer.Option("--record", help="Run R and save its answers as --recording.")] = False,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds after which R is stopped.")] = 1800,
) -> None:
    """Fit a model, refit it in R and compare. The exit status is 1 if anything differs."""
    report = pyport.audit(fitted, recording=recording, record=record, timeout=timeout)
    if format == Format.json:
        print_records(report.table())
    else:
        print(report)
    raise typer.Exit(0 if report.passed else 1)


@r_app.command()
def install(
    channel: Annotated[str, typer.Option(help="conda-forge, or the address of a mirror of it.")] = "conda-forge",
    force: Annotated[bool, typer.Option("--force", help="Replace an existing installation.")] = False,
) -> None:
    """Install a pinned R, its packages and rpy2 into your cache folder."""
    from pyport.parity import installation

    print(f"Setting up R in {installation.managed_installation().prefix}", flush=True)
    installation.install(channel, force)
    status()


@r_app.command()
def status() -> None:
    """Start the R that audits would use, and print its versions."""
    from pyport.parity.installation import OWN_PYTHON, find_installation
    from pyport.parity.session import r_versions

    found = find_installation()
    versions = r_versions()
    print(f"R is ready: {found.prefix or f'{found.python}, from {OWN_PYTHON}'}")
    print(", ".join(f"{name} {version}" for name, version in versions.items()))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"pyport {pyport.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass
