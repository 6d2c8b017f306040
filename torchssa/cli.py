"""The command line: arguments in, one front-door call, files out."""

import re
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import torchssa as ts

MAX_POINTS = 10_000_000

app = typer.Typer(
    help="Simulate cohorts of cells exactly, and infer their kinetics.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Source = Annotated[
    str, typer.Argument(metavar="MODEL", help="A TOML or SBML file, or a bundled example's name.")
]
Seed = Annotated[int | None, typer.Option(help="By default a fresh one, which is shown.")]
Device = Annotated[str, typer.Option(help="cpu, cuda, cuda:1 and so on.")]
Progress = Annotated[bool | None, typer.Option(help="By default on long runs.")]
Plot = Annotated[Path | None, typer.Option(help="Draw to a .png, .pdf or .svg file.")]
TimeColumn = Annotated[str | None, typer.Option("--time", help="The time column.")]
TimeScale = Annotated[float, typer.Option(help="Multiplies the table's times.")]
Where = Annotated[list[str] | None, typer.Option(help="Rows to keep, as strain=wt.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]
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
    seed: Seed = None,
    out: Annotated[
        Path | None, typer.Option(help="Write the cohort to a .nc or .csv file.")
    ] = None,
    plot: Plot = None,
    record: Annotated[list[str] | None, typer.Option(help="Species to keep, as A,B.")] = None,
    parameters: Annotated[list[str] | None, typer.Option(help="Values, as k=2,n=3.")] = None,
    initial: Annotated[list[str] | None, typer.Option(help="Initial counts, as A=10,B=0.")] = None,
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
    _check_outputs(out, plot)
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
    _report(cohort, seconds)
    _write(cohort, out, plot, lambda: cohort.plot(_names(record)[:50] or None))


@app.command()
def fit(
    source: Source,
    data: Annotated[Path, typer.Argument(help="Event paths: a table, or a .nc file of them.")],
    unknown: Annotated[list[str], typer.Option(help="Parameters and varying names, as k,R.")],
    t_end: Annotated[
        float | None, typer.Option(help="For a table: when observation stopped.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write draws to .nc, or the summary to .csv.")
    ] = None,
    plot: Plot = None,
    plot_kind: Annotated[str, typer.Option(help="marginals, traces or predictive.")] = "marginals",
    chains: Annotated[int, typer.Option(help="Chains, run as one batch.")] = 16,
    draws: Annotated[int | None, typer.Option(help="By default until they converge.")] = None,
    warmup: Annotated[int | None, typer.Option(help="Iterations before the draws.")] = None,
    thin: Annotated[int, typer.Option(help="Iterations for each draw.")] = 1,
    start: Annotated[list[str] | None, typer.Option(help="Starting values, as k=2,R=50.")] = None,
    sampler: Annotated[str, typer.Option(help="adaptive or batmh.")] = "adaptive",
    seed: Seed = None,
    device: Device = "cpu",
    progress: Progress = None,
    time_column: TimeColumn = None,
    cell: Annotated[str | None, typer.Option(help="The cell column.")] = None,
    time_scale: TimeScale = 1,
    columns: Annotated[list[str] | None, typer.Option(help="Columns to keep, as A,gfp=B.")] = None,
    where: Where = None,
    system_size: SystemSize = None,
    boundary: Boundary = None,
    combinatorial: Combinatorial = False,
) -> None:
    """Infer rates and cell-to-cell variability, and show the posterior's summary."""
    _check_outputs(out, plot)
    _check_choice(plot_kind, ("marginals", "traces", "predictive"), "--plot-kind")
    model = ts.load_model(
        source, system_size=system_size, boundary=_names(boundary), combinatorial=combinatorial
    )
    if data.suffix.lower() == ".nc":
        paths = ts.load(data)
        if (
            time_column
            or cell
            or columns
            or where
            or time_scale != 1
            or t_end not in (None, getattr(paths, "t_end", t_end))
        ):
            raise typer.BadParameter("the options for tables do not apply to a .nc file.")
    elif t_end is None:
        raise typer.BadParameter(
            "a table needs the time when observation stopped.", param_hint="--t-end"
        )
    else:
        kept = {name: new or name for name, new in _pairs(columns, "--columns").items()}
        paths = ts.read_paths(
            data,
            t_end,
            time=time_column,
            cell=cell,
            time_scale=time_scale,
            columns=kept or None,
            where=_pairs(where, "--where"),
        )
    posterior = ts.fit(
        model,
        paths,
        _names(unknown),
        chains=chains,
        draws=draws,
        warmup=warmup,
        thin=thin,
        start=_values(start, "--start"),
        sampler=sampler,
        seed=seed,
        device=device,
        progress=progress,
    )
    print(posterior)
    _write(posterior, out, plot, lambda: posterior.plot(plot_kind))


@app.command()
def regulator(
    data: Annotated[Path, typer.Argument(help="The known targets' expression, or a saved fit.")],
    anchor: Annotated[list[str] | None, typer.Option(help="As p21:D=0.8,S=1.")] = None,
    genes: Annotated[list[str] | None, typer.Option(help="The genes to fit, as A,B.")] = None,
    method: Annotated[
        str, typer.Option(help="default, GP, asinhGP, GPtanh, GPlog or GPasinh.")
    ] = "default",
    rank: Annotated[Path | None, typer.Option(help="An array whose genes to rank.")] = None,
    rank_sd: Annotated[Path | None, typer.Option(help="The array's standard deviations.")] = None,
    direction: Annotated[str, typer.Option(help="Rank by same, opposite or either.")] = "same",
    out: Annotated[
        Path | None, typer.Option(help="The fit to .nc; the ranks, or else kinetics, to .csv.")
    ] = None,
    plot: Plot = None,
    plot_kind: Annotated[str, typer.Option(help="activity, genes or kinetics.")] = "activity",
    sd: Annotated[Path | None, typer.Option(help="A table of standard deviations.")] = None,
    variances: Annotated[bool, typer.Option(help="Use the data's own variances.")] = True,
    restarts: Annotated[int | None, typer.Option(help="Starts of the optimiser.")] = None,
    ess: Annotated[int, typer.Option(help="Effective draws; 0 stops at the optimum.")] = 200,
    seed: Annotated[int | None, typer.Option(help="By default a fixed one.")] = None,
    device: Device = "cpu",
    progress: Progress = None,
    gene: Annotated[str | None, typer.Option(help="The gene column.")] = None,
    time_column: TimeColumn = None,
    value: Annotated[str | None, typer.Option(help="The column of readings.")] = None,
    time_scale: TimeScale = 1,
    where: Where = None,
    sheet: Sheet = None,
) -> None:
    """Infer a regulator's activity from its targets, and rank other genes as targets."""
    from torchssa.formats.writing import write_table

    _check_outputs(out, plot)
    _check_choice(plot_kind, ("activity", "genes", "kinetics"), "--plot-kind")
    _check_choice(direction, ("same", "opposite", "either"), "--direction")
    if rank_sd and not rank:
        raise typer.BadParameter("needs --rank.", param_hint="--rank-sd")
    array = rank and ts.gp.read_expression(rank, sd=rank_sd, time_scale=time_scale)
    if data.suffix.lower() == ".nc":
        fit = ts.load(data)
        if not isinstance(fit, ts.gp.RegulatorFit) or anchor or genes or where or sd:
            raise typer.BadParameter("a .nc file must be a regulator's fit, and is used as it is.")
    else:
        known: dict[str, dict[str, float]] = {}
        for entry in anchor or []:
            name, _, rates = entry.rpartition(":") if "=" in entry else (entry, "", "")
            known.setdefault(name, {}).update(_values([rates], "--anchor"))
        layout: dict[str, Any] = {"gene": gene, "time": time_column, "value": value, "sheet": sheet}
        targets = ts.gp.read_expression(
            data, sd=sd, time_scale=time_scale, where=_pairs(where, "--where"), **layout
        )
        fit = ts.gp.fit(
            targets.select(_names(genes)) if genes else targets,
            known,
            method=method,
            restarts=restarts,
            ess=ess,
            variances=variances,
            seed=seed,
            device=device,
            progress=progress,
        )
    print(fit)
    if array:
        ranks = fit.rank(array, direction, device)
        print(ranks.head(10).to_string(float_format="{:.3g}".format))
        if out and out.suffix.lower() == ".csv":
            write_table(ranks, out)
            print(f"wrote {out}")
            out = None
    _write(fit, out, plot, lambda: fit.plot(plot_kind))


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
    # A comma inside brackets is part of a name, as in Sigma[a,b].
    parts = (part.strip() for option in options or [] for part in re.split(r",(?![^[]*\])", option))
    return [part for part in parts if part]


def _pairs(options: list[str] | None, flag: str) -> dict[str, str]:
    pairs = {}
    for pair in _names(options):
        name, _, value = (part.strip() for part in pair.partition("="))
        if name in pairs:
            raise typer.BadParameter(f"{name!r} is given twice.", param_hint=flag)
        pairs[name] = value
    return pairs


def _values(options: list[str] | None, flag: str) -> dict[str, float]:
    try:
        return {name: float(value) for name, value in _pairs(options, flag).items()}
    except ValueError:
        raise typer.BadParameter("write each as NAME=NUMBER.", param_hint=flag) from None


def _check_choice(value: str, options: tuple[str, ...], flag: str) -> None:
    if value not in options:
        raise typer.BadParameter(
            f"use {', '.join(options[:-1])} or {options[-1]}.", param_hint=flag
        )


def _check_outputs(out: Path | None, plot: Path | None) -> None:
    """Before the work, so that none is lost to a mistyped name."""
    from torchssa.formats import files

    if out:
        files.check_destination(out, files.RESULT_SUFFIXES)
    if plot:
        files.check_destination(plot, files.PLOT_SUFFIXES)


def _write(result: Any, out: Path | None, plot: Path | None, draw: Callable[[], Any]) -> None:
    if out:
        result.save(out)
        print(f"Wrote {out}")
    if plot:
        from torchssa.plots.figures import save_figure

        save_figure(draw(), plot)
        print(f"Wrote {plot}")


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
