"""An approximate likelihood from simulated cohorts, where the exact one is out of reach.

One cohort about the present point shows how the summaries' means depend on the unknowns.
Gauss-Newton steps then lead to a Gaussian likelihood in the unknowns' coordinates.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchssa.inference.coordinates import Coordinates
from torchssa.inference.optimum import Optimum, curvature, laplace, prior_energy
from torchssa.inference.summary_regression import Regressor
from torchssa.likelihoods.optimise import value_and_gradient
from torchssa.likelihoods.protocol import Integrated, Values

_ROUNDS, _WIDEST, _LONGEST_STEP, _SPREAD = 60, 0.3, 2.5, 0.5
_LEAST_CELLS, _MOST_CELLS = 40_000, 400_000
#: A direction with less is left to the prior. Over so wide a range a Gaussian misleads: a rate
#: that is too slow to see has a wall above it, and nothing below.
_LEAST_INFORMATION = 6.0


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
    def __init__(self, regressor: Regressor) -> None:
        self._regressor, self._coordinates = regressor, regressor.coordinates
        self._measured_cells = sum(len(group.seen) for group in regressor.groups)
        self.cells = int(np.clip(20 * regressor.largest_group, _LEAST_CELLS, _MOST_CELLS))
        self.misfit = np.nan

    def run(self, start: Tensor, show: Callable[[float], None]) -> tuple[Emulated, Optimum]:
        own, size = self._coordinates, start.shape[1]
        centre, root, near = (start / own.scale)[0].numpy(), 0.2 * np.eye(size), False
        # From far off, a wider population would seem to help. It waits until the rest is in place.
        held = np.diag(np.array(own.spreads, float))
        # Wider than this, the regression's quadratic would miss. A variance is a spread squared.
        widest = np.where(own.spreads, _WIDEST / 2, _WIDEST)
        for round_ in range(_ROUNDS):
            local = self._regress(centre, root, near)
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
            wanted = root @ covariance @ root.T * _SPREAD**2 * self._measured_cells + held * 0.04
            values, axes = np.linalg.eigh((wanted + root @ root.T) / 2 / np.outer(widest, widest))
            root = widest[:, None] * axes * np.sqrt(np.minimum(values, 1))

        values, axes = np.linalg.eigh(local.information)
        real = values - local.spurious > 4 * local.noise
        back = np.linalg.inv(root).T @ axes[:, real]
        slope = back @ (axes[:, real].T @ local.slope)
        values, axes = np.linalg.eigh(back * (values[real] - local.spurious) @ back.T)
        values, axes = values[values > _LEAST_INFORMATION], axes[:, values > _LEAST_INFORMATION]
        information = torch.from_numpy(axes * values @ axes.T)
        best, self.misfit = torch.from_numpy(centre + root @ step)[None], local.misfit
        return Emulated(
            own, point[0], torch.from_numpy(axes @ axes.T @ slope), information
        ), laplace(own, best, information, converged)

    def _regress(self, centre: np.ndarray, root: np.ndarray, near: bool) -> _Local:
        size, cells = len(centre), self.cells if near else self.cells // 5
        first, second = np.triu_indices(size)

        def design(count: int) -> tuple[np.ndarray, np.ndarray]:
            white = self._regressor.rng.standard_normal((count, size)).clip(-3, 3)
            terms = np.column_stack([np.ones(count), white, white[:, first] * white[:, second]])
            return centre + white @ root.T, terms

        slope, information = np.zeros(size), np.zeros((size, size))
        spurious, squares, count = [], 0.0, 0
        for found in self._regressor(design, cells):
            seen, scatter = found.seen, found.scatter
            # The data's own scatter keeps the weights sensible while the model is far off. That of
            # few cells is noisy, and would make the intervals too narrow.
            share = 0.5 * len(seen) / (len(seen) + 20 * len(scatter) * near)
            mixed = (1 - share) * scatter + share * np.cov(seen.T, bias=True)
            mixed += 1e-4 * np.eye(len(scatter))
            weights = np.linalg.inv(mixed * (1 / len(seen) + found.inverse[0, 0]))
            gap, effects = found.coefficients[0] - seen.mean(0), found.coefficients[1 : 1 + size]
            slope += effects @ weights @ gap
            information += effects @ weights @ effects.T
            spurious.append(np.linalg.eigvals(weights @ scatter).real / cells)
            squares, count = squares + gap @ weights @ gap, count + len(gap)
        each = np.concatenate(spurious)
        return _Local(slope, information, each.sum(), np.sqrt(2 * each @ each), squares / count)
