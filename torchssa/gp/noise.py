"""Additive and multiplicative noise (Durbin et al. 2002), and the warp that evens it."""

import math
from dataclasses import dataclass
from typing import Any

import gpytorch
import torch
from torch import Tensor
from torch.distributions import Distribution, Normal, TransformedDistribution, constraints
from torch.distributions.transforms import Transform

from torchssa.gp.positive import PositiveValue
from torchssa.model import checks
from torchssa.model.errors import ModelError

HALF_LOG_2PI = math.log(2 * math.pi) / 2


@dataclass(frozen=True)
class Stabiliser:
    """The warp h under which a reading has unit variance, h(y) ~ N(h(x), 1)."""

    additive: Tensor
    multiplicative: Tensor

    def __call__(self, y: Tensor) -> Tensor:
        return torch.asinh(y * (self.multiplicative / self.additive)) / self.multiplicative

    def slope(self, y: Tensor) -> Tensor:
        return (self.additive**2 + (self.multiplicative * y) ** 2).rsqrt()

    def misfit(self, y: Tensor, x: Tensor, present: Tensor) -> Tensor:
        """Minus the log density of the readings that are `present`, along the last axis."""
        each = (self(y) - self(x)).square() / 2 - self.slope(y).log() + HALF_LOG_2PI
        return (each * present).sum(-1)

    def inverse(self, z: Tensor) -> Tensor:
        return torch.sinh(self.multiplicative * z) * self.additive / self.multiplicative


def stabiliser(additive: Tensor, multiplicative: Tensor, variances: Tensor | None) -> Stabiliser:
    """A reading's known variance adds to the additive part."""
    if variances is not None:
        additive = (additive**2 + variances).sqrt()
    return Stabiliser(additive, multiplicative)


class _Unwarp(Transform):
    domain = codomain = constraints.real
    bijective, sign = True, 1

    def __init__(self, warp: Stabiliser) -> None:
        super().__init__()
        self.warp = warp

    def _call(self, x: Tensor) -> Tensor:
        return self.warp.inverse(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.warp(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self.warp.slope(y).log()


class AsinhLikelihood(gpytorch.likelihoods.Likelihood):  # type: ignore[misc]
    """Readings whose standard deviation is about sqrt(additive² + (multiplicative * x)²)."""

    additive, multiplicative = PositiveValue(), PositiveValue()

    def __init__(self, batch_shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        PositiveValue.register(self, (*batch_shape, 1), additive=1.0, multiplicative=0.1)

    def warp(self, variances: Tensor | None = None) -> Stabiliser:
        return stabiliser(self.additive, self.multiplicative, variances)

    def forward(
        self, function_samples: Tensor, *_: Any, variances: Tensor | None = None, **__: Any
    ) -> Distribution:
        warp = self.warp(variances)
        return TransformedDistribution(Normal(warp(function_samples), 1.0), [_Unwarp(warp)])


def durbin_noise(
    expression: Any,
    additive: float,
    multiplicative: float,
    background: float = 0.0,
    seed: int | None = None,
) -> Tensor:
    """Readings background + x exp(mu) + e, where e and mu are normal with these two sds."""
    for name, sd in (("additive", additive), ("multiplicative", multiplicative)):
        if checks.finite(sd, name) < 0:
            raise ModelError(f"{name} is a standard deviation, so it cannot be {sd}.")
    x = torch.as_tensor(expression, dtype=torch.float64)
    generator = None if seed is None else torch.Generator(x.device).manual_seed(seed)
    mu, e = torch.randn(2, *x.shape, generator=generator, dtype=x.dtype, device=x.device)
    return background + x * torch.exp(multiplicative * mu) + additive * e
