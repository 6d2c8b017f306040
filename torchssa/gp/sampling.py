"""Draws from the default model's posterior of kinetics, length scale, noise and activity."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchssa.gp.curvature import gauss_newton
from torchssa.gp.default import Density
from torchssa.inference.diagnostics import effective_sizes
from torchssa.inference.hamiltonian import Chains

_WARM_UP, _ROUND, _MOST_ROUNDS, _MOST_KEPT = (7, 7, 3), 12, 24, 4_000
#: Up to this many numbers an evaluation, further chains are nearly free.
_SMALL = 2**17


def sample(
    density: Density,
    optima: Tensor,
    anchors: Tensor,
    wanted: float,
    generator: torch.Generator,
    report: Callable[[float], None],
) -> list[tuple[dict[str, Tensor], float]]:
    """Each set's named draws and their least effective size, once that has reached `wanted`."""
    around = density.regression(density.parameters(optima)[0]).laplace()[1]
    metric = gauss_newton(density, optima, around)
    weights = density.design.values.shape[1] * density.design.terms
    count = 16 if 16 * len(optima) * density.cost <= _SMALL or optima.is_cuda else 8
    white = optima.new_empty(len(optima), count, density.size + weights).normal_(
        generator=generator
    )
    white[..., : density.size] *= min(0.5, 3 / density.size**0.5)
    start = pad(optima, (0, weights)) + metric.spread(white)
    chains = Chains(functools.partial(density.joint, around=around), start, metric, generator)
    for stage, iterations in enumerate(_WARM_UP, 1):
        chains.adapt(iterations * (16 // count), refit=stage < len(_WARM_UP))

    results, sets = {}, torch.arange(len(optima), device=optima.device)
    records = chains.sample(_ROUND)
    for round_ in range(2, _MOST_ROUNDS + 1):
        records = torch.cat([records, chains.sample(_ROUND)], 2)
        sizes = _least_sizes(density, records, anchors[sets])
        done = (sizes >= wanted) | (round_ == _MOST_ROUNDS)
        for place in done.nonzero()[:, 0]:
            kept = records[place, :, :: -(-records[0, ..., 0].numel() // _MOST_KEPT)].flatten(0, 1)
            draws = density[place[None]].named(kept[None])
            results[int(sets[place])] = (
                {n: v[0].cpu() for n, v in draws.items()},
                float(sizes[place]),
            )
        report((len(results) + float((sizes[~done] / wanted).sum())) / len(optima))
        if done.all():
            break
        left = (~done).nonzero()[:, 0]
        sets, density, around, records = sets[left], density[left], around[left], records[left]
        chains.keep(left, functools.partial(density.joint, around=around))
    return [results[index] for index in range(len(optima))]


def _least_sizes(density: Density, records: Tensor, anchors: Tensor) -> Tensor:
    """Over the quantities that a fit reports. The unanchored scale is not one of them."""
    values = density.parameters(records.flatten(1, 2))[0]
    scale = values["sensitivity"].take_along_dim(anchors[:, None, None], -1)
    parts = values["decay"], values["baseline"], values["sensitivity"] / scale
    reported = torch.cat([*parts, values["length"][..., None]], -1).unflatten(1, records.shape[1:3])
    sizes = effective_sizes(reported.permute(0, 3, 1, 2).cpu().numpy())
    return torch.from_numpy(np.nanmin(sizes, 1)).to(records)
