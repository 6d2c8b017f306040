"""Traces with their fits, their hidden counts, and the predictive check."""

import numpy as np
from matplotlib.figure import Figure

from torchssa.data.measurements import Traces
from torchssa.inference.checking import compare_traces
from torchssa.inference.hidden import FITTED
from torchssa.inference.posterior import Posterior
from torchssa.model import checks
from torchssa.plots.figures import COLOUR, panel_grid

_CELLS = 5


def plot_cells(posterior: Posterior, data: Traces, names: list[str]) -> Figure:
    """A column for each of a few cells, and a row for each measurement and species."""
    cells = [
        data.cell_names[j] for j in np.unique(np.linspace(0, data.cells - 1, _CELLS).astype(int))
    ]
    table, measured = posterior.hidden(cells), data.to_pandas()
    known = list(table["name"].unique())
    rows = [
        FITTED + n if FITTED + n in known else checks.choice(n, "species", known) for n in names
    ]
    fitted = [name for name in known if name.startswith(FITTED)]
    rows = rows or (fitted + [n for n in known if n not in fitted and FITTED + n not in fitted])[:5]
    figure, panels = panel_grid(len(rows) * len(cells), len(cells), height=1.8)
    for axes, (name, cell) in zip(panels, [(n, c) for n in rows for c in cells], strict=True):
        own = table[(table["name"] == name) & (table["cell"] == cell)]
        axes.fill_between(own["time"], own["lower"], own["upper"], color=COLOUR, alpha=0.3, lw=0)
        axes.plot(own["time"], own["median"], color=COLOUR)
        if name in fitted:
            seen = measured[measured["cell"] == cell]
            axes.plot(seen["time"], seen[name.removeprefix(FITTED)], "k.", markersize=3)
        axes.set_title(f"cell {cell}" * (name == rows[0]), size=10, parse_math=False)
        axes.set_xlabel("time" * (name == rows[-1]))
        axes.set_ylabel(name.removeprefix(FITTED) * (cell == cells[0]), parse_math=False)
    return figure


def plot_trace_check(posterior: Posterior, data: Traces, names: list[str]) -> Figure:
    """For each measurement and condition: the cells over time, and how rough their traces are."""
    found = [one for one in compare_traces(posterior, data) if not names or one.name in names][:8]
    figure, panels = panel_grid(2 * len(found), 2, width=3.6)
    for one, over_time, rough in zip(found, panels[::2], panels[1::2], strict=True):
        low, middle, high = np.quantile(one.fitted, [0.05, 0.5, 0.95], 1)
        over_time.fill_between(one.times, low, high, color=COLOUR, alpha=0.25, linewidth=0)
        over_time.plot(
            one.times, middle, color=COLOUR, label="predicted: median, and the middle 90%"
        )
        low, middle, high = np.nanquantile(one.measured, [0.05, 0.5, 0.95], 1)
        over_time.plot(one.times, middle, "k.", markersize=3, label="measured")
        over_time.plot(one.times, low, "k:", one.times, high, "k:", linewidth=1)
        over_time.set(xlabel="time", ylabel=one.name, title=one.condition)
        for own, colour in zip(one.roughness, ("k", COLOUR), strict=True):
            if len(own):
                rough.ecdf(own, color=colour)
        rough.set(
            xlabel="roughness of a trace",
            ylabel="share of cells",
            xscale="symlog"
            if not min(map(min, filter(len, one.roughness)), default=0) > 0
            else "log",
        )
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    return figure
