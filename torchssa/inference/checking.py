"""Setting the fitted data beside cells simulated from the posterior."""

import warnings
from dataclasses import dataclass

import numpy as np

from torchssa.data.measurements import Measurements
from torchssa.inference.posterior import Posterior
from torchssa.inference.prediction import cell_settings
from torchssa.likelihoods.measured import Measured, distinct_rows
from torchssa.likelihoods.smoothed import simulated_rows
from torchssa.model import checks

_CELLS, _BINS = 10_000, 30


@dataclass(frozen=True)
class Histograms:
    """Shares of the cells in each bin. The end bins hold whatever lies beyond them."""

    name: str
    title: str
    edges: np.ndarray
    measured: np.ndarray
    fitted: np.ndarray


def compare_histograms(
    posterior: Posterior, data: Measurements, names: list[str], most: int
) -> list[Histograms]:
    """For each measurement, condition and time, or an evenly spaced choice of `most` of them."""
    with warnings.catch_warnings(action="ignore"):
        measured = Measured(posterior.model, data)
    columns = [
        list(measured.laws).index(checks.choice(n, "measurement", measured.laws))
        for n in names or measured.laws
    ]
    units, unit = distinct_rows(np.column_stack([measured.condition, data.times.numpy()]))
    shown = np.unique(
        np.linspace(0, len(units) - 1, max(1, most // len(columns))).round().astype(int)
    )
    options = {"seed": posterior.seed} | (
        {"initial": "stationary"} if posterior.report.stationary else {}
    )
    settings, found = (
        cell_settings(posterior.model, posterior.predictive_draws, _CELLS, options),
        [],
    )
    for condition in np.unique(units[shown, 0]).astype(int):
        own = shown[units[shown, 0] == condition]
        simulated = simulated_rows(
            posterior.model, measured, condition, units[own, 1], _CELLS, settings
        )
        label = "".join(
            f", {n} = {values[condition]:g}" for n, values in measured.conditions.items()
        )
        for column in columns:
            for index, cells in zip(own, simulated, strict=True):
                seen = measured.values[unit == index, column]
                if len(seen := seen[~np.isnan(seen)]):
                    name, title = list(measured.laws)[column], f"t = {units[index, 1]:g}{label}"
                    found.append(Histograms(name, title, *_binned(seen, cells[:, column])))
    return found


def _binned(*samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    ends = np.quantile(np.concatenate([np.quantile(s, [0.002, 0.998]) for s in samples]), [0, 1])
    if any((sample % 1).any() for sample in samples):
        edges = np.linspace(ends[0], ends[1] + (ends[0] == ends[1]), _BINS + 1)
    else:
        low, high = np.floor(ends[0]), max(np.ceil(ends[1]), ends[0] + 4)
        width = np.ceil((high - low + 1) / _BINS)
        edges = np.arange(low, high + width + 1, width) - 0.5
    measured, fitted = (
        np.histogram(s.clip(edges[0], edges[-1]), edges)[0] / len(s) for s in samples
    )
    return edges, measured, fitted
