"""Naming the combinations of unknowns that the data do not determine."""

from collections.abc import Mapping, Sequence
from itertools import combinations, islice

import numpy as np
import torch

from torchssa.inference.coordinates import Coordinates
from torchssa.inference.optimum import curvature, prior_energy

#: With less information than this, a 95% interval spans more than a factor of 50.
_LEAST_INFORMATION, _LEAST_SHARE, _MOST_TRIED = 1.0, 0.15, 5_000
#: A 90% interval that spans more than this factor in a variance, or this range in a correlation.
_VAGUE_VARIANCE, _VAGUE_CORRELATION = 50, 1.2


def undetermined(information: np.ndarray, labels: Sequence[str]) -> tuple[str, ...]:
    """A phrase for each flat direction of the likelihood, whose coordinates are logarithms."""
    values, axes = np.linalg.eigh(information)
    flat = axes[:, values < _LEAST_INFORMATION].T
    # Of the ways to give each direction an unknown that no other has, take that with fewest names.
    involved = np.flatnonzero(np.square(flat).sum(0) > _LEAST_SHARE**2)
    bases = [
        np.linalg.solve(flat[:, own], flat)
        for own in map(list, islice(combinations(involved, len(flat)), _MOST_TRIED))
        if abs(np.linalg.det(flat[:, own])) > 1e-3
    ]
    # In a basis that is nearly singular, one name would swamp every direction.
    bases = [basis for basis in bases if np.abs(basis).max(initial=0) < 1 / _LEAST_SHARE]
    sparsest = min(bases or [flat], key=lambda basis: np.sqrt(_scaled(basis)).sum())
    return tuple(_phrase(direction, labels) for direction in sparsest)


def undetermined_by_draws(
    coordinates: Coordinates, draws: Mapping[str, torch.Tensor]
) -> tuple[str, ...]:
    """The same from the posterior's covariance, less what the priors of means and rates explain.

    A spread or a correlation is far from Gaussian, and is judged by its own interval.
    """
    values = torch.stack([draws[name].flatten() for name in coordinates.names], 1)
    free = coordinates.unconstrained(values) / coordinates.scale
    prior = curvature(prior_energy(coordinates), free.median(0, keepdim=True).values).diagonal()
    plain = [j for j, spread in enumerate(coordinates.spreads) if not spread]
    covariance = free[:, plain].T.cov().view(len(plain), -1) + 1e-12 * torch.eye(len(plain)).to(
        prior
    )
    information = (covariance.inverse() - prior[plain].diag()).cpu().numpy()
    found = list(undetermined(information, [coordinates.labels[j] for j in plain]))
    for j, (a, b) in coordinates.pairs.items():
        own = values[:, j] if a == b else values[:, j] / (values[:, a] * values[:, b]).sqrt()
        low, high = np.quantile(own.cpu(), [0.05, 0.95])
        if high > _VAGUE_VARIANCE * low if a == b else high - low > _VAGUE_CORRELATION:
            found.append(coordinates.labels[j])
    return tuple(found)


def _scaled(directions: np.ndarray) -> np.ndarray:
    return np.abs(directions) / np.abs(directions).max(-1, keepdims=True)


def _phrase(direction: np.ndarray, labels: Sequence[str]) -> str:
    moving = np.flatnonzero(_scaled(direction) >= _LEAST_SHARE).tolist()
    names, steps = [labels[j] for j in moving], direction[moving] / direction[moving[0]]
    if len(names) == 1:
        return names[0]
    if len(names) == 2:
        fixed = f"{names[0]} {'*' if steps[1] < 0 else '/'} {_power(names[1], 1 / abs(steps[1]))}"
        return f"{names[0]} and {names[1]} one by one (only {fixed})"
    factors = ", ".join(_power("c", step) for step in steps)
    return f"{', '.join(names)} together (they can change by factors {factors})"


def _power(base: str, exponent: float) -> str:
    return base if abs(exponent - 1) < 0.07 else f"{base}^{exponent:.1f}".removesuffix(".0")
