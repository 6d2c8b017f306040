"""Quantiles of the activity and of expression over time: [quantiles, replicates, times].

The activity is at the scale at which gene `anchor` has unit sensitivity.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchssa.gp.basis import Waves
from torchssa.gp.design import Units
from torchssa.gp.kernels import ACTIVITY
from torchssa.gp.models import LatentForceGP, WarpedGP
from torchssa.gp.noise import Stabiliser


@dataclass(frozen=True)
class Averaged:
    """Over draws of all parameters."""

    draws: Mapping[str, Tensor]
    units: Units
    anchor: int

    def activity(self, times: Tensor, quantiles: Tensor) -> Tensor:
        return _quantiles(self.activity_draws(times), quantiles)

    def activity_draws(self, times: Tensor) -> Tensor:
        scale = self.draws["sensitivity"][:, self.anchor, None, None]
        return scale * self.draws["coefficients"] @ self._waves(times).sine.T

    def expression(self, gene: int, times: Tensor, quantiles: Tensor, noisy: bool) -> Tensor:
        decay, baseline, sensitivity = (
            self.draws[name][:, gene, None, None] for name in ("decay", "baseline", "sensitivity")
        )
        drive = self.units.span * sensitivity * self.draws["coefficients"]
        x = baseline + self._waves(times).summed_response(self.units.span * decay[..., 0], drive)
        if noisy:
            warp = Stabiliser(
                *(self.draws[n][:, None, None] for n in ("additive", "multiplicative"))
            )
            noise = torch.randn(len(x), 1, 1, generator=torch.Generator().manual_seed(0))
            x = warp.inverse(warp(x) + torch.stack([noise, -noise])).flatten(0, 1)
        return _quantiles(x, quantiles)

    def _waves(self, times: Tensor) -> Waves:
        scaled = (times - self.units.start) / self.units.span
        return Waves(scaled, self.draws["coefficients"].shape[-1])


@dataclass(frozen=True)
class AtOptimum:
    """From the gpytorch model, whose parameters are taken as known."""

    model: LatentForceGP | WarpedGP
    replicates: int
    scale: Tensor

    def activity(self, times: Tensor, quantiles: Tensor) -> Tensor:
        mean, variance = self._moments(ACTIVITY, times)
        return self._normal(self.scale * mean, self.scale**2 * variance, quantiles)

    def expression(self, gene: int, times: Tensor, quantiles: Tensor, noisy: bool) -> Tensor:
        mean, variance = self._moments(gene, times)
        if not isinstance(self.model, WarpedGP):
            return self._normal(mean, variance, quantiles)
        with torch.no_grad():
            variance = variance + noisy * self.model.likelihood.noise
            return self.model.warp.inverse(self._normal(mean, variance, quantiles))

    @torch.no_grad()
    def _moments(self, gene: int, times: Tensor) -> tuple[Tensor, Tensor]:
        series = torch.arange(self.replicates).to(times)
        rows = torch.cartesian_prod(series, times.new_tensor([gene]), times).flip(-1)
        posterior = self.model(rows)
        variance = posterior.lazy_covariance_matrix.diagonal().clamp(min=0)
        return posterior.mean.view(self.replicates, -1), variance.view(self.replicates, -1)

    def _normal(self, mean: Tensor, variance: Tensor, quantiles: Tensor) -> Tensor:
        values = mean + torch.special.ndtri(quantiles)[:, None, None] * variance.sqrt()
        if not isinstance(self.model, WarpedGP):
            # Bands at the default model's optimum would cover about half of the truth.
            values[quantiles != 0.5] = torch.nan
        return values


def _quantiles(draws: Tensor, quantiles: Tensor) -> Tensor:
    ordered = np.sort(draws.movedim(0, -1).contiguous().numpy())
    places = (quantiles * (len(draws) - 1)).round().long()
    return torch.from_numpy(ordered)[..., places].movedim(-1, 0)
