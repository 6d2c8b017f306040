"""Scoring every gene of an array by how well it follows a known activity."""

import math

import pandas as pd
import torch
from torch import Tensor

from torchssa.data.expression import Expression

#: How a gene's signed score is turned for ranking.
DIRECTIONS = {"same": torch.positive, "opposite": torch.negative, "either": torch.abs}

#: Decay rates to try, in units of one over the span of the fit.
_DECAYS = torch.logspace(math.log10(0.6), math.log10(60), 25, dtype=torch.float64)
_GENES_AT_ONCE, _LEAST_READINGS = 8_192, 4


def rank(
    array: Expression,
    series: Tensor,
    grid: Tensor,
    activity: Tensor,
    direction: str,
    device: torch.device,
) -> pd.DataFrame:
    """`activity` is [replicates, grid]; `series` gives each of the array's samples its row of it.
    The grid holds every time of the array."""
    decays = _DECAYS / (grid[-1] - grid[0])
    responses = _responses(grid, activity, decays)[torch.searchsorted(grid, array.times), series]
    responses, decays = responses.to(device), decays.to(device)
    known = array.variances is not None and bool((array.variances > 0).any())
    array = array if known else array.without_variances()
    parts = zip(
        array.values.split(_GENES_AT_ONCE),
        _precisions(array).split(_GENES_AT_ONCE),
        strict=True,
    )
    found = [_best(y.to(device), w.to(device), responses, decays, known) for y, w in parts]
    columns = torch.cat(found).cpu()
    columns[:, 0] = DIRECTIONS[direction](columns[:, 0])
    frame = pd.DataFrame(
        columns.numpy(), pd.Index(array.genes, name="gene"), ["score", "B", "S", "D", "chi2"]
    )
    return frame.sort_values("score", ascending=False, kind="stable")


def _precisions(array: Expression) -> Tensor:
    present = ~array.values.isnan()
    if array.variances is None:
        return present.double()
    # A reading without a usable variance takes the median of its gene's, or of the array's.
    usable = array.variances.masked_fill(~(array.variances > 0), torch.nan)
    if usable.isnan().any():
        typical = usable.nanmedian(1, keepdim=True).values.nan_to_num(usable.nanmedian().item())
        usable = torch.where(usable.isnan(), typical, usable)
    return present / usable


def _responses(grid: Tensor, activity: Tensor, decays: Tensor) -> Tensor:
    """[grid, replicates, decays]: x' = f - D x from 0, with f at its mean over each step."""
    faded = grid.diff()[:, None, None] * decays
    gains = (activity[:, 1:] + activity[:, :-1]).T[..., None] / 2 * -torch.expm1(-faded) / decays
    # Undoing the decay lets one cumulative sum do; the fastest rate makes it exp(60).
    growth = torch.exp((grid[1:, None, None] - grid[0]) * decays)
    return torch.cat([0 * gains[:1], (gains * growth).cumsum(0) / growth])


def _best(
    values: Tensor, weights: Tensor, responses: Tensor, decays: Tensor, known: bool
) -> Tensor:
    """Weighted least squares of each gene on each response: [genes, (score, B, S, D, chi2)]."""
    total, count = weights.sum(1, keepdim=True), (weights > 0).sum(1)
    values = values.nan_to_num(0)
    mean = (weights * values).sum(1, keepdim=True) / total
    centred = (values - mean) * (weights > 0)
    level = weights @ responses / total
    spread = weights @ responses.square() - total * level.square()
    slope = (weights * centred) @ responses / spread
    explained, best = (slope.square() * spread).nan_to_num(0).max(1, keepdim=True)
    slope, level = slope.gather(1, best)[:, 0], level.gather(1, best)[:, 0]
    chi2 = ((weights * centred.square()).sum(1) - explained[:, 0]).clamp(min=0)
    # Without variances the scatter is all there is to go by; a constant gene has only rounding.
    floor = torch.ones_like(chi2) if known else (1e-8 * mean[:, 0]) ** 2 + 1e-300
    score = slope.sign() * (explained[:, 0] / torch.maximum(chi2 / (count - 3), floor)).sqrt()
    decay = decays[best[:, 0]]
    columns = torch.stack([score, (mean[:, 0] - slope * level) * decay, slope, decay, chi2], 1)
    return columns.masked_fill(count[:, None] < _LEAST_READINGS, torch.nan)
