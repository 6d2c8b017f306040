"""What the commands share: option types, their parsing, and writing results."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

Source = Annotated[
    str, typer.Argument(metavar="MODEL", help="A TOML or SBML file, or a bundled example's name.")
]
Seed = Annotated[int | None, typer.Option(help="By default a fresh one, which is shown.")]
Device = Annotated[str, typer.Option(help="cpu, cuda, cuda:1 and so on.")]
Progress = Annotated[bool | None, typer.Option(help="By default on long runs.")]
Plot = Annotated[Path | None, typer.Option(help="Draw to a .png, .pdf or .svg file.")]
TimeColumn = Annotated[str | None, typer.Option("--time", help="The time column.")]
TimeScale = Annotated[float, typer.Option(help="Multiplies the table's times.")]
Where = Annotated[list[str] | None, typer.Option(help="Rows to keep, as strain=wt,replicate=1+2.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]
SystemSize = Annotated[float | None, typer.Option(help="SBML: molecules in one unit of amount.")]
Boundary = Annotated[list[str] | None, typer.Option(help="SBML: species to hold fixed, as A,B.")]
Combinatorial = Annotated[
    bool, typer.Option("--combinatorial", help="SBML: read k*S*S as k*S*(S - 1).")
]


def names(options: list[str] | None) -> list[str]:
    # A comma inside brackets is part of a name, as in Sigma[a,b].
    parts = (part.strip() for option in options or [] for part in re.split(r",(?![^[]*\])", option))
    return [part for part in parts if part]


def pairs(options: list[str] | None, flag: str) -> dict[str, str]:
    found = {}
    for pair in names(options):
        name, _, value = (part.strip() for part in pair.partition("="))
        if name in found:
            raise typer.BadParameter(f"{name!r} is given twice.", param_hint=flag)
        found[name] = value
    return found


def filters(options: list[str] | None) -> dict[str, Any]:
    """Several values are joined by a plus between digits, as 1+2."""
    each = pairs(options, "--where").items()
    return {name: re.split(r"(?<=\d)\+(?=\d)", text) for name, text in each}


def values(options: list[str] | None, flag: str) -> dict[str, float]:
    try:
        return {name: float(value) for name, value in pairs(options, flag).items()}
    except ValueError:
        raise typer.BadParameter("write each as NAME=NUMBER.", param_hint=flag) from None


def initial_of(options: list[str] | None) -> str | dict[str, float]:
    return "stationary" if options == ["stationary"] else values(options, "--initial")


def check_choice(value: str, options: tuple[str, ...], flag: str) -> None:
    if value not in options:
        raise typer.BadParameter(
            f"use {', '.join(options[:-1])} or {options[-1]}.", param_hint=flag
        )


def check_outputs(out: Path | None, plot: Path | None) -> None:
    """Before the work, so that none is lost to a mistyped name."""
    from torchssa.formats import files

    if out:
        files.check_destination(out, files.RESULT_SUFFIXES)
    if plot:
        files.check_destination(plot, files.PLOT_SUFFIXES)


def write(result: Any, out: Path | None, plot: Path | None, draw: Callable[[], Any]) -> None:
    if out:
        result.save(out)
        print(f"Wrote {out}")
    if plot:
        from torchssa.plots.figures import save_figure

        save_figure(draw(), plot)
        print(f"Wrote {plot}")
