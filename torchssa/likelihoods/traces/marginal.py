"""The log density of traces, with whatever varies between cells integrated out."""

import math
import warnings

import torch
from torch import Tensor

from torchssa.likelihoods import population
from torchssa.likelihoods.master.space import OutOfReach
from torchssa.likelihoods.measured import Measured
from torchssa.likelihoods.protocol import SEEDS, Values, fresh_seeds
from torchssa.likelihoods.traces.base import TraceLikelihood
from torchssa.likelihoods.traces.burn_in import burn_in_for
from torchssa.likelihoods.traces.linear_noise import LinearNoiseFilter
from torchssa.likelihoods.traces.modes import cell_modes
from torchssa.likelihoods.traces.particle import ParticleFilter
from torchssa.likelihoods.values import with_moments
from torchssa.model.errors import DataError, ModelError
from torchssa.model.model import Model

_DRAWS, _FREEDOM, _LEAST_EFFECTIVE = 128, 5, 5


def traces_log_density(
    model: Model, measured: Measured, given: Values, method: str, particles: int, seed: int,
    device: torch.device, stationary: bool,
) -> Tensor:  # fmt: skip
    """Each cell's, [cells]. A gradient needs the linear-noise filter; otherwise "auto" is exact."""
    wanted = torch.is_grad_enabled() and any(value.requires_grad for value in given.values())
    if wanted and method != "lna":
        raise ModelError(
            'the particle filter has no gradient. Give method="lna", which is approximate.'
        )
    varying = [name for name in model.varying if name not in (*given, *measured.conditions)]
    values = {name: value for name, value in given.items() if name in model.initial}
    burn_in = burn_in_for(with_moments(model, given), measured, values) if stationary else 0
    arguments = model, measured, list(values), varying, device, burn_in
    likelihood = (
        LinearNoiseFilter(*arguments)
        if method == "lna"
        else ParticleFilter(*arguments, particles=particles)
    )
    generator, cells = torch.Generator(device).manual_seed(seed), likelihood.units
    weights = likelihood.times.new_zeros(1, cells)
    if varying:
        mean, covariance = population.moments(model, varying, given, device)
        try:
            guide = likelihood if method == "lna" else LinearNoiseFilter(*arguments)
        except OutOfReach:
            guide = None
        logs, weights = _importance(guide, values, mean, covariance, cells, generator, varying)
        values |= dict(zip(varying, logs.exp().unbind(-1), strict=True))
    if isinstance(likelihood, ParticleFilter):
        likelihood.particles = max(particles // 8, 1) if varying else particles
        found = likelihood.estimate(values | {SEEDS: fresh_seeds(weights.shape, generator)})
    else:
        likelihood.review(values)
        found = likelihood.log_density(values)
    total = (found + weights).logsumexp(0) - math.log(len(weights))
    for cell in total.isinf().nonzero()[:1, 0].tolist() * (not wanted):
        raise DataError(
            f"{int(total.isinf().sum()):,} trace(s) have no likelihood that could be found. First, "
            + likelihood.fault(values, cell)
        )
    effective = 1 / (found + weights).detach().softmax(0).square().sum(0)
    if varying and (few := int((effective < _LEAST_EFFECTIVE).sum())) > cells / 5:
        warnings.warn(
            f"The variability of {few:,} of {cells:,} cells rests on a few draws, so this log "
            "likelihood is rough, and probably too low.",
            stacklevel=3,
        )
    return total


def _importance(
    guide: TraceLikelihood | None, shared: Values, mean: Tensor, covariance: Tensor, cells: int,
    generator: torch.Generator, names: list[str],
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Draws [draws, cells, names] of a Student-t about each cell's mode, or else about the
    population, and their log weights."""
    root, size = population.root_of(covariance, names), len(mean)
    with torch.no_grad():
        centre, spread = mean.detach(), root.detach().expand(cells, -1, -1)
        if guide:
            fixed = {name: value.detach() for name, value in shared.items()}
            centre, spread = cell_modes(
                guide, fixed, centre, covariance.detach(), centre.expand(cells, -1), generator
            )
        white = centre.new_empty(_DRAWS, cells, size + _FREEDOM).normal_(generator=generator)
        white = white[..., :size] / white[..., size:].square().mean(-1, keepdim=True).sqrt()
        logs = centre + (spread @ white[..., None])[..., 0]
        constant = (
            math.lgamma((_FREEDOM + size) / 2)
            - math.lgamma(_FREEDOM / 2)
            - size / 2 * math.log(_FREEDOM * math.pi)
        )
        drawn = (
            constant
            - (_FREEDOM + size) / 2 * (white.square().sum(-1) / _FREEDOM).log1p()
            - spread.slogdet()[1]
        )
    return logs, torch.distributions.MultivariateNormal(mean, scale_tril=root).log_prob(
        logs
    ) - drawn
