"""The log-normal population: its moments by name, and the probability of a cell's values."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch

from torchssa.model.errors import ModelError
from torchssa.model.model import Model
from torchssa.model.variability import LogNormalPopulation

# Gauss-Legendre nodes in (0, 1), drawn towards the ends, where the normal quantile is steep.
_U, _W = np.polynomial.legendre.leggauss(16)
_NODES, _WEIGHTS = 0.5 + 0.75 * _U - 0.25 * _U**3, 0.75 * (1 - _U**2) * _W


def moment_names(names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """`mu[a]` and `Sigma[a,b]` for one population, each with the names inside it."""
    means = {f"mu[{a}]": (a,) for a in names}
    return means | {f"Sigma[{a},{b}]": (a, b) for j, a in enumerate(names) for b in names[j:]}


def all_moment_names(model: Model) -> dict[str, tuple[str, ...]]:
    """The same for every population, with each covariance in both orders."""
    orders = [names for p in model.variability for names in (p.names, p.names[::-1])]
    return {key: inside for names in orders for key, inside in moment_names(names).items()}


def moments(
    model: Model,
    names: Sequence[str],
    given: Mapping[str, torch.Tensor],
    device: torch.device,
    batched: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean and covariance of the logarithms of `names`: the model's, except where `given`.

    If `batched`, the given values are [chains, 1], and the moments get that first axis.
    """
    mean, covariance = np.zeros(len(names)), np.zeros((len(names), len(names)))
    for population in model.variability:
        own = [j for j, name in enumerate(population.names) if name in names]
        if own and not isinstance(population, LogNormalPopulation):
            raise ModelError(
                f"{', '.join(population.names)}: a likelihood needs a log-normal population. "
                "Give 'median' and 'log_cov', or each cell's values."
            )
        if isinstance(population, LogNormalPopulation):
            at = [names.index(population.names[j]) for j in own]
            mean[at], covariance[np.ix_(at, at)] = (
                np.log(population.median[own]),
                population.log_cov[np.ix_(own, own)],
            )
    chains = max((len(v) for v in given.values() if v.ndim == 2 and batched), default=1)
    mu = torch.as_tensor(mean, device=device).repeat(chains, 1)
    sigma = torch.as_tensor(covariance, device=device).repeat(chains, 1, 1)
    for key, inside in all_moment_names(model).items():
        if key in given and set(inside) <= set(names):
            at = [names.index(name) for name in inside]
            if len(at) == 1:
                mu[:, at[0]] = given[key].flatten()
            else:
                sigma[:, at[0], at[1]] = sigma[:, at[1], at[0]] = given[key].flatten()
    return (mu, sigma) if batched else (mu[0], sigma[0])


def root_of(covariance: torch.Tensor, names: Collection[str]) -> torch.Tensor:
    root, failed = torch.linalg.cholesky_ex(covariance)
    if failed.any():
        raise ModelError(f"the log-covariance of {', '.join(names)} must be positive definite.")
    return root


def log_probability(
    logs: torch.Tensor, counts: torch.Tensor, mean: torch.Tensor, root: torch.Tensor
) -> torch.Tensor:
    """The density of `logs`, [..., rates], times the chance that the rest round to `counts`.

    The population has the rates first. Each count's bin is integrated given the values before it.
    """
    total = logs.new_zeros(*torch.broadcast_shapes(logs.shape[:-1], counts.shape[:-1]), 1)
    normals: list[torch.Tensor] = []
    nodes, weights = (torch.as_tensor(array, device=mean.device) for array in (_NODES, _WEIGHTS))
    for j in range(len(mean)):
        centre = mean[j] + sum(root[j, k] * normal for k, normal in enumerate(normals))
        if j < logs.shape[-1]:
            normals.append((logs[..., j, None] - centre) / root[j, j])
            total = total - 0.5 * normals[-1] ** 2 - root[j, j].log() - 0.5 * math.log(math.tau)
            continue
        count = counts[..., j - logs.shape[-1], None]
        low, high = (
            ((count + half).clamp(min=1e-100).log() - centre) / root[j, j] for half in (-0.5, 0.5)
        )
        # Work in the lower tail, where the distribution function keeps its precision.
        side = torch.where(low > 0, -1.0, 1.0)
        low, high = torch.minimum(side * low, side * high), torch.maximum(side * low, side * high)
        below, top = torch.special.log_ndtr(low), torch.special.log_ndtr(high)
        share = -torch.expm1(below - top)
        total = total + top + share.log()
        if j < len(mean) - 1:
            level = top.exp()[..., None] * (1 - share[..., None] * nodes)
            inside = torch.special.ndtri(level.clamp(1e-300, 1 - 1e-16)).clamp(
                low[..., None], high[..., None]
            )
            normals = [n.expand_as(total).repeat_interleave(len(nodes), -1) for n in normals]
            normals.append((side[..., None] * inside).expand(*total.shape, -1).flatten(-2))
            total = (total[..., None] + weights.log()).flatten(-2)
    return total.logsumexp(-1)
