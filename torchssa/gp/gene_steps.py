"""Metropolis steps of every gene at once: given the activity, genes are independent.

A gene's baseline and gain follow its decay along their ridge, at the same standard scores of their
least-squares estimates. So one step can cross to another mode, or a long tail.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchssa.gp.default import NOISE, Density
from torchssa.gp.noise import stabiliser

#: The sds of each step: of the decay in its prior's sds, and of the two standard scores.
_STEPS = ((2.0, 0), (0.5, 0), (0, 1.6), (1.5, 0), (0.15, 0.3), (1.0, 0), (0, 1.6), (0.05, 0.8))


class _Place(NamedTuple):
    """Each [sets, chains, genes]. The energy is that of the first three."""

    fading: Tensor
    resting_score: Tensor
    gain_score: Tensor
    resting: Tensor
    gain: Tensor
    energy: Tensor


def step_genes(
    density: Density, records: Tensor, around: Tensor, generator: torch.Generator
) -> Tensor:
    """New records [sets, chains, coordinates and basis weights]. The estimates are linearised near
    the expression `around`."""
    values, design, level = density.named(records), density.design, density.level
    additive, multiplicative = (values[name][..., None, None, None] for name in NOISE)
    warp = stabiliser(additive, multiplicative, design.variances[:, None])
    warped, present = warp(design.values[:, None]), design.present[:, None]
    slope = warp.slope(around := around.view_as(present))
    precision = slope.square() * present
    pull = precision * (around + (warped - warp(around)) / slope)
    total, total_pull = 1 + _by_gene(precision) * level**2, _by_gene(pull) * level
    own, shared = records.tensor_split([3 * density.genes], -1)

    def joined(*coordinates: Tensor) -> Tensor:
        return torch.cat([torch.stack(coordinates, -1).flatten(-2), shared], -1)

    def place(fading: Tensor, first: Tensor, second: Tensor, scores: bool = True) -> _Place:
        """From the standard scores of the baseline and gain, or else from their coordinates."""
        response = density.unit_response(fading, values["coefficients"])
        weighted, gain_pull = precision * response, _by_gene(pull * response)
        cross, variance = _by_gene(weighted) * level, 1 / (1 + _by_gene(weighted * response))
        resting_sd, gain_sd = (total - cross**2 * variance).rsqrt(), variance.sqrt()
        centre = (total_pull - cross * variance * gain_pull) * resting_sd**2
        resting = centre + first * resting_sd if scores else first
        gain_centre = (gain_pull - cross * resting) * variance
        gain = gain_centre + second * gain_sd if scores else second
        expression = torch.addcmul(_spread(density.baseline(resting)), _spread(gain), response)
        points = joined(fading, resting, gain)
        energy = density.gene_priors(points, *density.parameters(points, wide=True))
        energy += _by_gene((warped - warp(expression)).square() * present) / 2
        standard = (resting - centre) / resting_sd, (gain - gain_centre) / gain_sd
        return _Place(fading, *standard, resting, gain, energy - (resting_sd * gain_sd).log())

    fading, resting, gain = own.unflatten(-1, (-1, 3)).unbind(-1)
    now = place(fading, resting, gain, scores=False)
    for far, near in _STEPS:
        steps = fading.new_empty(3, *fading.shape).normal_(generator=generator)
        new = place(
            now.fading + far * steps[0],
            now.resting_score + near * steps[1],
            now.gain_score + near * steps[2],
        )
        taken = new.energy - now.energy < steps[0].exponential_(generator=generator)
        now = _Place(*(torch.where(taken, *pair) for pair in zip(new, now, strict=True)))
    return joined(now.fading, now.resting, now.gain)


def _spread(by_gene: Tensor) -> Tensor:
    """To [sets, chains, replicates, genes, times]."""
    return by_gene[:, :, None, :, None]


def _by_gene(each: Tensor) -> Tensor:
    return each.sum(2).sum(-1)
