"""The default model's Gauss-Newton covariance, which steers both the optimiser and the sampler.

Genes are independent given the activity. So the covariance is a block for each gene, stretched
along the few directions in which a change of activity can make up for a change of kinetics.
"""

import torch
from torch import Tensor

from torchssa.gp.default import Density
from torchssa.gp.laplace import factor
from torchssa.inference.metric import Metric

_NUDGE, _SOFT_DIRECTIONS = 1e-6, 24


def gauss_newton(density: Density, point: Tensor, around: Tensor | None = None) -> Metric:
    """At one point [sets, 1, coordinates] of each set. It is the optimiser's, linearised near the
    readings, or with `around` the sampler's, linearised near that."""
    eye, by_gene, wide = torch.eye(3).to(point), (density.genes, -1), around is not None
    around = density.values if around is None else around
    values = density.parameters(point)[0]
    here = density.regression(values)
    weights, _, inverse_root = here.gaussian(around)
    slope = here.linearised(around)[0]

    # One nudge of all genes at once gives each gene's own derivative.
    nudges = torch.cat([0 * eye[:1], _NUDGE * eye]).repeat(1, density.genes + 1)
    nudges[:, -3:] = 0
    nudged, scores = density.parameters(point + nudges, wide)
    moved = slope * density.regression(nudged).expression(weights)
    effects = ((moved[:, 1:] - moved[:, :1]) / _NUDGE).unflatten(-1, by_gene)
    priors = (scores[:, 1:, :-1] - scores[:, :1, :-1]) / _NUDGE
    own = torch.einsum("sirgt,sjrgt->sgij", effects, effects)
    own = own + torch.einsum("sigk,sjgk->sgij", priors, priors)

    # Rough information on the length scale, and on each noise level from its share of the variance.
    parts = values["additive"][..., None, None] * slope, here.warp.multiplicative * around * slope
    shares = torch.cat(parts, 1).flatten(2).square()
    shared = eye.repeat(len(point), 1, 1)
    shared[:, 0, 0] += 2 * around.shape[2]
    shared[:, 1:, 1:] += 1.5 * shares @ shares.mT
    roots = factor(torch.cat([own, shared[:, None]], 1))[0]
    blocks = torch.linalg.solve_triangular(roots.mT, eye, upper=True)

    design = (slope[..., None] * here.features @ inverse_root.mT)[:, 0].unflatten(-2, by_gene)
    coupling = torch.einsum("sirgt,srgtm->sgirm", effects, design).flatten(-2)
    coupling = (blocks[:, :-1].mT @ coupling).flatten(1, 2).nan_to_num(0, 0, 0)
    soft, correlation, _ = torch.linalg.svd(coupling, full_matrices=False)
    count = min(_SOFT_DIRECTIONS, soft.shape[-1])
    directions = point.new_zeros(len(point), density.size, count + 3)
    directions[:, :-3, :count], directions[:, -3:, count:] = soft[..., :count], eye
    stretch = point.new_ones(len(point), count + 3)
    stretch[:, :count] = (1 - correlation[:, :count] ** 2).clamp(min=1e-12).rsqrt()
    return Metric(blocks, directions, torch.diag_embed(stretch))
