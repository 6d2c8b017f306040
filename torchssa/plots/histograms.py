"""Measured against fitted histograms, by time and condition."""

import numpy as np
from matplotlib.figure import Figure

from torchssa.data.measurements import Measurements
from torchssa.inference.checking import compare_histograms
from torchssa.inference.posterior import Posterior
from torchssa.plots.figures import COLOUR, panel_grid

_MOST_PANELS, _COLUMNS = 90, 7


def plot_histograms(posterior: Posterior, data: Measurements, names: list[str]) -> Figure:
    found = compare_histograms(posterior, data, names, _MOST_PANELS)
    figure, panels = panel_grid(len(found), _COLUMNS, height=1.7, width=1.9)
    for axes, one in zip(panels, found, strict=True):
        axes.stairs(one.measured, one.edges, fill=True, color="0.75", label="measured")
        axes.stairs(one.fitted, one.edges, color=COLOUR, linewidth=1.3, label="fitted")
        # A spike of silent cells would flatten the rest.
        second = np.sort(np.maximum(one.measured, one.fitted))[-min(2, len(one.fitted))]
        if max(one.measured[0], one.fitted[0]) > 3 * second > 0:
            axes.set_ylim(0, 1.6 * second)
            shares = f"first bin: {one.measured[0]:.0%}, fitted {one.fitted[0]:.0%}"
            axes.text(1, 1, shares, ha="right", va="top", size=7, transform=axes.transAxes)
        axes.set_title(one.title, size=8, parse_math=False)
        axes.set_xlabel(one.name, size=8, labelpad=1, parse_math=False)
        axes.tick_params(labelsize=8)
        axes.set_yticks([])
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    return figure
