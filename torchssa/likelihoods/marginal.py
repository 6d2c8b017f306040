"""Integrating each cell's own values out: a sum over its counts, and quadrature over its rates."""

import itertools
import warnings
from collections.abc import Iterator

import torch

from torchssa.likelihoods.population import log_probability
from torchssa.likelihoods.protocol import Likelihood, Values
from torchssa.model.errors import DataError

#: The most points, over all cells, at which a likelihood is evaluated; and the most at a time.
MAX_POINTS, _CHUNK = 50_000_000, 2**18
#: Counts are summed until the last quarter of their range holds less than this in its logarithm.
_NEGLIGIBLE = -25.0
#: A smooth integrand needs two or three. One with a jump, such as an onset time, takes them all.
_MOST_HALVINGS = 9


class Marginal:
    """`names`, rates first, have the population `mean` and `root`; the rest are `given`."""

    def __init__(
        self,
        likelihood: Likelihood,
        given: Values,
        names: list[str],
        mean: torch.Tensor,
        root: torch.Tensor,
    ) -> None:
        self._likelihood, self._given, self._names = likelihood, given, names
        self._mean, self._root, cells = mean, root, likelihood.cells
        self._rates = sum(not cells.whole[cells.names.index(name)] for name in names)
        least, directions = cells.least, []
        for direction in cells.directions:
            fixed = [j for j, name in enumerate(cells.names) if name in given and direction[j]]
            if fixed:
                steps = (given[cells.names[fixed[-1]]][0] - least[fixed[-1]]) / direction[fixed[-1]]
                least = least + direction[:, None] * steps
            else:
                directions.append(direction)
        own = [cells.names.index(name) for name in names[self._rates :]]
        self._least = least[own].T  # [cells, counts]
        self._directions = [direction[own] for direction in directions]

    def _log_joint(self, logs: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
        """[batch, cells], for `logs` [batch, cells, rates] and `counts` [batch, cells, counts]."""
        step, parts = max(1, _CHUNK // self._likelihood.units), []
        for own_logs, own_counts in zip(logs.split(step), counts.split(step), strict=True):
            own = dict(
                zip(self._names, [*own_logs.exp().unbind(-1), *own_counts.unbind(-1)], strict=True)
            )
            density = self._likelihood.log_density({**self._given, **own})
            prior = log_probability(own_logs, own_counts.clamp(min=0), self._mean, self._root)
            parts.append(torch.where((own_counts >= 0).all(-1), density + prior, -torch.inf))
        return torch.cat(parts)

    def _peak(self, counts: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The rates' mode by damped Newton steps, a root of their covariance, and the height."""
        rates = self._rates
        logs = self._mean[:rates].detach().expand(*counts.shape[:2], rates).clone()
        best, prior = self._log_joint(logs, counts), self._root[:rates, :rates].detach()
        spread, reach = prior.expand(*logs.shape, rates), torch.ones_like(best)
        for _ in range(100 if rates else 0):
            with torch.enable_grad():
                logs.requires_grad_()
                (slope,) = torch.autograd.grad(
                    self._log_joint(logs, counts).sum(), logs, create_graph=True
                )
                rows = [
                    torch.autograd.grad(s.sum(), logs, retain_graph=True)[0]
                    for s in slope.unbind(-1)
                ]
            logs, slope = logs.detach(), slope.detach().nan_to_num(0, 0, 0)
            root, failed = torch.linalg.cholesky_ex(torch.linalg.inv_ex(-torch.stack(rows, -1))[0])
            usable = (failed == 0) & root.isfinite().all(-1).all(-1)
            spread = torch.where(usable[..., None, None], root, prior)
            step = (spread @ spread.mT @ slope[..., None])[..., 0]
            if ((step * slope).sum(-1) * reach).max() < 1e-6:
                break
            trial = logs + step * (reach / step.abs().amax(-1).clamp(min=1))[..., None]
            found = self._log_joint(trial, counts)
            better = found > best
            logs, best = (
                torch.where(better[..., None], trial, logs),
                torch.where(better, found, best),
            )
            reach = torch.where(better, (2 * reach).clamp(max=1), reach / 4)
        return logs, spread, best

    @torch.no_grad()
    def _significant(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
        """Each cell's counts that matter, best first, with their peaks, and which are real."""
        sizes, units = [8] * len(self._directions), self._likelihood.units
        while True:
            ranges = [torch.arange(size, device=self._mean.device) for size in sizes]
            steps = (
                [axis.flatten() for axis in torch.meshgrid(*ranges, indexing="ij")] if sizes else []
            )
            counts = self._least[None] + sum(
                step[:, None, None] * direction
                for step, direction in zip(steps, self._directions, strict=True)
            )
            logs, spread, height = self._peak(counts)
            top = height.amax(0)
            hopeless = top.isinf() & (len(counts) >= 4096)
            short = [
                bool(
                    (
                        (height[step >= 0.75 * size].logsumexp(0) >= top + _NEGLIGIBLE) & ~hopeless
                    ).any()
                )
                for step, size in zip(steps, sizes, strict=True)
            ]
            if not any(short):
                break
            sizes = [size * (1 + grow) for size, grow in zip(sizes, short, strict=True)]
            if len(counts) * 2 ** sum(short) * units > MAX_POINTS:
                raise DataError(
                    "the data leave the cells' totals too open to sum over. Give them with "
                    "initial=, or use fit(), which samples them."
                )
        height, order = height.sort(0, descending=True)
        real = height >= top + 2 * _NEGLIGIBLE
        kept = int(real[:, top.isfinite()].sum(0).max()) if top.isfinite().any() else 1
        # A cell with fewer candidates repeats its best, where the gradient is finite.
        order, cell = (
            torch.where(real, order, order[:1])[:kept],
            torch.arange(units, device=top.device),
        )
        return counts[order, cell], logs[order, cell], spread[order, cell], real[:kept]

    def _nodes(self, spacing: float) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """The trapezoid rule in asinh of the standardised rates, to reach into skewed tails."""
        axis = torch.arange(-3.5, 3.501, spacing, dtype=torch.float64, device=self._mean.device)
        grid = torch.cartesian_prod(*[axis] * self._rates).reshape(-1, self._rates)
        for part in grid.split(max(1, _CHUNK // self._likelihood.units)):
            yield part.sinh(), (spacing * part.cosh()).log().sum(-1)

    def __call__(self) -> tuple[torch.Tensor, Values]:
        """Each cell's log likelihood, and its most probable values."""
        counts, logs, spread, real = self._significant()
        likeliest = dict(
            zip(self._names, [*logs[:1].exp().unbind(-1), *counts[:1].unbind(-1)], strict=True)
        )
        if not self._rates:
            return self._log_joint(logs, counts).masked_fill(~real, -torch.inf).logsumexp(
                0
            ), likeliest

        previous = None
        for halvings in itertools.count(1):
            spacing, parts = 0.5**halvings, []
            for nodes, weights in self._nodes(spacing):
                for own_counts, centre, root, own_real in zip(
                    counts, logs, spread, real, strict=True
                ):
                    at = centre + (root @ nodes[:, None, :, None])[..., 0]
                    heights = self._log_joint(at, own_counts.expand(len(nodes), -1, -1))
                    volume = (
                        root.diagonal(dim1=-2, dim2=-1).log().sum(-1).masked_fill(~own_real, -1e30)
                    )
                    parts.append(
                        (heights.clamp(min=-1e300) + weights[:, None]).logsumexp(0) + volume
                    )
            total = torch.stack(parts).logsumexp(0)
            total = torch.where(total > -1e29, total, -torch.inf)
            change = (
                torch.inf
                if previous is None
                else float((total - previous).detach().nan_to_num(0).abs().max())
            )
            if change < 1e-4:
                break
            points = (14 / spacing) ** self._rates * real.numel()
            if halvings == _MOST_HALVINGS or points > MAX_POINTS:
                if change > 0.05:
                    raise DataError(
                        f"{', '.join(self._names[: self._rates])} cannot be integrated out "
                        "accurately. Give each cell's values, or use fit(), which samples them."
                    )
                warnings.warn(f"A cell's log likelihood may be off by {change:.1g}.", stacklevel=3)
                break
            previous = total
        return total, likeliest
