"""Setting the fitted data beside cells simulated from the posterior."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchssa.data.measurements import Measurements, Traces
from torchssa.inference.posterior import Posterior
from torchssa.inference.prediction import cell_settings
from torchssa.likelihoods.measured import Measured, distinct_rows
from torchssa.likelihoods.smoothed import simulated_rows
from torchssa.model import checks
from torchssa.model.errors import SimulationError

_CELLS, _BINS, _TRACES = 10_000, 30, 1_000
#: Distributions over cells differ if they are this far apart, beyond what chance explains.
_APART, _BY_CHANCE = 0.15, 1.95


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
    measured = _measured(posterior, data)
    columns = [
        list(measured.laws).index(checks.choice(n, "measurement", measured.laws))
        for n in names or measured.laws
    ]
    units, unit = distinct_rows(np.column_stack([measured.condition, data.times.numpy()]))
    shown = np.unique(
        np.linspace(0, len(units) - 1, max(1, most // len(columns))).round().astype(int)
    )
    settings, found = _settings(posterior, _CELLS), []
    for condition in np.unique(units[shown, 0]).astype(int):
        own = shown[units[shown, 0] == condition]
        simulated = simulated_rows(
            posterior.model, measured, condition, units[own, 1], _CELLS, settings
        )
        label = "".join(f", {part}" for part in _condition(measured, condition))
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


@dataclass(frozen=True)
class TraceCheck:
    """One measurement under one condition, [times, cells], on the times of its longest trace."""

    name: str
    condition: str
    times: np.ndarray
    measured: np.ndarray
    fitted: np.ndarray
    #: Of the measured and the fitted cells: each one's mean, and its typical second difference.
    level: tuple[np.ndarray, ...]
    roughness: tuple[np.ndarray, ...]


def compare_traces(posterior: Posterior, data: Traces) -> list[TraceCheck]:
    """Level and roughness are of the cells that have all of those times: only they compare."""
    measured, settings, found = _measured(posterior, data), _settings(posterior, _TRACES), []
    cell, row_times = data.cell.numpy(), data.times.numpy()
    for condition in range(min(measured.count, 20)):
        rows = np.flatnonzero(measured.condition == condition)
        times = row_times[cell == np.bincount(cell[rows]).argmax()]
        simulated = simulated_rows(posterior.model, measured, condition, times, _TRACES, settings)
        cells = np.split(rows, np.flatnonzero(np.diff(cell[rows])) + 1)
        alike = np.array(
            [len(own) == len(times) and np.allclose(row_times[own], times, 0.02) for own in cells]
        )
        for column, (name, law) in enumerate(measured.laws.items()):
            each = [
                np.interp(times, row_times[own], measured.values[own, column], np.nan, np.nan)
                for own in cells
            ]
            seen, fitted = np.array(each).T, simulated[..., column]
            whole = [seen[:, alike & ~np.isnan(seen).any(0)], fitted]
            scaled = [np.log(own) if law.distribution == "LogNormal" else own for own in whole]
            level = tuple(own.mean(0) for own in scaled)
            roughness = tuple(
                np.abs(np.diff(own, 2, 0)).sum(0) / max(len(times) - 2, 1) for own in scaled
            )
            label = ", ".join(_condition(measured, condition))
            found.append(TraceCheck(name, label, times, seen, fitted, level, roughness))
    return found


def trace_misfits(posterior: Posterior, data: Traces) -> list[str]:
    """What to tell a user whose traces do not look like the model's, by a Kolmogorov distance."""
    found = []
    try:
        checked = compare_traces(posterior, data) if data.cells >= 10 else []
    except SimulationError as error:
        # The fit is done, and must not be lost to this.
        return [f"The fit could not be checked against cells simulated from it: {error}"]
    for one in checked:
        for what, (seen, fitted) in (("level", one.level), ("roughness", one.roughness)):
            if len(seen) >= 10:
                shares = [
                    np.sort(own).searchsorted(seen, "right") / len(own) for own in (seen, fitted)
                ]
                if np.abs(shares[0] - shares[1]).max() > _APART + _BY_CHANCE / len(seen) ** 0.5:
                    found.append(
                        f"The model does not reproduce the {what} of the {one.name} traces"
                        f"{f' at {one.condition}' * bool(one.condition)}: a median of "
                        f"{np.median(seen):.3g} against its {np.median(fitted):.3g}."
                    )
    return found[:3]


def _measured(posterior: Posterior, data: Measurements) -> Measured:
    with warnings.catch_warnings(action="ignore"):
        return Measured(posterior.model, data)


def _settings(posterior: Posterior, cells: int) -> dict[str, Any]:
    start = {"initial": "stationary"} if posterior.report.stationary else {}
    options = {"seed": posterior.seed, **start}
    return cell_settings(posterior.model, posterior.predictive_draws, cells, options)


def _condition(measured: Measured, condition: int) -> list[str]:
    return [f"{name} = {values[condition]:g}" for name, values in measured.conditions.items()]
