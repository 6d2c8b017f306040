"""Smooth summaries of each cell's measurements, whose means over many cells are close to Gaussian.

Values are first made scores: about standard near the data's centre, and logarithmic far from it.
Their powers keep a slope far from the data, and soft steps follow the data's shape.
"""

from typing import Protocol

import numpy as np

from torchssa.data.measurements import Traces
from torchssa.likelihoods.measured import Measured, distinct_rows, rows_of

#: A longer trace is thinned to this many readings, and its times are rounded to this many.
_MOST_READINGS, _MOST_TIMES = 40, 160
#: A trace is cut into windows of time: fewer, the more columns it has.
_WINDOWS = (8, 5, 3)


class Group(Protocol):
    """Cells of one condition, and how to summarise simulated ones in the same way."""

    condition: int
    times: np.ndarray
    seen: np.ndarray  # [cells, summaries]

    def summaries(self, simulated: np.ndarray) -> np.ndarray:
        """From [`times`, cells, measured columns] to [cells, summaries]."""


class _Scale:
    """`values` is [rows, columns]."""

    def __init__(self, values: np.ndarray, least: np.ndarray) -> None:
        known = np.ma.masked_invalid(values)
        self._centre = np.ma.median(known, 0).filled(0)
        self._spread = np.fmax(known.std(0).filled(0), least)
        self._spread[self._spread == 0] = 1

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return 2 * np.arcsinh((values - self._centre) / (2 * self._spread))


def _steps(scores: np.ndarray, places: tuple[float, ...]) -> list[np.ndarray]:
    return [np.tanh(2 * (scores - place)) for place in places]


class _Snapshot:
    """The cells of one time that have the same columns measured."""

    def __init__(self, condition: int, time: float, values: np.ndarray, least: np.ndarray) -> None:
        self.condition, self.times = condition, np.array([time])
        self._columns, self._scale = np.flatnonzero(~np.isnan(values[0])), _Scale(values, least)
        self.seen = self.summaries(values[None])

    def summaries(self, simulated: np.ndarray) -> np.ndarray:
        scores = self._scale(simulated[0])[:, self._columns]
        first, second = np.triu_indices(len(self._columns))
        products = scores[:, first] * scores[:, second]
        return np.hstack([scores, products, *_steps(scores, (-0.7, 0, 0.7, 1.5))])


class _Traces:
    """Each simulated cell is read at the times of one real cell, and with that cell's gaps."""

    def __init__(
        self, condition: int, cell: np.ndarray, times: np.ndarray, values: np.ndarray,
        least: np.ndarray,
    ) -> None:  # fmt: skip
        self.condition = condition
        cell = np.unique(cell, return_inverse=True)[1]
        step = np.arange(len(cell)) - cell.searchsorted(cell)
        step, skipped = np.divmod(step, -(-(step.max() + 1) // _MOST_READINGS))
        cell, step, times, values = (own[skipped == 0] for own in (cell, step, times, values))
        self.times = np.unique(times)
        if len(self.times) > _MOST_TIMES:
            self.times = np.unique(np.quantile(times, np.linspace(0, 1, _MOST_TIMES)))
        windows = _WINDOWS[min(values.shape[1], len(_WINDOWS)) - 1]
        window = np.sort(times).searchsorted(times) * windows // len(times)
        window = np.unique(window, return_inverse=True)[1]
        self._scales = [_Scale(values[window == j], least) for j in range(window.max() + 1)]
        self._overall = _Scale(values, least)

        shape = cell.max() + 1, step.max() + 1
        self._time, self._window = np.zeros(shape, int), np.zeros(shape, int)
        self._time[cell, step] = ((self.times[1:] + self.times[:-1]) / 2).searchsorted(times)
        self._window[cell, step] = window
        readings = np.full((*shape, values.shape[1]), np.nan)
        readings[cell, step] = values
        self._read = ~np.isnan(readings)
        self.seen = self._of(np.nan_to_num(readings), np.arange(len(readings)))

    def summaries(self, simulated: np.ndarray) -> np.ndarray:
        cells = np.arange(simulated.shape[1])
        like = cells % len(self._time)
        return self._of(simulated[self._time[like], cells[:, None]], like)

    def _of(self, readings: np.ndarray, like: np.ndarray) -> np.ndarray:
        """`readings` is [cells, steps, columns]. A window with no reading gives zeros."""
        found, levels = [], []
        for j, scale in enumerate(self._scales):
            inside = self._read & (self._window == j)[..., None]
            level = scale(_mean(readings, inside, like)) * inside.any(1)[like]
            levels.append(level)
            found += [level, *_steps(level, (-0.4, 0.6))]
        for j, level in enumerate(levels):
            found += [level * np.roll(level, k, 1) for k in range(level.shape[1] // 2 + 1)]
            found += [np.square(level - earlier) for earlier in levels[max(j - 1, 0) : j]]
        scores, read = self._overall(readings), self._read
        # Noise, and the size of bursts, show in the changes from one reading to the next.
        for _ in range(min(2, read.shape[1] - 1)):
            scores, read = np.diff(scores, axis=1), read[:, 1:] & read[:, :-1]
            found += [np.sqrt(_mean(np.abs(scores) ** power, read, like)) for power in (1, 2)]
        return np.hstack(found)


def _mean(values: np.ndarray, counted: np.ndarray, like: np.ndarray) -> np.ndarray:
    weights = counted / np.maximum(counted.sum(1, keepdims=True), 1)
    steps = counted.any((0, 2))
    return np.einsum("ijk,ijk->ik", values[:, steps], weights[:, steps][like])


def groups_of(measured: Measured) -> list[Group]:
    data, values = measured.data, measured.values
    times, least = data.times.numpy(), 0.1 * np.nanstd(values, 0)
    if isinstance(data, Traces):
        return [
            _Traces(condition, data.cell.numpy()[rows], times[rows], values[rows], least)
            for condition, rows in enumerate(rows_of(measured.condition))
        ]
    kinds, kind = distinct_rows(np.column_stack([measured.condition, times, np.isnan(values)]))
    return [
        _Snapshot(int(condition), time, values[rows], least)
        for (condition, time, *absent), rows in zip(kinds, rows_of(kind), strict=True)
        if not all(absent)
    ]
