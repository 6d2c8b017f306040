"""A regulator's figures: its activity, the genes' fits, and their kinetics."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchssa.gp.result import RegulatorFit
from torchssa.model import checks
from torchssa.plots.figures import COLOUR, panel_grid

_DEFAULT_GENES = {"genes": 15, "kinetics": 40}


def plot_regulator(fit: RegulatorFit, kind: str, genes: Sequence[str] | None) -> Figure:
    if checks.choice(kind, "kind of plot", ("activity", *_DEFAULT_GENES)) == "activity":
        figure, shown = _activity(fit), "activity"
    else:
        names = [genes] if isinstance(genes, str) else genes
        chosen = fit.data.select(names or fit.data.genes[: _DEFAULT_GENES[kind]]).genes
        figure = (_genes if kind == "genes" else _kinetics)(fit, chosen)
        some = len(chosen) < len(fit.data.genes)
        shown = kind + (f" ({len(chosen)} of {len(fit.data.genes)})" if some else "")
    doubt = " (SEE THE FIT'S WARNING)" if fit.complaint else ""
    figure.suptitle(f"{fit.method} fit: {shown}, with 95% intervals{doubt}")
    return figure


def _band(axes: Axes, rows: pd.DataFrame, colour: str, label: str | None = None) -> None:
    axes.fill_between(rows["time"], rows["lower"], rows["upper"], color=colour, alpha=0.2, lw=0)
    axes.plot(rows["time"], rows["median"], color=colour, label=label)
    axes.set_xlabel("time")


def _activity(fit: RegulatorFit) -> Figure:
    figure, panels = panel_grid(len(fit.data.series))
    series = fit.activity().groupby("replicate", sort=False)
    for axes, (replicate, rows) in zip(panels, series, strict=True):
        axes.sharey(panels[0])
        axes.axhline(0, color="0.7", linewidth=0.6)
        _band(axes, rows, COLOUR)
        axes.set_title(f"replicate {replicate}", parse_math=False)
    panels[0].set_ylabel("activity")
    return figure


def _genes(fit: RegulatorFit, genes: Sequence[str]) -> Figure:
    figure, panels = panel_grid(len(genes))
    data = fit.data.select(genes)
    for axes, gene, values in zip(panels, genes, data.values, strict=True):
        series = fit.predict(genes=[gene]).groupby("replicate", sort=False)
        for index, (replicate, rows) in enumerate(series):
            _band(axes, rows, f"C{index}", f"replicate {replicate}".replace("$", r"\$"))
            own = data.series_index == index
            axes.plot(data.times[own].numpy(), values[own].numpy(), ".", color=f"C{index}")
        axes.set_title(gene, parse_math=False)
    panels[0].set_ylabel("expression")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False
    )
    return figure


def _kinetics(fit: RegulatorFit, genes: Sequence[str]) -> Figure:
    figure, panels = panel_grid(3, height=1.2 + 0.25 * len(genes))
    table, rows = fit.kinetics.loc[list(genes)], np.arange(len(genes))
    titles = {"B": "basal rate B", "S": "sensitivity S", "D": "decay rate D"}
    for axes, (rate, title) in zip(panels, titles.items(), strict=True):
        colours = np.where(table["undetermined"].str.contains(rate), "0.65", COLOUR).tolist()
        axes.hlines(rows, table[f"{rate}_lower"], table[f"{rate}_upper"], colours)
        axes.scatter(table[rate], rows, 20, colours)
        axes.set(xlabel=title, ylim=(len(genes) - 0.5, -0.5), yticks=[])
    panels[0].set_yticks(rows, genes, parse_math=False)
    if table["undetermined"].any():
        figure.supxlabel("grey: not determined by the data", fontsize="small")
    return figure
