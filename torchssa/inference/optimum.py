"""The posterior's highest point, from many starts at once, and its curvature there."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from torchssa.inference.coordinates import Coordinates
from torchssa.likelihoods.optimise import Minima, minimise, value_and_gradient
from torchssa.likelihoods.protocol import Integrated
from torchssa.model.errors import DataError

#: The search ends when this many starts have come within `_SAME` of the best, or after `_ROUNDS`.
_AGREEING, _SAME, _ROUNDS = 3, 1.0, 8
_EVALUATIONS, _NUDGE, _WIDEST = 250, 1e-4, 5.0


@dataclass(frozen=True)
class Optimum:
    """In units of `Coordinates.scale`, `information` is the likelihood's curvature alone."""

    point: Tensor  # [coordinates]
    information: Tensor
    #: A lower-triangular root of the Laplace approximation's covariance.
    root: Tensor
    converged: bool


class Search:
    def __init__(self, likelihood: Integrated, coordinates: Coordinates) -> None:
        self._likelihood, self._coordinates, self._scale = (
            likelihood,
            coordinates,
            coordinates.scale,
        )

    def run(
        self,
        start: Tensor,
        restarts: int,
        generator: torch.Generator,
        show: Callable[[float], None],
    ) -> Optimum:
        """Later rounds start half about `start` and half about the best point so far."""
        best = start = start / self._scale
        self._review(start, roughly=True)
        values = start.new_zeros(0)
        for round_ in range(_ROUNDS):
            steps = start.new_empty(restarts, start.shape[1]).normal_(generator=generator)
            centres = torch.cat([best, start]).repeat(restarts, 1)[:restarts]
            steps[0] = 0
            found = self._descend(centres + steps * (0.7 if round_ == 0 else 1.3), 1e-2)
            if not found.values.isfinite().any():
                raise DataError("no start gives the data a finite likelihood. Give start=.")
            best = found.points[found.values.argmin()][None]
            # The start that went on from the best so far confirms nothing.
            values = torch.cat([values, found.values[round_ > 0 :]])
            show((round_ + 1) / _ROUNDS)
            if (values < found.values.min() + _SAME).sum() >= min(_AGREEING, restarts):
                break
            if self._review(best, roughly=True):
                values = values[:0]
        self._review(best)
        for _ in range(5):
            found = self._descend(best, 1e-4)
            best = found.points
            if not self._review(best) and found.converged:
                break
        information = curvature(self._misfit, best)
        return laplace(self._coordinates, best, information, bool(found.converged))

    def _review(self, point: Tensor, roughly: bool = False) -> bool:
        values = self._coordinates.constrained(point * self._scale)[0]
        return self._likelihood.review(self._coordinates.named(values), roughly)

    def _misfit(self, points: Tensor, prior: float = 0) -> Tensor:
        values, log_prior = self._coordinates.constrained(points * self._scale)
        return (
            -self._likelihood.log_density(self._coordinates.named(values)).sum(1)
            - prior * log_prior
        )

    def _descend(self, starts: Tensor, tolerance: float) -> Minima:
        return minimise(
            lambda points, _: self._misfit(points, 1), starts,
            evaluations=_EVALUATIONS, tolerance=tolerance,
        )  # fmt: skip


def curvature(function: Callable[[Tensor], Tensor], point: Tensor) -> Tensor:
    """The Hessian at `point` [1, coordinates], from one batch of gradients."""
    nudges = _NUDGE * torch.eye(point.shape[1]).to(point)
    gradients = value_and_gradient(function, point + torch.cat([nudges, -nudges]))[1]
    hessian = torch.sub(*gradients.chunk(2)) / (2 * _NUDGE)
    return (hessian + hessian.T) / 2


def prior_energy(coordinates: Coordinates) -> Callable[[Tensor], Tensor]:
    return lambda points: -coordinates.constrained(points * coordinates.scale)[1]


def laplace(
    coordinates: Coordinates, point: Tensor, information: Tensor, converged: bool
) -> Optimum:
    """`point` [1, coordinates] is in units of the coordinates' scale."""
    precisions, axes = torch.linalg.eigh(information + curvature(prior_energy(coordinates), point))
    covariance = axes / precisions.clamp(min=_WIDEST**-2) @ axes.T
    root = coordinates.scale[:, None] * torch.linalg.cholesky(covariance)
    return Optimum(point[0] * coordinates.scale, information, root, converged)
