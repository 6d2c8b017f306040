"""An estimate of the density of snapshots from a simulated cohort, where nothing can be solved."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from torchssa.data.cohort import Cohort
from torchssa.likelihoods.densities import COUNTING
from torchssa.likelihoods.measured import Measured, distinct_rows
from torchssa.model.initial import Initial
from torchssa.model.model import Model
from torchssa.simulation.simulate import simulate

CELLS, _AT_ONCE = 20_000, 2**18


def simulated_rows(
    model: Model,
    measured: Measured,
    condition: int,
    times: np.ndarray,
    cells: int,
    options: Mapping[str, Any],
) -> np.ndarray:
    """What would be measured of simulated cells under one condition, [times, cells, columns]."""
    settings = {name: own[condition] for name, own in measured.conditions.items()}
    parameters = {**options.get("parameters", {}), **settings}
    cohort: Cohort = simulate(
        model, times, cells, **{**options, "parameters": parameters, "progress": False}
    )
    table = cohort.observe(seed=cohort.seed) if model.observations else {}
    columns = [
        np.asarray(table[name], float).reshape(cells, -1)
        if law.distribution
        else cohort[name].cpu().numpy()
        for name, law in measured.laws.items()
    ]
    return np.stack(columns, -1).swapaxes(0, 1).astype(float)


def smoothed_log_density(model: Model, measured: Measured, options: Mapping[str, Any]) -> Tensor:
    """Each row's, from a logistic kernel about each simulated cell. Its tails leave no row out."""
    found = torch.zeros(len(measured.values), dtype=torch.float64)
    row_times = measured.data.times.numpy()
    for condition in range(measured.count):
        times = np.unique(row_times[measured.condition == condition])
        cohort = simulated_rows(model, measured, condition, times, CELLS, options)
        for time, cells in zip(times, torch.from_numpy(cohort), strict=True):
            rows = np.flatnonzero((measured.condition == condition) & (row_times == time))
            distinct, index = distinct_rows(measured.values[rows])
            logs = _smoothed(torch.from_numpy(distinct), cells, measured.laws.values())
            found[rows] = logs[index]
    return found


def _smoothed(readings: Tensor, cells: Tensor, laws: Collection[Initial]) -> Tensor:
    """Both tensors are [rows, columns]."""
    kernels = [_Kernel(law, own, len(laws)) for law, own in zip(laws, cells.T, strict=True)]
    atoms, kind = distinct_rows(np.column_stack([kernel.centres for kernel in kernels]))
    shares, parts = torch.from_numpy(np.log(np.bincount(kind) / len(cells))), []
    for part in readings.split(max(1, _AT_ONCE // len(atoms))):
        each = zip(kernels, part.T[..., None], torch.from_numpy(atoms).T, strict=True)
        logs = [kernel(y, centres).nan_to_num(0, neginf=-torch.inf) for kernel, y, centres in each]
        parts.append(sum(logs, shares).logsumexp(1))
    return torch.cat(parts)


class _Kernel:
    """On a scale on which the spread is about even: a count's root, or an intensity's asinh."""

    def __init__(self, law: Initial, cells: Tensor, columns: int) -> None:
        self._counting = law.distribution in (None, *COUNTING)
        self._unit = float(cells.abs().quantile(0.25)) or 1.0
        scaled = self._scaled(cells)
        self._width = max(0.3 * float(scaled.std()) * len(cells) ** (-1 / (4 + columns)), 1e-3)
        #: Each cell's, to a quarter of the width, so that many cells share one.
        self.centres = (scaled * (4 / self._width)).round() * (self._width / 4)

    def _scaled(self, x: Tensor) -> Tensor:
        return (x + 0.5).sqrt() if self._counting else (x / self._unit).asinh()

    def __call__(self, y: Tensor, centres: Tensor) -> Tensor:
        """The log density of each `y` about each centre."""
        if not self._counting:
            z = (self._scaled(y) - centres) / self._width
            slope = self._width * (y**2 + self._unit**2).sqrt()
            return logsigmoid(z) + logsigmoid(-z) - slope.log()
        low, high = ((self._scaled(y + half) - centres) / self._width for half in (-0.5, 0.5))
        low = low.masked_fill(y == 0, -torch.inf)
        return logsigmoid(high) + logsigmoid(-low) + (-(low - high).expm1()).log()
