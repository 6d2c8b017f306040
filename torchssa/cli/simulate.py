"""`torchssa simulate`."""

import time
from pathlib import Path
from typing import Annotated

import typer

import torchssa as ts
from torchssa.cli.options import (
    Boundary,
    Combinatorial,
    Device,
    Plot,
    Progress,
    Seed,
    Source,
    SystemSize,
    check_outputs,
    initial_of,
    names,
    values,
    write,
)

MAX_POINTS = 10_000_000


def simulate(
    source: Source,
    t_end: Annotated[float, typer.Option(help="The last output time.")],
    points: Annotated[
        int, typer.Option(min=1, max=MAX_POINTS, help="Output times, evenly spaced from 0.")
    ] = 101,
    cells: Annotated[int, typer.Option(help="The number of cells.")] = 1_000,
    seed: Seed = None,
    out: Annotated[
        Path | None, typer.Option(help="Write the cohort to a .nc or .csv file.")
    ] = None,
    plot: Plot = None,
    record: Annotated[list[str] | None, typer.Option(help="Species to keep, as A,B.")] = None,
    parameters: Annotated[list[str] | None, typer.Option(help="Values, as k=2,n=3.")] = None,
    initial: Annotated[list[str] | None, typer.Option(help="As A=10,B=0, or stationary.")] = None,
    device: Device = "cpu",
    method: Annotated[str, typer.Option(help="auto, generated, table or torch.")] = "auto",
    threads: Annotated[int | None, typer.Option(help="CPU threads; by default all cores.")] = None,
    max_events: Annotated[float | None, typer.Option(help="The most firings in a cell.")] = None,
    progress: Progress = None,
    system_size: SystemSize = None,
    boundary: Boundary = None,
    combinatorial: Combinatorial = False,
) -> None:
    """Simulate a cohort of cells, and show the mean and spread at the last time."""
    if not 0 < t_end < float("inf"):
        raise typer.BadParameter("must be a finite time after 0.", param_hint="--t-end")
    check_outputs(out, plot)
    model = ts.load_model(
        source, system_size=system_size, boundary=names(boundary), combinatorial=combinatorial
    )
    began = time.perf_counter()
    cohort = ts.simulate(
        model,
        [t_end * point / (points - 1) for point in range(points - 1)] + [t_end],
        cells,
        seed=seed,
        device=device,
        parameters=values(parameters, "--parameters"),
        initial=initial_of(initial),
        record=names(record) or None,
        method=method,
        threads=threads,
        max_events=max_events,
        progress=progress,
    )
    seconds = time.perf_counter() - began
    _report(cohort, seconds)
    write(cohort, out, plot, lambda: cohort.plot(names(record)[:50] or None))


def _report(cohort: "ts.Cohort", seconds: float) -> None:
    run, shown = cohort.run, cohort.species[:20]
    print(
        f"{cohort.cells:,} cells of {run.model.name}: {int(cohort.events.sum()):,} events in "
        f"{seconds:.2f} s (seed {run.seed}, method {run.method}, {run.device})"
    )
    title = f"At t = {float(cohort.times[-1]):g}"
    width = max(map(len, [title, *shown]))
    print(f"{title:{width}} {'mean':>12} {'sd':>12}")
    for name in shown:
        last = cohort[name][:, -1].double()
        print(f"{name:{width}} {float(last.mean()):12.6g} {float(last.std(correction=0)):12.6g}")
    if len(shown) < len(cohort.species):
        print(f"and {len(cohort.species) - len(shown)} more")
