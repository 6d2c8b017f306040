"""The command line: arguments in, one front-door call, files out."""

import gc
import sys
import warnings
from typing import Annotated

import typer

import torchssa as ts
from torchssa.cli import fit, inspect, regulator, simulate

app = typer.Typer(
    help="Simulate cohorts of cells exactly, and infer their kinetics.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for _command in (simulate.simulate, simulate.join, fit.fit, regulator.regulator, inspect.inspect):
    app.command()(_command)


def _show_version(asked: bool) -> None:
    if asked:
        print(ts.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # Searching torch's objects for cycles, as they load and again at exit, takes most of a second.
    gc.set_threshold(200_000)
    try:
        app(prog_name="torchssa")
    except ts.Error as error:
        sys.exit(f"error: {error}")
    finally:
        gc.freeze()
