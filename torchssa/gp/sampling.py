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

#: Iterations of each stage of warm-up; of sampling before the first check; and at most.
_WARM_UP, _FIRST_CHECK, _MOST_ITERATIONS = (7, 7, 3), 18, 400
_MOST_KEPT = 4_000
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
    *stages, last = (iterations * (16 // count) for iterations in _WARM_UP)
    for iterations in stages:
        points, gradients = chains.adapt(iterations)
        # With many genes, the bulk of the posterior is at another scale than its peak.
        centre = points[:, -count:, : density.size].mean(1, keepdim=True)
        chains.metric = gauss_newton(density, centre, around).refitted(points, gradients)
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
        chains.keep(left, functools.partial(density.joint, around=around))
        records = torch.cat([records, chains.sample(iterations // 4)], 2)
        iterations += iterations // 4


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
