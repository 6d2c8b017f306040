"""The five methods of Ji and Husmeier 2012: an exact GP on warped readings, by maximum likelihood.

A point holds each gene's log decay, mean and gain; the log length scale and log noise; and the
warp's parameters. Mean, gain and noise are in units of the warped readings' own spread.
"""

import math

import torch
from torch import Tensor

from torchssa.gp.design import Design
from torchssa.gp.integrals import response_with_response
from torchssa.gp.laplace import factor
from torchssa.gp.noise import HALF_LOG_2PI
from torchssa.gp.warps import AsinhWarp, LogWarp, TanhWarp, Warp
from torchssa.likelihoods.optimise import minimise, value_and_gradient

WARPS: dict[str, type[Warp]] = {
    "GP": Warp,
    "asinhGP": AsinhWarp,
    "GPtanh": TanhWarp,
    "GPlog": LogWarp,
    "GPasinh": AsinhWarp,
}
#: Readings in one replicate. The exact covariance costs their cube.
MOST_READINGS = 600

_DECAY, _LENGTH, _NOISE = (0.018, 180.0), (1 / 12, 1 / 2), (1e-3, 3.0)
_STARTS = ((5.0, 0.2), (20.0, 0.12), (1.2, 0.33))
_SLOW, _DRAWS, _NUDGE, _WIDEST, _AT_ONCE = 3.0, 2_000, 1e-5, 3.0, 2**22


class Likelihood:
    """Functions of points [sets, n, coordinates], for the sets of one design."""

    def __init__(self, design: Design, method: str, preset: Tensor | None = None) -> None:
        self.design, self.method, self.warp = design, method, WARPS[method]
        self.genes = design.values.shape[2]
        self.present = design.present[:, None]
        self.values = design.values.masked_fill(design.present == 0, 1)[:, None]
        self.cost = 8 * design.values[0].numel() * design.values[0, 0].numel()
        self.preset = self._preset() if method == "asinhGP" and preset is None else preset
        self._learnt = self.warp.LIMITS if self.preset is None else ()
        free = (-math.inf, math.inf)
        logs = [tuple(map(math.log, pair)) for pair in (_DECAY, _LENGTH, _NOISE)]
        bounds = [logs[0], free, free] * self.genes + logs[1:] + [row[:2] for row in self._learnt]
        self._bounds = _Bounds(design.values.new_tensor(bounds))

    def __getitem__(self, sets: Tensor) -> "Likelihood":
        preset = None if self.preset is None else self.preset[sets]
        return Likelihood(self.design[sets], self.method, preset)

    def starts(self) -> Tensor:
        rest = [math.log(0.3), *(start for *_, start in self._learnt)]
        rows = [[math.log(d), 0, 0] * self.genes + [math.log(w), *rest] for d, w in _STARTS]
        points = self.values.new_tensor(rows).repeat(len(self.design), 1, 1)
        z, _, centre, spread = self._warped(self._raw(points[:, :1]))
        first = (self.design.gene_first(z[:, 0])[:, None] - centre) / spread
        points[..., 1 : 3 * self.genes : 3] = first
        points[..., 2 : 3 * self.genes : 3] = torch.where(first > 0, -1.0, 1.0)
        return self._bounds.unbounded(points)

    def objective(self, points: Tensor) -> Tensor:
        """Minus the log likelihood, on coordinates that keep within the bounds."""
        return self._energy(self._bounds.bounded(points))

    def named(self, points: Tensor) -> dict[str, Tensor]:
        return self._named(self._bounds.bounded(points))

    def signal(self, point: Tensor) -> Tensor:
        """[sets, genes]: how far each gene's readings move, beside their noise."""
        return self._warped(self._raw(self._bounds.bounded(point)))[3][:, 0]

    def draws(self, optimum: Tensor, generator: torch.Generator) -> dict[str, Tensor]:
        """From the Laplace approximation at one set's optimum, without the bounds on decay."""
        centre = self._bounds.bounded(optimum)
        nudges = _NUDGE * torch.eye(centre.shape[-1]).to(centre)
        around = (centre + torch.cat([nudges, -nudges])).split(max(1, _AT_ONCE // self.cost), 1)
        slopes = torch.cat([value_and_gradient(self._energy, part)[1] for part in around], 1)
        hessian = torch.sub(*slopes[0].chunk(2)) / (2 * _NUDGE)
        curvature, axes = torch.linalg.eigh((hessian + hessian.T) / 2)
        white = centre.new_empty(_DRAWS, len(axes)).normal_(generator=generator)
        points = centre + white * curvature.clamp(min=_WIDEST**-2).rsqrt() @ axes.T
        own = 3 * self.genes
        points[..., own:] = points[..., own:].clamp(*self._bounds.limits[own:].T)
        return self._named(points)

    def _raw(self, points: Tensor) -> Tensor:
        if self.preset is None:
            return points[..., 3 * self.genes + 2 :]
        return self.preset.expand(-1, points.shape[1], -1)

    def _warped(self, raw: Tensor) -> tuple[Tensor, ...]:
        """The warped readings, their summed log slopes, and each gene's mean and spread."""
        z, log_slope = self.warp.of(self.values, *raw[..., None, None, None].unbind(2))
        count = self.present.sum((2, 4))
        centre = (z * self.present).sum((2, 4)) / count
        squares = ((z - centre[:, :, None, :, None]).square() * self.present).sum((2, 4))
        return (
            z,
            (log_slope * self.present).sum((2, 3, 4)),
            centre,
            (squares / count + 1e-12).sqrt(),
        )

    def _values(self, points: Tensor, centre: Tensor, spread: Tensor) -> dict[str, Tensor]:
        fading, mean, gain = points[..., : 3 * self.genes].unflatten(-1, (-1, 3)).unbind(-1)
        known = self.design.known_decay[:, None]
        decay = torch.where(known.isnan(), fading.exp(), known)
        return {
            "decay": decay,
            "warped_mean": centre + spread * mean,
            "warped_sensitivity": spread * gain * (decay + _SLOW),
            "length": points[..., 3 * self.genes].exp(),
            "warped_noise": points[..., 3 * self.genes + 1].exp() * spread.mean(-1),
        }

    def _named(self, points: Tensor) -> dict[str, Tensor]:
        """With the kinetics carried back through the warp, as it is at each gene's mean reading."""
        raw = self._raw(points)
        values, each = self._values(points, *self._warped(raw)[2:]), raw[..., None].unbind(2)
        slope = self.warp.of(self.design.gene_mean(self.design.values)[:, None], *each)[1].exp()
        return values | {
            "baseline": self.warp.undo(values["warped_mean"], *each),
            "sensitivity": values["warped_sensitivity"] / slope,
            "warp": raw,
        }

    def _energy(self, points: Tensor) -> Tensor:
        z, log_slope, centre, spread = self._warped(self._raw(points))
        values = self._values(points, centre, spread)
        decay, mean, sensitivity = (
            values[name][:, :, None, :, None]
            for name in ("decay", "warped_mean", "warped_sensitivity")
        )
        times, row, column = (
            self.design.times[:, None],
            (..., None, None),
            (..., None, None, slice(None), slice(None)),
        )
        length = values["length"][:, :, None, None, None, None, None]
        unit = response_with_response(decay[row], times[row], decay[column], times[column], length)
        present = self.present.flatten(-2)
        gain = (sensitivity * self.present).flatten(-2)
        covariance = unit.flatten(-2).flatten(-3, -2) * (gain[..., None] * gain[..., None, :])
        noise = values["warped_noise"][..., None, None] ** 2 * present + (1 - present)
        root, log_root = factor(covariance + torch.diag_embed(noise))
        misfit = ((z - mean) * self.present).flatten(-2)[..., None]
        squares = torch.linalg.solve_triangular(root, misfit, upper=False).square().sum((-1, -2))
        return (squares / 2 + log_root + HALF_LOG_2PI * present.sum(-1)).sum(-1) - log_slope

    def _preset(self) -> Tensor:
        """The warp of Huber et al. 2002, which best evens the scatter among replicates. Without
        replicates on common times, it is the scatter about each gene's mean."""
        bounds = _Bounds(self.values.new_tensor([row[:2] for row in self.warp.LIMITS]))
        paired = self.design.times.shape[1] == 1
        repeated = (self.present.sum(2, keepdim=True) > 1).flatten(1).any(1) & paired

        def scatter(free: Tensor, sets: Tensor) -> Tensor:
            present, raw = self.present[sets, 0], bounds.bounded(free)[..., None, None, None]
            z, log_slope = self.warp.of(self.values[sets, 0], *raw.unbind(1))
            by_time, by_gene = (
                (z * present).sum(axes, keepdim=True) / present.sum(axes, keepdim=True).clamp(min=1)
                for axes in (1, (1, 3))
            )
            misfit = (z - torch.where(repeated[sets, None, None, None], by_time, by_gene)) * present
            log_squares = (misfit.square().sum((1, 2, 3)) + 1e-30).log()
            return present.sum((1, 2, 3)) / 2 * log_squares - (log_slope * present).sum((1, 2, 3))

        found = minimise(scatter, self.values.new_zeros(len(self.design), 2))
        return bounds.bounded(found.points)[:, None]


class _Bounds:
    """Maps the real line into `limits` [coordinates, 2], wherever those are finite."""

    def __init__(self, limits: Tensor) -> None:
        self.limits, self._finite = limits, limits.isfinite().all(-1)
        low, high = limits.nan_to_num(0, 1, -1).T
        self._middle, self._half = (low + high) / 2, (high - low) / 2

    def bounded(self, free: Tensor) -> Tensor:
        """A sine reaches its bounds, so an optimum on one is found as quickly as any other."""
        return torch.where(
            self._finite, self._middle + self._half * (free / self._half).sin(), free
        )

    def unbounded(self, points: Tensor) -> Tensor:
        inside = ((points - self._middle) / self._half).asin() * self._half
        return torch.where(self._finite, inside, points)
