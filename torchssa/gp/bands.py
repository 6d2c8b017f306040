"""Curves of the activity and of expression, as [(median, lower, upper), replicates, times].

The median is the curve given the parameters at the optimum, so it goes with the reported kinetics.
The activity is at the scale at which gene `anchor` has unit sensitivity.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchssa.gp.basis import Waves
from torchssa.gp.design import Units
from torchssa.gp.kernels import ACTIVITY
from torchssa.gp.models import WarpedGP
from torchssa.gp.noise import Stabiliser

Values = Mapping[str, Tensor]


@dataclass(frozen=True)
class Averaged:
    """Bands over draws of all parameters. Without draws there are none."""

    optimum: Values
    draws: Values
    units: Units
    anchor: int

    def activity(self, times: Tensor, level: float | None) -> Tensor:
        return self._band(lambda values, _: self.activities(values, times), level)

    def activities(self, values: Values, times: Tensor) -> Tensor:
        scale = values["sensitivity"][..., self.anchor, None, None]
        return scale * values["coefficients"] @ self._waves(times).sine.T

    def expression(self, gene: int, noise: bool, times: Tensor, level: float | None) -> Tensor:
        def curves(values: Values, drawn: bool) -> Tensor:
            decay, baseline, sensitivity = (
                values[name][..., gene, None, None] for name in ("decay", "baseline", "sensitivity")
            )
            span = self.units.span
            drive = span * sensitivity * values["coefficients"]
            x = baseline + self._waves(times).summed_response(span * decay[..., 0], drive)
            if not (noise and drawn):
                return x
            warp = Stabiliser(*(values[n][:, None, None] for n in ("additive", "multiplicative")))
            # Evenly spread normal scores, in an order that owes nothing to the draws'.
            order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0)).double()
            return warp.inverse(
                warp(x) + torch.special.ndtri((order + 0.5) / len(x))[:, None, None]
            )

        return self._band(curves, level)

    def _band(self, curves: Callable[[Values, bool], Tensor], level: float | None) -> Tensor:
        median = curves(self.optimum, False)
        if not (self.draws and level):
            return torch.stack([median, median * torch.nan, median * torch.nan])
        ordered = torch.from_numpy(np.sort(curves(self.draws, True).movedim(0, -1).numpy()))
        tail = int((1 - level) / 2 * ordered.shape[-1])
        return torch.stack(
            [median, ordered[..., tail].minimum(median), ordered[..., -1 - tail].maximum(median)]
        )

    def _waves(self, times: Tensor) -> Waves:
        scaled = (times - self.units.start) / self.units.span
        return Waves(scaled, self.optimum["coefficients"].shape[-1])


@dataclass(frozen=True)
class AtOptimum:
    """The paper's bands, which take the parameters as known."""

    model: WarpedGP
    replicates: int
    scale: Tensor

    def activity(self, times: Tensor, level: float | None) -> Tensor:
        band = self.scale * self._warped(ACTIVITY, False, times, level)
        return band if self.scale > 0 else band[[0, 2, 1]]

    @torch.no_grad()
    def expression(self, gene: int, noise: bool, times: Tensor, level: float | None) -> Tensor:
        return self.model.warp.inverse(self._warped(gene, noise, times, level))

    @torch.no_grad()
    def _warped(self, gene: int, noise: bool, times: Tensor, level: float | None) -> Tensor:
        series = torch.arange(self.replicates).to(times)
        posterior = self.model(
            torch.cartesian_prod(series, times.new_tensor([gene]), times).flip(-1)
        )
        variance = posterior.lazy_covariance_matrix.diagonal().clamp(min=0)
        sd = (variance + noise * self.model.likelihood.noise).sqrt()
        scores = torch.special.ndtri(0.5 + times.new_tensor([0, -0.5, 0.5]) * (level or 0))
        return (posterior.mean + scores[:, None] * sd).unflatten(1, (self.replicates, -1))
