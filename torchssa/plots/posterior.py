"""A posterior's figures: marginals, traces, and the predictive check."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchssa.data.measurements import Traces
from torchssa.data.summaries import band
from torchssa.inference.posterior import Observed, Posterior
from torchssa.model import checks
from torchssa.model.errors import DataError
from torchssa.plots.figures import COLOUR, panel_grid
from torchssa.plots.histograms import plot_histograms
from torchssa.plots.traces import plot_cells, plot_trace_check

KINDS = ("marginals", "traces", "predictive", "cells")

_DEFAULT_SPECIES, _TRACE_POINTS, _TRACE_CHAINS, _PREDICTED_CELLS = 4, 1_000, 8, 4_000


def plot_posterior(posterior: Posterior, kind: str, names: str | Sequence[str] | None) -> Figure:
    chosen = [names] if isinstance(names, str) else list(names or [])
    observed = posterior.observed
    if checks.choice(kind, "kind of plot", KINDS) == "cells":
        if not isinstance(observed, Traces):
            raise DataError("only a fit of traces has cells to plot.")
        figure = plot_cells(posterior, observed, chosen)
    elif kind == "predictive":
        if isinstance(observed, Observed):
            figure = _predictive(posterior, observed, chosen)
        elif isinstance(observed, Traces):
            figure = plot_trace_check(posterior, observed, chosen)
        else:
            figure = plot_histograms(posterior, observed, chosen)
    else:
        draws = {name: posterior[name].cpu().numpy() for name in chosen or posterior}
        figure, panels = panel_grid(len(draws))
        for axes, (name, values) in zip(panels, draws.items(), strict=True):
            (_marginal if kind == "marginals" else _trace)(axes, name, values)
    verdict = " (IN DOUBT: see the fit's warnings)" * bool(posterior.report.doubts)
    verdict = verdict if posterior.converged else " (NOT CONVERGED)"
    figure.suptitle(f"{posterior.model.name}: {kind}{verdict}", parse_math=False)
    return figure


def _marginal(axes: Axes, name: str, values: np.ndarray) -> None:
    least, low, high, most = np.quantile(values, [0.001, 0.05, 0.95, 0.999])
    heights, edges = np.histogram(values, 30, (least, most), density=True)
    axes.stairs(heights, edges, fill=True, color=COLOUR)
    axes.axvspan(low, high, color=COLOUR, alpha=0.15, linewidth=0)
    axes.set(xlabel=name, yticks=[])


def _trace(axes: Axes, name: str, values: np.ndarray) -> None:
    # The chains with the lowest and highest means are always shown, so that a stuck one is.
    order = values.mean(1).argsort()
    shown = order[np.unique(np.linspace(0, len(order) - 1, _TRACE_CHAINS).astype(int))]
    draws = np.arange(0, values.shape[1], -(-values.shape[1] // _TRACE_POINTS))
    axes.plot(draws, values[shown][:, draws].T, linewidth=0.5, alpha=0.8)
    axes.set(xlabel="draw", title=name)


def _predictive(posterior: Posterior, observed: Observed, species: list[str]) -> Figure:
    moving = [name for name, counts in observed.counts.items() if counts.diff().any()]
    names = species or (moving or list(observed.counts))[:_DEFAULT_SPECIES]
    for name in names:
        checks.choice(name, "observed species", observed.counts)
    like = np.arange(_PREDICTED_CELLS) % len(observed.labels)
    conditions = {name: values[like] for name, values in observed.conditions.items()}
    times = observed.times.numpy()
    predicted = posterior.predict(
        times, len(like), parameters=conditions, record=names, seed=posterior.seed
    )
    figure, panels = panel_grid(len(names))
    for axes, name in zip(panels, names, strict=True):
        low, mean, high = band(predicted[name].numpy())
        axes.fill_between(times, low, high, color=COLOUR, alpha=0.25, linewidth=0)
        axes.plot(times, mean, color=COLOUR, label="predicted: mean, and the middle 90%")
        low, mean, high = band(observed.counts[name].cpu().numpy())
        axes.plot(times, mean, "k.", label="observed")
        axes.plot(times, low, "k:", times, high, "k:", linewidth=1)
        axes.set(xlabel="time", ylabel=name)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    return figure
