"""A cohort's figure: sample paths, the mean with a band, and the last histogram."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from torchssa.data.cohort import Cohort
from torchssa.data.summaries import band, histogram, spans_decades
from torchssa.model.errors import DataError
from torchssa.plots.figures import COLOUR, new_figure

DEFAULT_ROWS, MAX_ROWS = 4, 50

_PATHS = 12


def plot_cohort(cohort: Cohort, species: str | Sequence[str] | None = None) -> Figure:
    if species is None:
        # The first few that change, or the first few if none does.
        moving = (n for n in cohort if (cohort[n][:1000].diff().abs() > 0).any())
        names = [name for name, _ in zip(moving, range(DEFAULT_ROWS), strict=False)]
        names = names or cohort.species[:DEFAULT_ROWS]
    else:
        names = [species] if isinstance(species, str) else list(species)
    if not 0 < len(names) <= MAX_ROWS:
        raise DataError(f"a plot takes from 1 to {MAX_ROWS} species, not {len(names)}.")
    columns = [cohort[name].cpu().numpy() for name in names]
    times = cohort.times.cpu().numpy()

    figure = new_figure(12, 0.8 + 2.5 * len(names))
    grid = figure.subplots(len(names), 3, squeeze=False)
    for name, values, (paths, spread, last) in zip(names, columns, grid, strict=True):
        _draw_paths(paths, times, values)
        _draw_band(spread, times, values)
        _draw_histogram(last, values[:, -1])
        last.set_xlabel(name)
        for axes in (paths, spread):
            axes.set(xlabel="time", ylabel=name)
        if values.dtype.kind == "i":
            paths.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    titles = (
        f"{min(_PATHS, cohort.cells)} cells",
        "Mean, and the middle 90%",
        f"At t = {times[-1]:g}",
    )
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    shown = (
        ""
        if species or len(names) == len(cohort.species)
        else (f", {len(names)} of {len(cohort.species)} species")
    )
    figure.suptitle(f"{cohort.model.name}: {cohort.cells:,} cells{shown}", parse_math=False)
    return figure


def _draw_paths(axes: Axes, times: np.ndarray, values: np.ndarray) -> None:
    marker = "o" if len(times) < 3 else None
    axes.plot(times, values[:_PATHS].T, drawstyle="steps-post", linewidth=0.9, marker=marker)


def _draw_band(axes: Axes, times: np.ndarray, values: np.ndarray) -> None:
    low, mean, high = band(values)
    axes.fill_between(times, low, high, color=COLOUR, alpha=0.25)
    axes.plot(times, mean, color=COLOUR, marker="o" if len(times) < 3 else None)


def _draw_histogram(axes: Axes, values: np.ndarray) -> None:
    logarithmic = spans_decades(values)
    heights, edges = histogram(values, logarithmic)
    axes.stairs(heights, edges, fill=True, color=COLOUR)
    axes.set_ylabel("share of cells" + " in a decade" * logarithmic)
    if logarithmic:
        axes.set_xscale("function", functions=(np.log1p, np.expm1))
        axes.set_xticks([0, *10.0 ** np.arange(np.log10(edges[-1]))])
        axes.set_xlim(edges[0], edges[-1])
    elif values.dtype.kind == "i":
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
