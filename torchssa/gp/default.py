"""The default model's priors and posterior density, on unconstrained coordinates.

A point is [genes + 1, 3], flattened: each gene's decay, baseline and gain, and then the length
scale and the two noise levels. The coordinates straighten the posterior's ridges: the gain is the
sensitivity over (decay + a constant), and the baseline's is logarithmic only near zero.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from torchssa.gp.basis import LEAST_TERMS, TERMS_A_LENGTH, Waves
from torchssa.gp.design import Design
from torchssa.gp.laplace import Regression
from torchssa.gp.noise import Stabiliser, stabiliser

# The priors' medians and the sds of their logarithms. Sensitivity is normal about 0.
DECAY, BASELINE, LENGTH = (5.0, 2.0), (0.5, 2.0), (0.2, 0.5)
ADDITIVE, MULTIPLICATIVE, SENSITIVITY_SD = (0.05, 1.0), (0.1, 1.0), 15.0
NOISE = ("additive", "multiplicative")

#: The decay and length coordinates of the first starts.
_STARTS = ((0.0, 0.0), (0.7, -1.0), (-0.7, 1.0))
_SLOW, _BEND = 3.0, 40.0


class Density:
    """Functions of points [sets, n, coordinates], for the sets of one design."""

    def __init__(self, design: Design) -> None:
        self.design, self.genes = design, design.values.shape[2]
        self.size, self.terms = 3 * self.genes + 3, design.terms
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

    def trimmed(self, length: Tensor) -> "Density":
        """Without the waves that are too fast to count at any of these length scales."""
        if self.terms == LEAST_TERMS:
            return self
        needed = (TERMS_A_LENGTH / length.detach()).nan_to_num(0).max().ceil()
        return Density(replace(self.design, terms=int(needed.clamp(LEAST_TERMS, self.terms))))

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

    def parameters(self, points: Tensor, wide: bool = False) -> tuple[dict[str, Tensor], Tensor]:
        """The named values, and the standard normal scores [..., genes + 1, 3] of their priors.

        A fast gene needs a large sensitivity to move at all. The optimum's prior would hold its
        decay down, and the intervals would miss it; the sampler's is `wide`, and grows with decay.
        """
        own, shared = points[..., : self.size].unflatten(-1, (-1, 3)).split([self.genes, 1], -2)
        fading, resting, gain = own.unbind(-1)
        length, additive, multiplicative = shared[..., 0, :].unbind(-1)
        decay, baseline = self.decay(fading), self.baseline(resting)
        response = gain * _stretch(decay)
        values = {
            "decay": decay,
            "baseline": baseline,
            "sensitivity": SENSITIVITY_SD * self.level * response,
            "length": _log_normal(LENGTH, length),
            "additive": _log_normal(ADDITIVE, additive),
            "multiplicative": _log_normal(MULTIPLICATIVE, multiplicative),
        }
        response = gain * _widened(decay) if wide else response
        resting = (baseline / (BASELINE[0] * self.level)).log() / BASELINE[1]
        scores = torch.stack([fading, resting, response], -1)
        return values, torch.cat([scores, shared], -2)

    def decay(self, fading: Tensor) -> Tensor:
        return torch.where(self.known.isnan(), _log_normal(DECAY, fading), self.known)

    def baseline(self, resting: Tensor) -> Tensor:
        return self.level * softplus(resting, _BEND, 40)

    def warp(self, values: dict[str, Tensor]) -> Stabiliser:
        additive, multiplicative = (values[name][..., None, None] for name in NOISE)
        return stabiliser(additive, multiplicative, self.variances)

    def by_reading(self, by_gene: Tensor) -> Tensor:
        """[sets, n, 1, readings], with a replicate's genes end to end."""
        return by_gene.repeat_interleave(self.design.values.shape[-1], -1)[..., None, :]

    def responses(self, values: dict[str, Tensor], amplitudes: Tensor | float = 1) -> Tensor:
        """To each wave, [sets, n, replicates or 1, genes, times, terms]."""
        decay, sensitivity = (values[name][..., None, :, None] for name in ("decay", "sensitivity"))
        return self.waves.response(decay, sensitivity[..., None] * amplitudes)

    def regression(self, values: dict[str, Tensor]) -> Regression:
        """One regression for each replicate."""
        amplitudes = self.waves.amplitudes(values["length"][..., None, None, None])
        features = self.waves.pinned(self.responses(values, amplitudes), amplitudes).flatten(-3, -2)
        baseline = self.by_reading(values["baseline"])
        return Regression(features, baseline, self.values, self.present, self.warp(values))

    def coefficients(self, values: dict[str, Tensor], weights: Tensor) -> Tensor:
        """The activity's, on the waves: [sets, n, replicates, terms]."""
        amplitudes = self.waves.amplitudes(values["length"][..., None])
        return self.waves.pinned(weights, amplitudes) * amplitudes

    def expression(self, values: dict[str, Tensor], coefficients: Tensor) -> Tensor:
        """[sets, n, replicates, readings]."""
        added = self._response(values["decay"], values["sensitivity"], coefficients)
        return self.by_reading(values["baseline"]) + added.flatten(-2)

    def unit_response(self, fading: Tensor, coefficients: Tensor) -> Tensor:
        """What a gain of 1 adds to each baseline, [sets, n, replicates, genes, times]."""
        decay = self.decay(fading)
        return self._response(decay, SENSITIVITY_SD * self.level * _stretch(decay), coefficients)

    def _response(self, decay: Tensor, sensitivity: Tensor, coefficients: Tensor) -> Tensor:
        found = self.waves.summed_response(decay[..., None, :], coefficients[..., None, :])
        return sensitivity[..., None, :, None] * found

    def objective(self, points: Tensor) -> Tensor:
        """Minus the log posterior of the priors' scores, with the activity integrated out."""
        values, scores = self.parameters(points)
        regression = self.trimmed(values["length"]).regression(values)
        return regression.laplace()[0].sum(-1) + scores.square().sum((-1, -2)) / 2

    def gene_priors(self, points: Tensor, values: dict[str, Tensor], scores: Tensor) -> Tensor:
        """Minus the log density of each gene's coordinates, from their `wide` scores."""
        log_jacobian = (_widened(values["decay"]) / values["baseline"]).log()
        log_jacobian = log_jacobian + logsigmoid(_BEND * points[..., 1 : self.size - 3 : 3])
        return scores[..., :-1, :].square().sum(-1) / 2 - log_jacobian

    def named(self, points: Tensor) -> dict[str, Tensor]:
        """The named values, with the activity's `coefficients` on the waves. Points that do not
        go on with basis weights get the most probable ones."""
        values = self.parameters(points)[0]
        if points.shape[-1] > self.size:
            weights = points[..., self.size :].unflatten(-1, (-1, self.terms))
        else:
            regression = self.regression(values)
            weights = regression.gaussian(regression.laplace()[1]).weights
        return values | {"coefficients": self.coefficients(values, weights)}

    def signal(self, point: Tensor) -> Tensor:
        """[sets, genes]: how far each gene's readings move, beside their noise."""
        warped = self.warp(self.parameters(point)[0])(self.values).view_as(self.design.values)
        return self.design.gene_mean(warped.square()) - self.design.gene_mean(warped).square()


def _log_normal(prior: tuple[float, float], score: Tensor) -> Tensor:
    return prior[0] * torch.exp(prior[1] * score)


def _stretch(decay: Tensor) -> Tensor:
    return (decay + _SLOW) / (DECAY[0] + _SLOW)


def _widened(decay: Tensor) -> Tensor:
    """The stretch over the factor by which the sampler's prior is wider."""
    return (1 + _stretch(decay) ** -2).rsqrt()
