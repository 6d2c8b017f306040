"""`torchssa simulate` and `torchssa join`."""

import functools
import re
import time
from pathlib import Path
from typing import Annotated, Any

import typer

import torchssa as ts
from torchssa.cli.cluster import cluster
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
#: The most values of a species that are read back from a file for the report.
_MOST_READ = 2**24


def simulate(
    source: Source,
    t_end: Annotated[float, typer.Option(help="The last output time.")],
    points: Annotated[
        int, typer.Option(min=1, max=MAX_POINTS, help="Output times, evenly spaced from 0.")
    ] = 101,
    cells: Annotated[int, typer.Option(help="The number of cells.")] = 1_000,
    seed: Seed = None,
    out: Annotated[
        Path | None,
        typer.Option(help="A .nc file, which streams and resumes if repeated, or a .csv file."),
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
    summary: Annotated[
        bool, typer.Option("--summary", help="Keep only means, variances and histograms.")
    ] = False,
    bins: Annotated[int | None, typer.Option(help="The most bins in those histograms.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="A Dask scheduler's address.")] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Only share I of N, from 1; see join.")
    ] = None,
    system_size: SystemSize = None,
    boundary: Boundary = None,
    combinatorial: Combinatorial = False,
) -> None:
    """Simulate a cohort, and show its last mean and spread."""
    if not 0 < t_end < float("inf"):
        raise typer.BadParameter("must be a finite time after 0.", param_hint="--t-end")
    if bins is not None and not summary:
        raise typer.BadParameter("goes with --summary.", param_hint="--bins")
    streamed = out if out and out.suffix.lower() == ".nc" else None
    share = None if shard is None else _share(shard, streamed)
    check_outputs(out, plot)
    model = ts.load_model(
        source, system_size=system_size, boundary=names(boundary), combinatorial=combinatorial
    )
    verb: Any = functools.partial(ts.summarise, bins=bins) if summary else ts.simulate
    with cluster(scheduler) as executor:
        began = time.perf_counter()
        result = verb(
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
            executor=executor,
            out=streamed,
            shard=share,
        )
        _report(result, time.perf_counter() - began)
    if streamed:
        print(f"Wrote {streamed}")
    write(result, None if streamed else out, plot, lambda: result.plot(names(record)[:50] or None))


def join(
    shards: Annotated[list[Path], typer.Argument(help="The files of all shards, in any order.")],
    out: Annotated[Path, typer.Option(help="A .nc file; for summaries, also .csv.")],
    plot: Plot = None,
) -> None:
    """Put together the shards that simulate --shard wrote."""
    check_outputs(out, plot)
    began = time.perf_counter()
    result = ts.join(shards, out)
    _report(result, time.perf_counter() - began)
    print(f"Wrote {out}")
    write(result, None, plot, result.plot)


def _share(text: str, out: Path | None) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,18})/(\d{1,18})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise typer.BadParameter("write it as I/N, with I from 1 to N.", param_hint="--shard")
    if not out:
        raise typer.BadParameter("needs a .nc file of its own as --out.", param_hint="--shard")
    return int(match[1]), int(match[2])


def _report(result: Any, seconds: float) -> None:
    run, shown, cells = result.run, result.species[:20], result.cells
    summary, stored = isinstance(result, ts.Summary), hasattr(result, "read")
    if stored:
        events = sum(int(rows["events"].sum()) for rows in result.rows(0, ["events"]))
        cells = min(cells, max(1000, _MOST_READ // len(result.times)))
    else:
        events = result.events if summary else int(result.events.sum())
    share = f"shard {run.shard.index}/{run.shard.count}, " if run.shard else ""
    print(
        f"{result.cells:,} cells of {run.model.name}: {events:,} events in {seconds:.2f} s "
        f"({share}seed {run.seed}, method {run.method}, {run.device})"
    )
    title = f"At t = {float(result.times[-1]):g}"
    width = max(map(len, [title, *shown]))
    among = f"  (of the first {cells:,} cells)" * (cells < result.cells)
    print(f"{title:{width}} {'mean':>12} {'sd':>12}{among}")
    for name in shown:
        if summary:
            mean, sd = result.mean(name)[-1], result.variance(name)[-1].sqrt()
        else:
            last = result.read(name, slice(cells), slice(-1, None)) if stored else result[name]
            mean, sd = last[:, -1].double().mean(), last[:, -1].double().std(correction=0)
        print(f"{name:{width}} {float(mean):12.6g} {float(sd):12.6g}")
    if len(shown) < len(result.species):
        print(f"and {len(result.species) - len(shown)} more")
