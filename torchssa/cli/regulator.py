"""`torchssa regulator`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import torchssa as ts
from torchssa.cli.options import (
    Device,
    Plot,
    Progress,
    Sheet,
    TimeColumn,
    TimeScale,
    Where,
    check_choice,
    check_outputs,
    filters,
    names,
    values,
    write,
)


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
    """Infer a regulator's activity, and rank genes as its targets."""
    from torchssa.formats.writing import write_table

    check_outputs(out, plot)
    check_choice(plot_kind, ("activity", "genes", "kinetics"), "--plot-kind")
    check_choice(direction, ("same", "opposite", "either"), "--direction")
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
            known.setdefault(name, {}).update(values([rates], "--anchor"))
        layout: dict[str, Any] = {"gene": gene, "time": time_column, "value": value, "sheet": sheet}
        targets = ts.gp.read_expression(
            data, sd=sd, time_scale=time_scale, where=filters(where), **layout
        )
        fit = ts.gp.fit(
            targets.select(names(genes)) if genes else targets,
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
            print(f"Wrote {out}")
            out = None
    write(fit, out, plot, lambda: fit.plot(plot_kind))
