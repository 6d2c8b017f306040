"""Smooth summaries of snapshots, whose means over many cells are close to Gaussian."""

from dataclasses import dataclass

import numpy as np

from torchssa.likelihoods.measured import Measured, distinct_rows


@dataclass(frozen=True)
class Group:
    """The cells of one condition and time that have the same `columns` measured."""

    condition: int
    time: float
    columns: np.ndarray
    values: np.ndarray  # [cells, columns]
    centre: np.ndarray
    spread: np.ndarray

    def summaries(self, values: np.ndarray) -> np.ndarray:
        """[cells, summaries]. Powers keep a slope far from the data; steps follow their shape."""
        scores = np.arcsinh((values - self.centre) / (2 * self.spread)) * 2
        first, second = np.triu_indices(len(self.columns))
        steps = [np.tanh(2 * (scores - place)) for place in (-0.7, 0, 0.7, 1.5)]
        return np.hstack([scores, scores[:, first] * scores[:, second], *steps])


def groups_of(measured: Measured) -> list[Group]:
    times, missing = measured.data.times.numpy(), np.isnan(measured.values)
    kinds, kind = distinct_rows(np.column_stack([measured.condition, times, missing]))
    rows = np.split(kind.argsort(kind="stable"), np.bincount(kind).cumsum()[:-1])
    least, groups = 0.1 * np.nanstd(measured.values, 0), []
    for (condition, time, *absent), own in zip(kinds, rows, strict=True):
        if len(columns := np.flatnonzero(np.equal(absent, 0))):
            values = measured.values[own][:, columns]
            spread = np.maximum(values.std(0), least[columns])
            spread[spread == 0] = 1
            groups.append(
                Group(int(condition), time, columns, values, np.median(values, 0), spread)
            )
    return groups
