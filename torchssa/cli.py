"""The command line: arguments in, one front-door call, files out."""

import sys
import time
import warnings
from pathlib import Path
from typing import Annotated

import typer

import torchssa as ts

MAX_POINTS = 10_000_000

app = typer.Typer(
    help="Exact stochastic simulation of cohorts of cells.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Source = Annotated[
    str, typer.Argument(metavar="MODEL", help="A TOML or SBML file, or a bundled example's name.")
]
SystemSize = Annotated[float | None, typer.Option(help="SBML: molecules in one unit of amount.")]
Boundary = Annotated[list[str] | None, typer.Option(help="SBML: species to hold fixed, as A,B.")]
Combinatorial = Annotated[
    bool, typer.Option("--combinatorial", help="SBML: read k*S*S as k*S*(S - 1).")
]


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


@app.command()
def simulate(
    source: Source,
    t_end: Annotated[float, typer.Option(help="The last output time.")],
    points: Annotated[
        int, typer.Option(min=1, max=MAX_POINTS, help="Output times, evenly spaced from 0.")
    ] = 101,
    cells: Annotated[int, typer.Option(help="The number of cells.")] = 1_000,
    seed: Annotated[
        int | None, typer.Option(help="By default a fresh one, which is shown.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write the cohort to a .nc or .csv file.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw it to a .png, .pdf or .svg file.")] = None,
    record: Annotated[list[str] | None, typer.Option(help="Species to keep, as A,B.")] = None,
    parameters: Annotated[list[str] | None, typer.Option(help="Values, as k=2,n=3.")] = None,
    initial: Annotated[list[str] | None, typer.Option(help="Initial counts, as A=10,B=0.")] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda, cuda:1 and so on.")] = "cpu",
    method: Annotated[str, typer.Option(help="auto, generated, table or torch.")] = "auto",
    threads: Annotated[int | None, typer.Option(help="CPU threads; by default all cores.")] = None,
    max_events: Annotated[float | None, typer.Option(help="The most firings in a cell.")] = None,
    progress: Annotated[bool | None, typer.Option(help="By default on long runs.")] = None,
    system_size: SystemSize = None,
    boundary: Boundary = None,
    combinatorial: Combinatorial = False,
) -> None:
    """Simulate a cohort of cells, and show the mean and spread at the last time."""
    if not 0 < t_end < float("inf"):
        raise typer.BadParameter("must be a finite time after 0.", param_hint="--t-end")
    if out:
        from torchssa.formats import files, results

        files.check_destination(out, results.SUFFIXES)
    if plot:
        from torchssa.formats import files
        from torchssa.plots import figures

        files.check_destination(plot, figures.SUFFIXES)
    model = ts.load_model(
        source, system_size=system_size, boundary=_names(boundary), combinatorial=combinatorial
    )
    began = time.perf_counter()
    cohort = ts.simulate(
        model,
        [t_end * point / (points - 1) for point in range(points - 1)] + [t_end],
        cells,
        seed=seed,
        device=device,
        parameters=_values(parameters, "--parameters"),
        initial=_values(initial, "--initial"),
        record=_names(record) or None,
        method=method,
        threads=threads,
        max_events=max_events,
        progress=progress,
    )
    seconds = time.perf_counter() - began
    if out:
        cohort.save(out)
    if plot:
        figures.save_figure(cohort.plot(_names(record)[:50] or None), plot)
    _report(cohort, seconds)
    for path in filter(None, (out, plot)):
        print(f"Wrote {path}")


@app.command()
def inspect(
    source: Source,
    system_size: SystemSize = None,
    boundary: Boundary = None,
    combinatorial: Combinatorial = False,
    kernel: Annotated[bool, typer.Option("--kernel", help="Show its generated source.")] = False,
) -> None:
    """Check a model, and show what it was read as."""
    from torchssa.model.description import describe
    from torchssa.simulation.plan import kernel_source

    model = ts.load_model(
        source, system_size=system_size, boundary=_names(boundary), combinatorial=combinatorial
    )
    print(kernel_source(model) if kernel else describe(model))


def _names(options: list[str] | None) -> list[str]:
    return [name.strip() for option in options or [] for name in option.split(",") if name.strip()]


def _values(options: list[str] | None, flag: str) -> dict[str, float]:
    values = {}
    for pair in _names(options):
        name, _, value = (part.strip() for part in pair.partition("="))
        if name in values:
            raise typer.BadParameter(f"{name!r} is given twice.", param_hint=flag)
        try:
            values[name] = float(value)
        except ValueError:
            raise typer.BadParameter(f"write NAME=NUMBER, not {pair!r}.", param_hint=flag) from None
    return values


def _report(cohort: "ts.Cohort", seconds: float) -> None:
    run, names = cohort.run, cohort.species[:20]
    print(
        f"{cohort.cells:,} cells of {run.model.name}: {int(cohort.events.sum()):,} events in "
        f"{seconds:.2f} s (seed {run.seed}, method {run.method}, {run.device})"
    )
    title = f"At t = {float(cohort.times[-1]):g}"
    width = max(map(len, [title, *names]))
    print(f"{title:{width}} {'mean':>12} {'sd':>12}")
    for name in names:
        last = cohort[name][:, -1].double()
        print(f"{name:{width}} {float(last.mean()):12.6g} {float(last.std(correction=0)):12.6g}")
    if len(names) < len(cohort.species):
        print(f"and {len(cohort.species) - len(names)} more")


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app(prog_name="torchssa")
    except ts.Error as error:
        sys.exit(f"error: {error}")
