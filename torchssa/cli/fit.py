"""`torchssa fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import torchssa as ts
from torchssa.cli.options import (
    Boundary,
    Combinatorial,
    Device,
    Plot,
    Progress,
    Seed,
    Sheet,
    Source,
    SystemSize,
    TimeColumn,
    TimeScale,
    Where,
    check_choice,
    check_outputs,
    filters,
    names,
    pairs,
    values,
    write,
)


def fit(
    source: Source,
    data: Annotated[Path, typer.Argument(help="Snapshots, traces or paths: a table or .nc file.")],
    unknown: Annotated[list[str], typer.Option(help="Parameters and varying names, as k,R.")],
    t_end: Annotated[
        float | None, typer.Option(help="For paths: when observation stopped.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write draws to .nc, or the summary to .csv.")
    ] = None,
    plot: Plot = None,
    plot_kind: Annotated[
        str, typer.Option(help="marginals, traces, predictive or cells.")
    ] = "marginals",
    kind: Annotated[
        str | None, typer.Option(help="snapshots, traces or paths; by default guessed.")
    ] = None,
    method: Annotated[str, typer.Option(help="auto, fsp, simulation, particle or lna.")] = "auto",
    initial: Annotated[str | None, typer.Option(help="stationary, to start from that law.")] = None,
    restarts: Annotated[int, typer.Option(help="Starts in each round of the optimiser.")] = 4,
    chains: Annotated[int | None, typer.Option(help="Chains, run as one batch.")] = None,
    draws: Annotated[int | None, typer.Option(help="By default until they converge.")] = None,
    warmup: Annotated[int | None, typer.Option(help="Iterations before the draws.")] = None,
    thin: Annotated[int, typer.Option(help="Iterations for each draw.")] = 1,
    start: Annotated[list[str] | None, typer.Option(help="Starting values, as k=2,R=50.")] = None,
    sampler: Annotated[str, typer.Option(help="adaptive, map or batmh.")] = "adaptive",
    particles: Annotated[int | None, typer.Option(help="For each cell of traces.")] = None,
    checkpoint: Annotated[Path | None, typer.Option(help="Save to it, and resume from it.")] = None,
    seed: Seed = None,
    device: Device = "cpu",
    progress: Progress = None,
    time_column: TimeColumn = None,
    cell: Annotated[str | None, typer.Option(help="The cell column.")] = None,
    time_scale: TimeScale = 1,
    columns: Annotated[list[str] | None, typer.Option(help="Columns to keep, as A,gfp=B.")] = None,
    where: Where = None,
    wide: Annotated[str | None, typer.Option(help="What a wide table's columns measure.")] = None,
    sheet: Sheet = None,
    system_size: SystemSize = None,
    boundary: Boundary = None,
    combinatorial: Combinatorial = False,
) -> None:
    """Infer rates and cell-to-cell variability."""
    check_outputs(out, plot)
    check_choice(plot_kind, ("marginals", "traces", "predictive", "cells"), "--plot-kind")
    check_choice(kind or "paths", ("snapshots", "traces", "paths"), "--kind")
    model = ts.load_model(
        source, system_size=system_size, boundary=names(boundary), combinatorial=combinatorial
    )
    kept = {name: new or name for name, new in pairs(columns, "--columns").items()}
    layout = {"time": time_column, "cell": cell, "columns": kept, "where": filters(where)}
    layout |= {"wide": wide, "sheet": sheet}
    reading = {key: value for key, value in layout.items() if value}
    measured = _read(
        data, kind, t_end, reading | ({} if time_scale == 1 else {"time_scale": time_scale})
    )
    print(f"Read {measured!r}")
    posterior = ts.fit(
        model,
        measured,
        names(unknown),
        method=method,
        initial=initial,
        restarts=restarts,
        particles=particles,
        checkpoint=checkpoint,
        chains=chains,
        draws=draws,
        warmup=warmup,
        thin=thin,
        start=values(start, "--start"),
        sampler=sampler,
        seed=seed,
        device=device,
        progress=progress,
    )
    print(posterior)
    write(posterior, out, plot, lambda: posterior.plot(plot_kind))


def _read(path: Path, kind: str | None, t_end: float | None, options: dict[str, Any]) -> Any:
    from torchssa.formats.guessing import read_measurements

    if path.suffix.lower() == ".nc":
        saved = ts.load(path)
        if options or t_end not in (None, getattr(saved, "t_end", None)):
            raise typer.BadParameter("the options for tables do not apply to a .nc file.")
        return saved
    kind = kind or ("paths" if t_end is not None else None)
    if kind != "paths":
        return read_measurements(path, kind, options)
    if t_end is None or "wide" in options:
        raise typer.BadParameter(
            "paths are a long table, with the time when observation stopped.", param_hint="--t-end"
        )
    return ts.read_paths(path, t_end, **options)
