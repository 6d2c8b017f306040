"""Covariances of a unit-sensitivity gene's response to an activity with kernel exp(-(t-s)²/l²).

Times count from the start of the response. All arguments broadcast. The closed forms are written
with scaled error functions so that nothing overflows, and give way to quadrature of a positive
integrand wherever their terms would cancel.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

#: In length scales: past this, the activity's kernel is below rounding error.
_REACH = 6.5


def response_with_activity(decay: Tensor, t: Tensor, s: Tensor, length: Tensor) -> Tensor:
    """cov(x(t), f(s)), the integral of exp(-decay (t - u)) k(u, s) over u from 0 to t."""
    nu = decay * length / 2
    terms = _scaled(nu, (t - s) / length) - torch.exp(-decay * t) * _scaled(nu, -s / length)
    brief = (t > 0) & (t * (decay + 1 / length) < 0.1)
    closed = math.sqrt(math.pi) / 2 * length * terms
    return _replaced(closed, brief, _brief_response, decay, t, s, length)


def response_with_response(
    decay_t: Tensor, t: Tensor, decay_s: Tensor, s: Tensor, length: Tensor
) -> Tensor:
    """cov(x_i(t), x_j(s)) of two genes with these decay rates."""
    zero = t.new_zeros(())
    terms = (
        response_with_activity(decay_t, t, s, length)
        - torch.exp(-decay_s * s) * response_with_activity(decay_t, t, zero, length)
        + response_with_activity(decay_s, s, t, length)
        - torch.exp(-decay_t * t) * response_with_activity(decay_s, s, zero, length)
    )
    total, earlier = decay_t + decay_s, torch.minimum(t, s)
    slow = total * earlier < 1e-3
    closed = (terms / total.where(~slow, 1)).masked_fill(slow, 0)
    return _replaced(closed, slow & (earlier > 0), _slow_responses, decay_t, t, decay_s, s, length)


def _scaled(nu: Tensor, d: Tensor) -> Tensor:
    """exp(nu (nu - 2 d)) erfc(nu - d). Each branch sees only arguments that keep it finite."""
    gap = nu - d
    above = gap >= 0
    exponent = torch.where(above, -d * d, nu * (nu.where(~above, 0) - 2 * d))
    factor = torch.where(above, torch.special.erfcx(gap.clamp(min=0)), torch.erfc(gap))
    return exponent.exp() * _replaced(factor, gap > 50, _erfcx_series, gap)


def _erfcx_series(x: Tensor) -> Tensor:
    """Far out, the derivative that autograd gives erfcx is lost to cancellation."""
    r = 0.5 / x / x
    return (1 - r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r)))) / (math.sqrt(math.pi) * x)


def _brief_response(decay: Tensor, t: Tensor, s: Tensor, length: Tensor) -> Tensor:
    return _integral(lambda u: torch.exp(-decay * (t - u) - ((u - s) / length) ** 2), 0 * t, t, 12)


def _slow_responses(
    decay_t: Tensor, t: Tensor, decay_s: Tensor, s: Tensor, length: Tensor
) -> Tensor:
    """Integrates over the earlier time, with a panel for the sharp part at each end."""
    swap = t < s
    decay_t, decay_s = decay_s.where(swap, decay_t), decay_t.where(swap, decay_s)
    t, s = s.where(swap, t), t.where(swap, s)
    edge = torch.minimum(_REACH * length, s / 3).detach()

    def integrand(v: Tensor) -> Tensor:
        return torch.exp(-decay_s * (s - v)) * response_with_activity(decay_t, t, v, length)

    cuts = torch.stack([0 * s, edge, s - edge, s])
    return _integral(integrand, cuts[:-1], cuts[1:], 24).sum(0)


_nodes = functools.cache(np.polynomial.legendre.leggauss)


def _integral(function: Callable[[Tensor], Tensor], low: Tensor, high: Tensor, n: int) -> Tensor:
    nodes, weights = (low.new_tensor(part).view(-1, *[1] * low.ndim) for part in _nodes(n))
    half = (high - low) / 2
    return half * (weights * function(low + half * (nodes + 1))).sum(0)


def _replaced(
    values: Tensor, mask: Tensor, function: Callable[..., Tensor], *arguments: Tensor
) -> Tensor:
    """`values`, with `function` of the arguments in their place where `mask` holds."""
    if not mask.any():
        return values
    mask = mask.expand(values.shape)
    return values.masked_scatter(mask, function(*(a.expand(mask.shape)[mask] for a in arguments)))
