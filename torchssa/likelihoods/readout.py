"""The probability of measured rows, from a distribution over states.

Rows that are alike are worked out once. Intensities are all unlike, so their log density is
worked out on a grid and interpolated: the cost then does not grow with the cells either.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from torchssa.likelihoods.densities import COUNTING, LOG_DENSITIES
from torchssa.likelihoods.master.equation import Solution
from torchssa.likelihoods.measured import distinct_rows
from torchssa.likelihoods.quadrature import cubic_weights
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import TIME, Expr, symbols
from torchssa.model.initial import Initial

_AT_ONCE = 2**22


class Readout:
    """The `rows` of a table that have the same columns measured, in `units` that read them alike.

    A point is a unit with one set of values. `shares` says how many cells each point stands for.
    """

    def __init__(
        self,
        laws: list[Initial],
        rows: np.ndarray,
        values: np.ndarray,
        unit: np.ndarray,
        fineness: int,
    ) -> None:
        self.laws, self.rows, self._weights = laws, rows, np.ones((len(rows), 1))
        values = values[:, None]
        smooth = [j for j, law in enumerate(laws) if law.distribution not in (None, *COUNTING)]
        self.interpolated = False
        if len(smooth) == 1:
            logarithmic = laws[smooth[0]].distribution == "LogNormal"
            nodes, weights = _cubic(values[:, 0, smooth[0]], logarithmic, 32 * 2**fineness)
            if len(np.unique(nodes)) < len(np.unique(values[:, 0, smooth[0]])):
                values, self._weights, self.interpolated = values.repeat(4, 1), weights, True
                values[..., smooth[0]] = nodes
        distinct, value = distinct_rows(values.reshape(-1, len(laws)))
        self._units, within = np.unique(unit, return_inverse=True)
        pairs = np.column_stack([value, within.repeat(values.shape[1])])
        points, point = distinct_rows(pairs)
        self._point, self._values = point.reshape(len(rows), -1), torch.from_numpy(distinct)
        self._value, self._within = torch.from_numpy(points.T.copy())
        self.unit = torch.from_numpy(self._units)[self._within]
        self.shares = torch.from_numpy(np.bincount(point, self._weights.ravel()))
        self._states: np.ndarray | None = None

    def of_rows(self, points: Tensor) -> Tensor:
        return (points[..., self._point] * torch.from_numpy(self._weights)).sum(-1)

    def rows_with(self, flagged: Tensor) -> np.ndarray:
        return self.rows[flagged.numpy()[self._point].any(1)]

    def probabilities(
        self,
        solution: Solution,
        mixed: Tensor,
        species: list[Expr],
        states: np.ndarray,
        times: np.ndarray,
    ) -> tuple[Tensor, Tensor | float]:
        """Each point's probability [chains, points], and the log of a factor taken out of it."""
        inside = symbols(*(arg for law in self.laws for arg in law.args))
        seen = [j for j, name in enumerate(species) if name in inside]
        if states is not self._states:
            self._states, (counts, kind) = states, distinct_rows(states[:, seen])
            self._counts, self._kind = torch.from_numpy(counts).double(), torch.from_numpy(kind)
            self._match = self._matches([species[j] for j in seen], counts)
        condition, time = divmod(int(self._units[0]), len(times))
        known = {
            name: own[:, min(condition, own.shape[1] - 1)] if own.ndim else own
            for name, own in solution.values.items()
            if name in inside
        }
        by_node = any(own.ndim and own.shape[1] > 1 for own in known.values())
        table = solution.probabilities.movedim(2, 1) if by_node else mixed[:, None]
        table = table.flatten(2, 3)[:, :, self._units]
        marginal = table.new_zeros(*table.shape[:-1], len(self._counts) + 1).index_add(
            -1, self._kind, table
        )
        if self._match is not None:
            return marginal[:, 0, self._within, self._match[self._value]], 0.0

        marginal = marginal[..., :-1] * (solution.weights[:, None, None] if by_node else 1)
        known = {name: own[..., None] for name, own in known.items()} | {
            TIME: torch.tensor(times[time])
        }
        known |= dict(zip((species[j] for j in seen), self._counts.T, strict=True))
        size = max(1, _AT_ONCE // marginal[:, :, 0].numel())
        parts = [self._weighed(marginal, known, part) for part in self._values.split(size)]
        totals, factors = (torch.cat(side, -1) for side in zip(*parts, strict=True))
        return totals[:, self._within, self._value], factors[:, self._value]

    def _matches(self, species: list[Expr], counts: np.ndarray) -> Tensor | None:
        """If all columns are exact, each set of values' place among `counts`, or one past them."""
        if any(law.distribution for law in self.laws):
            return None
        columns = [species.index(law.args[0]) for law in self.laws]
        index = distinct_rows(np.vstack([counts[:, columns], self._values.numpy()]))[1]
        places = np.full(index.max() + 1, len(counts))
        places[index[: len(counts)]] = range(len(counts))
        return torch.from_numpy(places[index[len(counts) :]])

    def _weighed(
        self, marginal: Tensor, known: Mapping[Expr, Tensor], values: Tensor
    ) -> tuple[Tensor, Tensor]:
        """[chains, units, values], and the log factors [chains or 1, values]."""
        logs = marginal.new_zeros(1, marginal.shape[1], 1, marginal.shape[-1])
        for law, y in zip(self.laws, values.T[..., None], strict=True):
            args = evaluate(law.args, known, y.device)
            if law.distribution:
                logs = logs + LOG_DENSITIES[law.distribution](y, *args)
            else:
                logs = logs + (y == args[0]).double().log()
        top = logs.detach().amax((1, 3), keepdim=True).clamp(min=-1e300)
        return torch.einsum("cqus,cqvs->cuv", marginal, (logs - top).exp()), top[:, 0, :, 0]


def _cubic(values: np.ndarray, logarithmic: bool, pieces: int) -> tuple[np.ndarray, np.ndarray]:
    """The four nearest nodes of an even grid, and their Lagrange weights, [values, 4]."""
    scaled = np.log(values) if logarithmic else values
    low, high = np.quantile(scaled, [0.01, 0.99])
    spacing = (high - low or 1) / pieces
    first, x = np.divmod((scaled - low) / spacing, 1)
    nodes = low + spacing * (first[:, None] + np.arange(-1, 3))
    return np.exp(nodes) if logarithmic else nodes, np.column_stack(cubic_weights(x))
