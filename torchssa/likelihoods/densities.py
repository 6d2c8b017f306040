"""Log densities of the distributions that observations and initial counts may have."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

#: Those whose values are whole numbers from 0.
COUNTING = ("Poisson", "Binomial", "NegativeBinomial")


def _normal(y: Tensor, mean: Tensor, sd: Tensor) -> Tensor:
    return ((y - mean) / sd).square() * -0.5 - (sd.log() + math.log(math.tau) / 2)


def _log_normal(y: Tensor, mean: Tensor, sd: Tensor) -> Tensor:
    # The log of no molecules is minus infinity, which must not reach a gradient.
    return _normal(y.log(), mean.clamp(min=-1e3), sd) - y.log()


def _times_log(count: Tensor, value: Tensor) -> Tensor:
    """count * log(value), where 0 * log(0) is 0, with a finite gradient there."""
    zero = value == 0
    return (count * value.masked_fill(zero, 1).log()).masked_fill(zero & (count > 0), -torch.inf)


def _poisson(y: Tensor, mean: Tensor) -> Tensor:
    return _times_log(y, mean) - mean - (y + 1).lgamma()


def _binomial(y: Tensor, n: Tensor, p: Tensor) -> Tensor:
    n = n.round()
    rest = (n - y).clamp(min=0)
    ways = (n + 1).lgamma() - (y + 1).lgamma() - (rest + 1).lgamma()
    return (ways + _times_log(y, p) + _times_log(rest, 1 - p)).masked_fill(y > n, -torch.inf)


def _negative_binomial(y: Tensor, mean: Tensor, size: Tensor) -> Tensor:
    ways = (y + size).lgamma() - size.lgamma() - (y + 1).lgamma()
    return ways + _times_log(y, mean / (size + mean)) - size * (mean / size).log1p()


LOG_DENSITIES: dict[str, Callable[..., Tensor]] = {
    "Normal": _normal,
    "LogNormal": _log_normal,
    "Poisson": _poisson,
    "Binomial": _binomial,
    "NegativeBinomial": _negative_binomial,
}


def count_probability(distribution: str, counts: Tensor, *args: Tensor) -> Tensor:
    """The chance that a draw, once rounded, is each of `counts`."""
    if distribution in COUNTING:
        return LOG_DENSITIES[distribution](counts, *args).exp()
    edges = [counts - 0.5, counts + 0.5]
    if distribution == "LogNormal":
        edges = [edge.clamp(min=1e-300).log() for edge in edges]
    low, high = (torch.special.ndtr((edge - args[0]) / args[1]) for edge in edges)
    return high - low
