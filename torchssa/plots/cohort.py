"""A cohort's figure: sample paths, the mean with a band, and the last histogram."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from torchssa.data.cohort import Cohort
from torchssa.data.cohort_summary import Summary
from torchssa.data.summaries import band, histogram, spans_decades
from torchssa.model.errors import DataError
from torchssa.plots.figures import COLOUR, new_figure

if TYPE_CHECKING:
    from torchssa.formats.stored import StoredCohort

DEFAULT_ROWS, MAX_ROWS = 4, 50

_PATHS = 12
#: A file with more values of a species than this is drawn from its summary.
_MOST_READ = 2**24
#: The most evenly spaced quantiles that stand for a summary's cells in its histogram.
_QUANTILES = 2**20

_Species = str | Sequence[str] | None


class _Row(NamedTuple):
    band: np.ndarray  # [3, times]
    last: np.ndarray  # [cells]
    paths: np.ndarray | None = None  # [a few cells, times]


def plot_cohort(cohort: Cohort, species: _Species = None) -> Figure:
    stored = cast("StoredCohort", cohort) if hasattr(cohort, "read") else None

    def first(name: str, cells: int) -> np.ndarray:
        return (stored.read(name, slice(cells)) if stored else cohort[name][:cells]).cpu().numpy()

    def row(name: str) -> _Row:
        if stored and cohort.cells * len(cohort.times) > _MOST_READ:
            return _summed_up(stored.summarise(name), name)._replace(paths=first(name, _PATHS))
        values = first(name, cohort.cells)
        return _Row(band(values), values[:, -1], values[:_PATHS])

    return _figure(cohort, species, lambda name: _changes(first(name, 1000)), row)


def plot_summary(summary: Summary, species: _Species = None) -> Figure:
    def changes(name: str) -> bool:
        return _changes(summary.mean(name).numpy())

    return _figure(summary, species, changes, lambda name: _summed_up(summary, name))


def _changes(values: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        return bool((abs(np.diff(values)) > 0).any())


def _summed_up(summary: Summary, name: str) -> _Row:
    low, high = summary.quantile(name, [0.05, 0.95]).numpy()
    points = min(summary.cells, _QUANTILES)
    last = summary.quantile(name, (np.arange(points) + 0.5) / points, slice(-1, None)).numpy()[:, 0]
    last = last.astype(np.int64) if summary.tallies[name].whole else last
    return _Row(np.stack([low, summary.mean(name).numpy(), high]), last)


def _figure(
    result: Cohort | Summary,
    species: _Species,
    changes: Callable[[str], bool],
    row_of: Callable[[str], _Row],
) -> Figure:
    if species is None:
        # The first few that change, or the first few if none does.
        moving = filter(changes, result)
        names = [name for _, name in zip(range(DEFAULT_ROWS), moving, strict=False)]
        names = names or result.species[:DEFAULT_ROWS]
    else:
        names = [species] if isinstance(species, str) else list(species)
    if not 0 < len(names) <= MAX_ROWS:
        raise DataError(f"a plot takes from 1 to {MAX_ROWS} species, not {len(names)}.")
    for name in names:
        result.run.recorded(name, dict.fromkeys(result))
    times = result.times.cpu().numpy()
    titles = [f"{min(_PATHS, result.cells)} cells"] if isinstance(result, Cohort) else []
    titles += ["Mean, and the middle 90%", f"At t = {times[-1]:g}"]

    figure = new_figure(4 * len(titles), 0.8 + 2.5 * len(names))
    grid = figure.subplots(len(names), len(titles), squeeze=False)
    for name, (*in_time, last) in zip(names, grid, strict=True):
        row = row_of(name)
        if row.paths is not None:
            _draw_paths(in_time[0], times, row.paths)
        _draw_band(in_time[-1], times, row.band)
        _draw_histogram(last, row.last)
        last.set_xlabel(name)
        for axes in in_time:
            axes.set(xlabel="time", ylabel=name)
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    shown = (
        ""
        if species or len(names) == len(result.species)
        else (f", {len(names)} of {len(result.species)} species")
    )
    figure.suptitle(f"{result.model.name}: {result.cells:,} cells{shown}", parse_math=False)
    return figure


def _draw_paths(axes: Axes, times: np.ndarray, values: np.ndarray) -> None:
    marker = "o" if len(times) < 3 else None
    axes.plot(times, values.T.copy(), drawstyle="steps-post", linewidth=0.9, marker=marker)
    if values.dtype.kind == "i":
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def _draw_band(axes: Axes, times: np.ndarray, values: np.ndarray) -> None:
    low, mean, high = values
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
