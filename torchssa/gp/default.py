"""The default model's priors and posterior density, on unconstrained coordinates.

A point is [genes + 1, 3], flattened: each gene's decay, baseline and gain, and then the length
scale and the two noise levels. The coordinates straighten the posterior's ridges: the gain is the
sensitivity over (decay + a constant), and the baseline's is logarithmic only near zero.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from torchssa.gp.basis import LEAST_TERMS, Waves
from torchssa.gp.design import Design
from torchssa.gp.laplace import Regression
from torchssa.gp.noise import stabiliser

# The priors' medians and the sds of their logarithms. Sensitivity is normal about 0.
DECAY, BASELINE, LENGTH = (5.0, 2.0), (0.5, 2.0), (0.2, 0.5)
ADDITIVE, MULTIPLICATIVE, SENSITIVITY_SD = (0.05, 1.0), (0.1, 1.0), 15.0

#: The decay and length coordinates of the first starts.
_STARTS = ((0.0, 0.0), (0.7, -1.0), (-0.7, 1.0))
_SLOW, _BEND = 3.0, 40.0


class Density:
    """Functions of points [sets, n, coordinates], for the sets of one design."""

    def __init__(self, design: Design) -> None:
        self.design, self.genes = design, design.values.shape[2]
        self.size = 3 * self.genes + 3
        self.waves = Waves(design.times[:, None], design.terms)
        self.level = design.gene_mean(design.values.square()).sqrt()[:, None]
        self.values, self.present, self.variances = (
            part[:, None].flatten(-2) for part in (design.values, design.present, design.variances)
        )
        self.known = design.known_decay[:, None]
        #: The numbers that one point of one set takes to evaluate.
        self.cost = design.terms * (self.values[0].numel() + design.values.shape[1] * design.terms)

    def __getitem__(self, sets: Tensor) -> "Density":
        return Density(self.design[sets])

    def starts(self) -> Tensor:
        design, chosen = self.design, list(_STARTS)
        if design.terms > LEAST_TERMS:
            # Dense readings can show a far shorter length scale than the prior expects.
            chosen.append((1.0, math.log(5 / design.terms / LENGTH[0]) / LENGTH[1]))
        points = self.level.new_zeros(len(design), len(chosen), self.genes + 1, 3)
        first = design.gene_first(design.values)[:, None]
        points[..., :-1, 1] = (first / self.level).clamp(min=0.05)
        points[..., :-1, 2] = torch.where(
            design.gene_mean(design.values)[:, None] < first, -0.5, 0.5
        )
        for start, (decay, length) in enumerate(chosen):
            points[:, start, :-1, 0], points[:, start, -1, 0] = decay, length
        return points.flatten(-2)

    def parameters(self, points: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The named values, and the standard normal scores [..., genes + 1, 3] of their priors."""
        own, shared = points[..., : self.size].unflatten(-1, (-1, 3)).split([self.genes, 1], -2)
        fading, resting, gain = own.unbind(-1)
        length, additive, multiplicative = shared[..., 0, :].unbind(-1)
        decay = torch.where(self.known.isnan(), _log_normal(DECAY, fading), self.known)
        response, baseline = gain * _stretch(decay), softplus(resting, _BEND, 40)
        values = {
            "decay": decay,
            "baseline": self.level * baseline,
            "sensitivity": SENSITIVITY_SD * self.level * response,
            "length": _log_normal(LENGTH, length),
            "additive": _log_normal(ADDITIVE, additive),
            "multiplicative": _log_normal(MULTIPLICATIVE, multiplicative),
        }
        scores = torch.stack([fading, (baseline / BASELINE[0]).log() / BASELINE[1], response], -1)
        return values, torch.cat([scores, shared], -2)

    def regression(self, values: dict[str, Tensor]) -> Regression:
        """One regression for each replicate, with its genes' readings end to end."""
        decay, baseline, sensitivity = (
            values[name][..., None, :, None] for name in ("decay", "baseline", "sensitivity")
        )
        amplitudes = self.waves.amplitudes(values["length"][..., None, None, None])
        response = self.waves.response(decay, sensitivity[..., None] * amplitudes)
        additive, multiplicative = (
            values[n][..., None, None] for n in ("additive", "multiplicative")
        )
        return Regression(
            self.waves.pinned(response, amplitudes).flatten(-3, -2),
            baseline.expand(*baseline.shape[:-1], response.shape[-2]).flatten(-2),
            self.values,
            self.present,
            stabiliser(additive, multiplicative, self.variances),
        )

    def objective(self, points: Tensor) -> Tensor:
        """Minus the log posterior of the priors' scores, with the activity integrated out."""
        values, scores = self.parameters(points)
        return self.regression(values).laplace()[0].sum(-1) + scores.square().sum((-1, -2)) / 2

    def joint(self, points: Tensor, around: Tensor) -> tuple[Tensor, Tensor]:
        """The exact energy of points that go on with standard normals for the basis weights, and
        the points with those weights in their place. The expression `around` only shapes that map.
        """
        values, scores = self.parameters(points)
        regression = self.regression(values)
        own, white = points.tensor_split([self.size], -1)
        weights, log_root, _ = regression.gaussian(
            around, white.unflatten(-1, (-1, self.design.terms))
        )
        energy = regression.energy(weights, regression.expression(weights)) + log_root
        # A fast gene needs a large sensitivity to move at all. The optimum's prior would hold its
        # decay down, and the intervals would miss it; here that prior widens with the decay.
        stretch = _stretch(values["decay"])
        wider = (1 + stretch**2).sqrt()
        log_jacobian = (stretch / wider / values["baseline"]).log()
        log_jacobian = log_jacobian + logsigmoid(_BEND * own[..., 1:-3:3])
        widened = scores[..., :-1, 2].square() * (wider**-2 - 1) / 2
        prior = scores.square().sum((-1, -2)) / 2 + (widened - log_jacobian).sum(-1)
        return energy.sum(-1) + prior, torch.cat([own, weights.flatten(-2)], -1)

    def named(self, points: Tensor) -> dict[str, Tensor]:
        """The named values, with the activity's `coefficients` on the waves. Points that do not
        go on with basis weights get the most probable ones."""
        values = self.parameters(points)[0]
        if points.shape[-1] > self.size:
            weights = points[..., self.size :].unflatten(-1, (-1, self.design.terms))
        else:
            regression = self.regression(values)
            weights = regression.gaussian(regression.laplace()[1]).weights
        amplitudes = self.waves.amplitudes(values["length"][..., None])
        return values | {"coefficients": self.waves.pinned(weights, amplitudes) * amplitudes}

    def signal(self, point: Tensor) -> Tensor:
        """[sets, genes]: how far each gene's readings move, beside their noise."""
        regression = self.regression(self.parameters(point)[0])
        warped = regression.warp(self.values).view_as(self.design.values)
        return self.design.gene_mean(warped.square()) - self.design.gene_mean(warped).square()


def _log_normal(prior: tuple[float, float], score: Tensor) -> Tensor:
    return prior[0] * torch.exp(prior[1] * score)


def _stretch(decay: Tensor) -> Tensor:
    return (decay + _SLOW) / (DECAY[0] + _SLOW)
