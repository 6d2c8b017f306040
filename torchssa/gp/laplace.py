"""The posterior of the basis weights w, where expression is mean + features @ w under the warp.

`features` is [..., readings, terms]; everything else is [..., readings].
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchssa.gp.noise import Stabiliser

_STEPS = 4


@dataclass(frozen=True)
class Regression:
    """`present` is 1 for a reading and 0 for a gap."""

    features: Tensor
    mean: Tensor
    readings: Tensor
    present: Tensor
    warp: Stabiliser

    @cached_property
    def _warped(self) -> Tensor:
        return self.warp(self.readings)

    def expression(self, weights: Tensor) -> Tensor:
        return self.mean + _times(self.features, weights)

    def linearised(self, around: Tensor) -> tuple[Tensor, Tensor]:
        """Slopes and targets such that target ~ N(slope * features @ w, 1) near `around`."""
        slope = self.warp.slope(around) * self.present
        misfit = (self._warped - self.warp(around)) * self.present
        return slope, torch.addcmul(misfit, slope, around - self.mean)

    def gaussian(self, around: Tensor, white: Tensor | None = None) -> "Gaussian":
        """The posterior linearised near `around`: its mean, or its draw for standard normals."""
        return posterior(self.features, *self.linearised(around), white)

    def laplace(self) -> tuple[Tensor, Tensor]:
        """Minus the log marginal likelihood, and the fitted expression, by Gauss-Newton steps."""
        readings, terms = self.features.shape[-2:]
        covariance = self.features @ self.features.mT if readings < terms else None
        fitted = self.readings
        for _ in range(_STEPS):
            if covariance is None:
                weights, log_root, _ = self.gaussian(fitted)
            else:
                # With few readings, the same step is cheaper as a GP regression on them.
                slope, target = self.linearised(fitted)
                gram = covariance * (slope[..., None] * slope[..., None, :])
                root, log_root = factor(gram + torch.eye(readings).to(gram))
                pull = slope * torch.cholesky_solve(target[..., None], root)[..., 0]
                weights = _times(self.features.mT, pull)
            fitted = self.expression(weights)
        misfit = self.warp.misfit(self.readings, fitted, self.present)
        return misfit + weights.square().sum(-1) / 2 + log_root, fitted


class Gaussian(NamedTuple):
    """Weights, and for the Cholesky factor L of their precision, log det L and L's inverse."""

    weights: Tensor
    log_root: Tensor
    inverse_root: Tensor


def posterior(features: Tensor, slope: Tensor, target: Tensor, white: Tensor | None) -> Gaussian:
    """Of standard normal weights, given that target ~ N(slope * features @ weights, 1)."""
    white = slope.new_zeros(features.shape[-1]) if white is None else white
    return Gaussian(*_Draw.apply(features, slope, target, white))


def factor(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The Cholesky factor and its log determinant, which is NaN where there is no factor: one bad
    point must not stop its batch."""
    root, failed = torch.linalg.cholesky_ex(matrix)
    return root, root.diagonal(dim1=-2, dim2=-1).log().sum(-1).masked_fill(failed > 0, torch.nan)


class _Draw(torch.autograd.Function):
    """w = H⁻¹ Jᵀ r + L⁻ᵀ white, where H = L Lᵀ = I + Jᵀ J and J = slope * features.

    Fitting spends most of its time here, and autograd's own way back takes several times as long.
    """

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, slope: Tensor, target: Tensor, white: Tensor
    ) -> tuple[Tensor, ...]:
        design = slope[..., None] * features
        eye = torch.eye(design.shape[-1], dtype=design.dtype, device=design.device)
        root, log_root = factor((design.mT @ design).add_(eye))
        inverse = torch.linalg.solve_triangular(root, eye, upper=False)
        half = inverse @ (target[..., None, :] @ design).mT
        ctx.save_for_backward(features, slope, design, target, white, inverse, half)
        ctx.mark_non_differentiable(inverse)
        return (inverse.mT @ (half + white[..., None]))[..., 0], log_root, inverse

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, ...]:
        features, slope, design, target, white, inverse, half = ctx.saved_tensors
        pull = inverse @ upstream[0][..., None]
        eye = torch.eye(design.shape[-1], dtype=design.dtype, device=design.device)
        lower = torch.ones_like(eye).tril() - eye / 2
        # Twice the gradient for H is L⁻ᵀ (inner + innerᵀ) L⁻¹.
        inner = (white[..., None] * pull.mT).mul_(-lower).addcmul_(half, pull.mT, value=-1)
        inner = (inner + inner.mT).addcmul_(upstream[1][..., None, None], eye)
        solved = pull.mT @ inverse
        for_design = (design @ (inverse.mT @ inner @ inverse)).addcmul_(target[..., None], solved)
        for_slope = torch.linalg.vecdot(for_design, features)
        for_target = (solved @ design.mT)[..., 0, :]
        return for_design.mul_(slope[..., None]), for_slope, for_target, pull[..., 0]


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    return torch.einsum("...ij,...j->...i", matrix, vector)
