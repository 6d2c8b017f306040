"""Each cell's most probable values under its population, and the curvature there."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchssa.likelihoods.optimise import minimise
from torchssa.likelihoods.protocol import Values
from torchssa.likelihoods.traces.base import TraceLikelihood

_NUDGE, _WIDE_NUDGE = 1e-6, 3e-4
#: In standard deviations of the population.
_FARTHEST = 5.0
_EVALUATIONS, _ATTEMPTS = 70, 4


class ByDifferences(torch.autograd.Function):
    """A function of [..., n, coordinates] whose gradient comes from one batch of nearby points.

    For a compiled filter that is far quicker than autograd is on tensors.
    """

    @staticmethod
    def forward(ctx: Any, function: Callable[[Tensor], Tensor], points: Tensor) -> Tensor:
        eye = _NUDGE * torch.eye(points.shape[-1]).to(points)[:, None]
        values = function(points + torch.cat([0 * eye[:1], eye, -eye]))
        ctx.slopes = torch.sub(*values[1:].chunk(2)).T / (2 * _NUDGE)
        return values[0]

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[None, Tensor]:
        return None, upstream[0][:, None] * ctx.slopes


def cell_modes(
    likelihood: TraceLikelihood, shared: Values, mean: Tensor, covariance: Tensor, start: Tensor,
    generator: torch.Generator, thorough: bool = True,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The logarithms [cells, names] that are found from `start`, and a root
    [cells, names, names] of the Laplace approximation's covariance. If `thorough`, every cell also
    has a few random starts."""
    root, cells, size = torch.linalg.cholesky(covariance), likelihood.units, len(mean)
    every, farthest = torch.arange(cells, device=mean.device), _FARTHEST * root.norm(dim=1)

    def energy(white: Tensor, which: Tensor) -> Tensor:
        # Far outside its population a cell may be so stiff that it holds up the whole batch.
        logs = mean + (white @ root.T).clamp(-farthest, farthest)
        own = dict(zip(likelihood.cells.names, logs.exp().unbind(-1), strict=True))
        fixed = {name: v if v.shape[1] == 1 else v[:, which] for name, v in shared.items()}
        return white.square().sum(-1) / 2 - likelihood.of_cells(which).log_density(fixed | own)

    def descend(points: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        """The best of [starts, cells, names] for these cells, and its energy."""
        found = minimise(
            lambda at, rows: ByDifferences.apply(
                lambda near: energy(near, which[rows % len(which)]), at
            ),
            points.flatten(0, 1),
            evaluations=_EVALUATIONS,
            tolerance=3e-2,
        )
        values, best = found.values.view(-1, len(which)).min(0)
        return found.points.view_as(points).take_along_dim(best[None, :, None], 0)[0], values

    best, values = descend((start - mean)[None] @ root.inverse().T, every)
    # An onset on the wrong side of a reading is a trap. The cells that fit worst start afresh.
    counts, doubtful = (~likelihood.readings.isnan()).sum((0, 1)).clamp(min=1), every
    for attempt in range(_ATTEMPTS):
        scores = (values / counts).clamp(max=1e30)
        low, high = scores.quantile(scores.new_tensor([0.25, 0.75]))
        if attempt or not thorough:
            doubtful = (scores > high + (high - low)).nonzero()[:, 0]
        if not len(doubtful):
            break
        fresh = best.new_empty(3, len(doubtful), size).normal_(generator=generator) * 0.7
        found, lower = descend(torch.cat([best[None, doubtful], fresh]), doubtful)
        gained = (values[doubtful] - lower).nan_to_num(0).max()
        best[doubtful], values[doubtful] = found, lower
        if gained < 5:
            break

    eye, (first, second) = torch.eye(size).to(mean) * _WIDE_NUDGE, torch.triu_indices(size, size)
    nudges = torch.cat([eye[first] + eye[second], eye[first] - eye[second]])[:, None]
    plus, minus = (energy(best + nudges, every) + energy(best - nudges, every)).chunk(2)
    hessian = best.new_zeros(cells, size, size)
    hessian[:, first, second] = hessian[:, second, first] = (plus - minus).T / (4 * _WIDE_NUDGE**2)
    values, axes = torch.linalg.eigh(hessian.nan_to_num(0, 0, 0))
    return mean + (best @ root.T).clamp(-farthest, farthest), root @ (
        axes * values.abs().clamp(min=1).rsqrt()[:, None]
    )
