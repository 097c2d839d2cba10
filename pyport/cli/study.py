"""`pyport study`: the published simulation designs."""

import inspect
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from pyport.cli.output import Format, FormatOption, print_records
from pyport.errors import DataError

app = typer.Typer(help="Run a published simulation study.", no_args_is_help=True, rich_markup_mode=None)


def _run(
    name: str,
    design: dict[str, Any],
    replicates: Annotated[int | None, typer.Option(help="Of each scenario; by default the study's own number.")] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same numbers with any --jobs.")] = 1,
    jobs: Annotated[int, typer.Option(help="Workers; -1 uses every core.")] = 1,
    format: FormatOption = Format.text,
    out: Annotated[Path | None, typer.Option(help="A new or empty folder for the tables and figures.")] = None,
    checkpoint: Annotated[Path | None, typer.Option(help="A folder from which a stopped run resumes.")] = None,
) -> None:
    if out:
        _require_empty(out)
    module = import_module(f"pyport.studies.{name}")
    design |= {} if replicates is None else {"replicates": replicates}
    result = module.run(**design, seed=seed, n_jobs=jobs, checkpoint=checkpoint)
    if format == Format.json:
        print_records(result.measures())
    else:
        print(getattr(module, "report", repr)(result))
    if out:
        from pyport.plots.canvas import save

        result.replicates.to_csv(out / "replicates.csv", index=False)
        result.measures().to_csv(out / "measures.csv", index=False)
        for title, figure in module.figures(result):
            save(figure, out / f"{title}.png")


def _require_empty(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if taken := [path.name for path in folder.iterdir() if path.suffix in (".csv", ".png")]:
            raise DataError(f"--out {folder} already holds {taken[0]}. Choose another folder, so that nothing is lost.")
    except OSError as error:
        raise DataError(f"Cannot write to --out {folder}: {error.strerror}.") from None


def _study_command(design: Callable[..., dict[str, Any]]) -> None:
    """Register a study by the function that declares its own options, adding those that all share."""
    own, shared = inspect.signature(design).parameters, list(inspect.signature(_run).parameters.values())[2:]

    def run(**arguments: Any) -> None:
        _run(design.__name__, design(**{name: arguments.pop(name) for name in own}), **arguments)

    run.__signature__ = inspect.Signature([*own.values(), *shared])  # type: ignore[attr-defined]
    app.command(design.__name__.replace("_", "-"), help=design.__doc__)(run)


@_study_command
def growth_outcome(
    sweep: Annotated[
        list[str] | None, typer.Option(help="sd_level, sd_slope, sd_error, correlation, sd_outcome or all. Repeatable.")
    ] = None,
    bootstrap: Annotated[int | None, typer.Option(help="Resamples for the bivariate method's intervals.")] = None,
) -> dict[str, Any]:
    """Six estimates of how growth affects a later outcome (Sayers et al., 2017). By default 1,000 replicates."""
    return {"sweeps": sweep or (), "bootstrap": bootstrap}


@_study_command
def survey_weights(
    design: Annotated[str, typer.Option(help="children, informative or both.")] = "both",
) -> dict[str, Any]:
    """Unweighted, raw and scaled weights in multilevel models (Carle, 2009). By default 100 replicates."""
    return {"design": design}


@_study_command
def twin_covariates(
    mechanism: Annotated[
        list[str] | None, typer.Option(help="MCAR, MAR or MNAR. Repeatable, like the next two.")
    ] = None,
    covariates: Annotated[list[int] | None, typer.Option(help="By default 2 to 5.")] = None,
    percent: Annotated[list[int] | None, typer.Option(help="Missing; by default 2, 6 and 10.")] = None,
) -> dict[str, Any]:
    """Twin models with missing covariates (Schwabe et al., 2016). By default 1,000 replicates."""
    chosen = {
        "mechanisms": [name.upper() for name in mechanism or ()],
        "covariates": covariates,
        "percentages": percent,
    }
    return {name: values for name, values in chosen.items() if values}


@_study_command
def auxiliary_sampling(
    outcome: Annotated[list[str] | None, typer.Option(help="free or severe. Repeatable; by default both.")] = None,
    feature: Annotated[
        list[str] | None, typer.Option(help="baseline, rare, weak-link, weak-dependence, saturated or strata.")
    ] = None,
) -> dict[str, Any]:
    """Sampling on an auxiliary variable, analysed by SOR (Schildcrout et al., 2018). By default 250 replicates."""
    return {name: values for name, values in {"outcomes": outcome, "features": feature}.items() if values}


@_study_command
def auxiliary_growth() -> dict[str, Any]:
    """Nine growth models for a two-stage sample (Vamvakas et al., 2021). By default 500 replicates."""
    return {}
