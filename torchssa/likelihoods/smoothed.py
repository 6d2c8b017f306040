"""An estimate of the density of snapshots from a simulated cohort, where nothing can be solved."""

import math
from collections.abc import Mapping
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

CELLS, _AT_ONCE = 20_000, 2**22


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
    found, laws = (
        torch.zeros(len(measured.values), dtype=torch.float64),
        list(measured.laws.values()),
    )
    row_times = measured.data.times.numpy()
    for condition in range(measured.count):
        times = np.unique(row_times[measured.condition == condition])
        cohort = simulated_rows(model, measured, condition, times, CELLS, options)
        for time, cells in zip(times, cohort, strict=True):
            rows = np.flatnonzero((measured.condition == condition) & (row_times == time))
            distinct, index = distinct_rows(measured.values[rows])
            atoms, kind = distinct_rows(cells)
            shares = torch.from_numpy(np.log(np.bincount(kind) / len(cells)))
            parts = []
            for part in torch.from_numpy(distinct).split(max(1, _AT_ONCE // len(atoms))):
                each = zip(
                    laws,
                    part.T[..., None],
                    torch.from_numpy(atoms).T,
                    torch.from_numpy(cells).T,
                    strict=True,
                )
                logs = [
                    _log_kernel(*own, len(laws)).nan_to_num(0, neginf=-torch.inf) for own in each
                ]
                parts.append(sum(logs, shares).logsumexp(1))
            found[rows] = torch.cat(parts)[index]
    return found


def _log_kernel(law: Initial, y: Tensor, atoms: Tensor, cells: Tensor, columns: int) -> Tensor:
    """On a scale on which the spread is about even: a count's root, or an intensity's asinh."""
    counting = law.distribution in (None, *COUNTING)
    unit = float(cells.abs().quantile(0.25)) or 1.0

    def scaled(x: Tensor) -> Tensor:
        return (x + 0.5).sqrt() if counting else (x / unit).asinh()

    width = max(0.3 * float(scaled(cells).std()) * len(cells) ** (-1 / (4 + columns)), 1e-3)
    centres = scaled(atoms)
    if not counting:
        z = (scaled(y) - centres) / width
        return logsigmoid(z) + logsigmoid(-z) - math.log(width) - (y**2 + unit**2).log() / 2
    low, high = ((scaled(y + half) - centres) / width for half in (-0.5, 0.5))
    low = low.masked_fill(y == 0, -torch.inf)
    return logsigmoid(high) + logsigmoid(-low) + (-(low - high).expm1()).log()
