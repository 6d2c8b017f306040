"""Measured points to a smooth curve, by ridge regression on radial basis functions."""

import numpy as np

from torchssa.model.curves import Curve, hermite_curve
from torchssa.model.errors import ModelError

MAX_POINTS = 2_000

_RIDGES = np.logspace(-6, 3, 37)
_WIDTHS = (1.0, 1.5, 2.0, 3.0)
_PIECES_IN_A_GAP = 32


def smooth_curve(
    times: np.ndarray, values: np.ndarray, ridge: float | None = None, width: float | None = None
) -> Curve:
    """Fit one Gaussian at each distinct time, `width` local spacings wide, plus a constant.

    A setting that is not given is chosen by leave-one-out error. Times may repeat.
    """
    centres = np.unique(times)
    if len(centres) < 3 or len(times) > MAX_POINTS:
        raise ModelError(
            f"'rbf' needs from 3 distinct times to {MAX_POINTS:,} points. "
            "Use interpolate = 'linear'."
        )
    spacing = np.gradient(centres)
    ridges = _RIDGES if ridge is None else np.array([ridge])
    fits = [
        (*_best_ridge(_basis(times, centres, w * spacing), values, ridges), w * spacing)
        for w in (_WIDTHS if width is None else [width])
    ]
    _, constant, weights, widths = min(fits, key=lambda fit: fit[0])

    steps = np.arange((len(centres) - 1) * _PIECES_IN_A_GAP + 1) / _PIECES_IN_A_GAP
    grid = np.interp(steps, np.arange(len(centres)), centres)
    heights, slopes = np.full(len(grid), constant), np.zeros(len(grid))
    for centre, own, weight in zip(centres, widths, weights, strict=True):
        bump = weight * _basis(grid, centre, own)[:, 0]
        heights += bump
        slopes += bump * (centre - grid) / own**2
    return hermite_curve(grid, heights, slopes)


def _basis(times: np.ndarray, centres: np.ndarray, widths: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * ((times[:, None] - centres) / widths) ** 2)


def _best_ridge(
    basis: np.ndarray, values: np.ndarray, ridges: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """The least leave-one-out error over `ridges`, with that fit's constant and weights."""
    means, centred = basis.mean(axis=0), values - values.mean()
    left, singular, right = np.linalg.svd(basis - means, full_matrices=False)
    projected = left.T @ centred
    gain = singular / (singular**2 + ridges[:, None])  # [ridges, directions]
    residuals = centred - (gain * singular * projected) @ left.T
    leverage = 1 / len(values) + (gain * singular) @ (left**2).T
    errors = ((residuals / (1 - leverage)) ** 2).mean(axis=1)
    best = errors.argmin()
    weights = right.T @ (gain[best] * projected)
    return errors[best], values.mean() - means @ weights, weights
