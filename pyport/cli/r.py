"""`pyport r`: the R that audits run."""

from pathlib import Path

import click

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.group()
def r() -> None:
    """Install and check the R that audits run."""


@r.command()
@click.option("--channel", default="conda-forge", show_default=True, help="Or the address of a mirror of it.")
@click.option("--force", is_flag=True, help="Replace an existing installation.")
@click.option("--save", type=_FOLDER, help="Only download the packages, into this folder.")
@click.option("--platform", help="With --save: that of the other machine, such as linux-64, osx-arm64 or win-64.")
@click.option("--from", "source", type=_FOLDER, help="Install from a folder that --save made, with no network.")
@click.pass_context
def install(
    context: click.Context, channel: str, force: bool, save: Path | None, platform: str | None, source: Path | None
) -> None:
    """Install a pinned R, its packages and rpy2 into your cache folder."""
    from pyport.parity import installation

    if platform and not save:
        raise click.UsageError("--platform needs --save FOLDER.")
    channel = installation.folder_channel(source) if source else channel
    if save:
        installation.save_packages(save, channel, platform)
        print(f"Saved. Copy {save} to the other machine, and run there: pyport r install --from FOLDER")
        return
    print(f"Setting up R in {installation.managed_installation().prefix}", flush=True)
    installation.install(channel, force)
    context.invoke(status)


@r.command()
def status() -> None:
    """Start the R that audits would use, and print its versions."""
    from pyport.parity.installation import find_installation
    from pyport.parity.session import r_versions

    found = find_installation()
    versions = r_versions()
    print(f"R is ready: {found}")
    print(", ".join(f"{name} {version}" for name, version in versions.items()))
