"""Draws from the default model's posterior of kinetics, length scale, noise and activity."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchssa.gp.curvature import gauss_newton
from torchssa.gp.default import Density
from torchssa.gp.gene_steps import step_genes
from torchssa.gp.joint import FrozenJoint, Joint
from torchssa.inference.diagnostics import effective_sizes
from torchssa.inference.hamiltonian import Chains, Energy, Move
from torchssa.inference.metric import Metric

#: Iterations of each stage of warm-up; of sampling before the first check; and at most.
_WARM_UP, _FIRST_CHECK, _MOST_ITERATIONS = (7, 7, 3), 18, 400
_MOST_KEPT = 4_000
#: Up to this many numbers an evaluation, further chains are nearly free.
_SMALL = 2**17
#: From this many genes, some are sure to have modes or tails that trajectories are slow to cross.
_MANY_GENES = 10
#: From this many, a frozen map's quicker steps make up for its needing more of them.
_GENES_TO_FREEZE = 80
_DAMPING = 0.4


def sample(
    density: Density,
    optima: Tensor,
    anchors: Tensor,
    wanted: float,
    generator: torch.Generator,
    report: Callable[[float], None],
) -> list[tuple[dict[str, Tensor], float]]:
    """Each set's named draws and their least effective size, once that has reached `wanted`."""
    around, centre = density.regression(density.parameters(optima)[0]).laplace()[1], optima
    if density.genes >= _MANY_GENES:
        centre = _at_usual_scale(density, optima)
    metric = gauss_newton(density, centre, around)
    weights = density.design.values.shape[1] * density.design.terms
    count = 16 if 16 * len(optima) * density.cost <= _SMALL or optima.is_cuda else 8
    white = optima.new_empty(len(optima), count, density.size + weights).normal_(
        generator=generator
    )
    white[..., : density.size] *= min(0.5, 3 / density.size**0.5)
    start = pad(centre, (0, weights)) + metric.spread(white)
    moves = _moves(density, around, centre, generator)
    chains = Chains(*moves, start, _damped(density, metric), generator)
    *stages, last = (iterations * (16 // count) for iterations in _WARM_UP)
    for iterations in stages:
        points, gradients = chains.adapt(iterations)
        centre = points[:, -count:, : density.size].mean(1, keepdim=True)
        metric = gauss_newton(density, centre, around).refitted(points, gradients)
        chains.metric = _damped(density, metric)
        energy, move = _moves(density, around, centre, generator)
        if move:
            chains.remap(energy, move)
    chains.adapt(last)

    results, sets = {}, torch.arange(len(optima), device=optima.device)
    most = max(_MOST_KEPT, 4 * round(wanted))
    records, iterations = chains.sample(_FIRST_CHECK), _FIRST_CHECK
    while True:
        sizes = _least_sizes(density, records, anchors[sets])
        done = (sizes >= wanted) | (iterations >= max(_MOST_ITERATIONS, wanted))
        for place in done.nonzero()[:, 0]:
            kept = records[place, :, :: -(-records[0, ..., 0].numel() // most)].flatten(0, 1)
            draws = density[place[None]].named(kept[None])
            results[int(sets[place])] = (
                {n: v[0].cpu() for n, v in draws.items()},
                float(sizes[place]),
            )
        report(len(results) + float((sizes[~done] / wanted).sum()))
        if done.all():
            return [results[index] for index in range(len(optima))]
        left = (~done).nonzero()[:, 0]
        sets, density, around, records = sets[left], density[left], around[left], records[left]
        centre = centre[left]
        chains.keep(left, *_moves(density, around, centre, generator))
        records = torch.cat([records, chains.sample(iterations // 4)], 2)
        iterations += iterations // 4


def _at_usual_scale(density: Density, optima: Tensor) -> Tensor:
    """The posterior's peak has small gains and a large activity, but its bulk has gains of the size
    that their prior expects. With many genes, chains would take long to get from one to the other.
    """
    scores, moved = density.parameters(optima, wide=True)[1][..., :-1, 2], optima.clone()
    moved[..., 2:-3:3] *= scores.square().mean(-1, keepdim=True).clamp(min=1e-4).rsqrt()
    return moved


def _damped(density: Density, metric: Metric) -> Metric:
    """Where genes take steps of their own, trajectories serve the directions that they all share.
    The stiffest gene would otherwise shorten every step."""
    if density.genes < _MANY_GENES:
        return metric
    return replace(metric, blocks=metric.blocks * _DAMPING, stretch=metric.stretch / _DAMPING)


def _moves(
    density: Density, around: Tensor, centre: Tensor, generator: torch.Generator
) -> tuple[Energy, Move | None]:
    if density.genes < _MANY_GENES:
        return Joint(density, around), None
    frozen = density.genes >= _GENES_TO_FREEZE
    joint = FrozenJoint(density, around, centre) if frozen else Joint(density, around)
    return joint, lambda records: joint.points(step_genes(density, records, around, generator))


def undetermined(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Whether a 95% interval holds zero, or spans more than a factor of 20."""
    return (lower * upper <= 0) | (np.maximum(lower**2, upper**2) > 20 * lower * upper)


def _least_sizes(density: Density, records: Tensor, anchors: Tensor) -> Tensor:
    """Over the quantities that a fit reports. The unanchored scale is not one of them."""
    values = density.parameters(records.flatten(1, 2))[0]
    scale = values["sensitivity"].take_along_dim(anchors[:, None, None], -1)
    parts = values["decay"], values["baseline"], values["sensitivity"] / scale
    reported = torch.cat([*parts, values["length"][..., None]], -1).mT.cpu().numpy()
    sizes = effective_sizes(reported.reshape(*reported.shape[:2], *records.shape[1:3]))
    # The length scale only shapes the bands, and a few draws show that a rate is undetermined.
    sizes[:, -1] *= 2
    sizes[undetermined(*np.quantile(reported, [0.025, 0.975], -1))] *= 5
    return torch.from_numpy(np.nanmin(sizes, 1)).to(records)
