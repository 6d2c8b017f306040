"""Each cell's most probable values under its population, and the curvature there."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchssa.likelihoods.optimise import minimise
from torchssa.likelihoods.protocol import Values
from torchssa.likelihoods.traces.base import TraceLikelihood

_NUDGE, _WIDE_NUDGE = 1e-6, 3e-4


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
    likelihood: TraceLikelihood, shared: Values, mean: Tensor, covariance: Tensor, starts: Tensor,
    evaluations: int = 70,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The logarithms [cells, names] from the best of `starts` [starts, cells, names], and a root
    [cells, names, names] of the Laplace approximation's covariance."""
    root, cells, size = torch.linalg.cholesky(covariance), likelihood.units, len(mean)
    every = torch.arange(cells, device=mean.device)

    def energy(white: Tensor, which: Tensor) -> Tensor:
        own = dict(
            zip(likelihood.cells.names, (mean + white @ root.T).exp().unbind(-1), strict=True)
        )
        fixed = {name: v if v.shape[1] == 1 else v[:, which] for name, v in shared.items()}
        return white.square().sum(-1) / 2 - likelihood.of_cells(which).log_density(fixed | own)

    found = minimise(
        lambda points, rows: ByDifferences.apply(lambda near: energy(near, rows % cells), points),
        (starts.flatten(0, 1) - mean) @ root.inverse().T,
        evaluations=evaluations,
        tolerance=3e-2,
    )
    best = found.points.view(-1, cells, size)[found.values.view(-1, cells).argmin(0), every]

    eye, (first, second) = torch.eye(size).to(mean) * _WIDE_NUDGE, torch.triu_indices(size, size)
    nudges = torch.cat([eye[first] + eye[second], eye[first] - eye[second]])[:, None]
    plus, minus = (energy(best + nudges, every) + energy(best - nudges, every)).chunk(2)
    hessian = best.new_zeros(cells, size, size)
    hessian[:, first, second] = hessian[:, second, first] = (plus - minus).T / (4 * _WIDE_NUDGE**2)
    values, axes = torch.linalg.eigh(hessian.nan_to_num(0, 0, 0))
    return mean + best @ root.T, root @ (axes * values.abs().clamp(min=1).rsqrt()[:, None])
