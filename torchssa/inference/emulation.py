"""An approximate likelihood from simulated cohorts, for snapshots that cannot be solved.

Every simulated cell gets its own draw of the unknowns about the present point, so one cohort
shows by regression how the summaries' means depend on them. Gauss-Newton steps then lead to a
Gaussian likelihood in the unknowns' coordinates.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchssa.inference.coordinates import Coordinates
from torchssa.inference.optimum import Optimum, curvature, laplace, prior_energy
from torchssa.inference.prediction import cell_settings
from torchssa.likelihoods.measured import Measured
from torchssa.likelihoods.optimise import value_and_gradient
from torchssa.likelihoods.protocol import Integrated, Values
from torchssa.likelihoods.smoothed import simulated_rows
from torchssa.likelihoods.summaries import groups_of
from torchssa.model.model import Model

_ROUNDS, _WIDEST, _LONGEST_STEP, _SPREAD = 60, 0.3, 2.5, 0.5
_LEAST_CELLS, _MOST_CELLS = 40_000, 400_000


@dataclass(frozen=True)
class _Local:
    """Minus the log likelihood near the design's centre, in its standard units."""

    slope: np.ndarray
    information: np.ndarray
    #: The information that noise in the regression alone would give, and its standard deviation.
    spurious: float
    noise: float
    #: The summaries' squared distance from the model's, over their number.
    misfit: float


class Emulated(Integrated):
    def __init__(
        self, coordinates: Coordinates, centre: Tensor, slope: Tensor, information: Tensor
    ) -> None:
        super().__init__(1, centre.device)
        self._coordinates, self._quadratic = coordinates, (centre, slope, information)

    def log_density(self, values: Values) -> Tensor:
        (centre, slope, information), own = self._quadratic, self._coordinates
        step = own.unconstrained(torch.cat([values[n] for n in own.names], 1)) / own.scale - centre
        return -((slope + step @ information / 2) * step).sum(1, keepdim=True)


class Emulator:
    def __init__(
        self, model: Model, measured: Measured, coordinates: Coordinates, options: Mapping[str, Any]
    ) -> None:
        self._model, self._measured, self._coordinates = model, measured, coordinates
        self._groups, self._options = groups_of(measured), options
        self._rng = np.random.default_rng([options["seed"], 2])
        most = max(len(group.values) for group in self._groups)
        self.cells = int(np.clip(20 * most, _LEAST_CELLS, _MOST_CELLS))
        self.misfit = np.nan

    def run(self, start: Tensor, show: Callable[[float], None]) -> tuple[Emulated, Optimum]:
        own, size = self._coordinates, start.shape[1]
        centre, root, near = (start / own.scale)[0].numpy(), 0.2 * np.eye(size), False
        # From far off, a wider population would seem to help. It waits until the rest is in place.
        held = np.diag(np.array(own.spreads, float))
        # Wider than this, the regression's quadratic would miss. A variance is a spread squared.
        widest = np.where(own.spreads, _WIDEST / 2, _WIDEST)
        for round_ in range(_ROUNDS):
            local = self._regress(centre, root, self.cells if near else self.cells // 5)
            point = torch.from_numpy(centre)[None]
            pull = root.T @ value_and_gradient(prior_energy(own), point)[1][0].numpy()
            precision = (
                local.information + root.T @ curvature(prior_energy(own), point).numpy() @ root
            )
            values, axes = np.linalg.eigh(precision + 1e8 * root.T @ held @ root)
            covariance = axes / np.maximum(values, 1) @ axes.T
            step = -covariance @ (local.slope + pull)
            length = float(np.linalg.norm(step))
            still = (np.abs(step @ axes) < 0.1 + np.maximum(values, 1) ** -0.5).all()
            show((round_ + 1) / _ROUNDS)
            if (converged := bool(near and still)) or round_ == _ROUNDS - 1:
                break
            centre, near = centre + root @ step * min(1, _LONGEST_STEP / length), length < 1
            if near and held.any():
                held, near = 0 * held, False
            # Wide enough to move each cell by about half its own noise.
            wanted = (
                root @ covariance @ root.T * _SPREAD**2 * len(self._measured.values) + held * 0.04
            )
            values, axes = np.linalg.eigh((wanted + root @ root.T) / 2 / np.outer(widest, widest))
            root = widest[:, None] * axes * np.sqrt(np.minimum(values, 1))

        values, axes = np.linalg.eigh(local.information)
        real = values - local.spurious > 4 * local.noise
        back = np.linalg.inv(root).T @ axes[:, real]
        information = torch.from_numpy(back * (values[real] - local.spurious) @ back.T)
        slope = torch.from_numpy(back @ (axes[:, real].T @ local.slope))
        best, self.misfit = torch.from_numpy(centre + root @ step)[None], local.misfit
        return Emulated(own, point[0], slope, information), laplace(
            own, best, information, converged
        )

    def _regress(self, centre: np.ndarray, root: np.ndarray, cells: int) -> _Local:
        own, size = self._coordinates, len(centre)
        slope, information, spurious, squares, count = (
            np.zeros(size),
            np.zeros((size, size)),
            [],
            0.0,
            0,
        )
        first, second = np.triu_indices(size)
        for condition in range(self._measured.count):
            groups = [group for group in self._groups if group.condition == condition]
            times = np.unique([group.time for group in groups])
            white = self._rng.standard_normal((cells, size)).clip(-3, 3)
            values = own.constrained(torch.from_numpy(centre + white @ root.T) * own.scale)[0]
            options = {**self._options, "seed": int(self._rng.integers(2**62))}
            settings = cell_settings(
                self._model, dict(zip(own.names, values.T, strict=True)), cells, options
            )
            rows = simulated_rows(self._model, self._measured, condition, times, cells, settings)
            design = np.column_stack([np.ones(cells), white, white[:, first] * white[:, second]])
            inverse = np.linalg.inv(design.T @ design)
            for group in groups:
                simulated = group.summaries(rows[times.searchsorted(group.time)][:, group.columns])
                seen, products = group.summaries(group.values), design.T @ simulated
                coefficients = inverse @ products
                scatter = (simulated.T @ simulated - products.T @ coefficients) / cells
                # The data's own scatter keeps the weights sensible while the model is far off.
                mixed = (scatter + np.cov(seen.T, bias=True)) / 2 + 1e-4 * np.eye(len(scatter))
                weights = np.linalg.inv(mixed * (1 / len(seen) + inverse[0, 0]))
                gap, effects = coefficients[0] - seen.mean(0), coefficients[1 : 1 + size]
                slope += effects @ weights @ gap
                information += effects @ weights @ effects.T
                spurious.append(np.linalg.eigvals(weights @ scatter).real / cells)
                squares, count = squares + gap @ weights @ gap, count + len(gap)
        each = np.concatenate(spurious)
        return _Local(slope, information, each.sum(), np.sqrt(2 * each @ each), squares / count)
