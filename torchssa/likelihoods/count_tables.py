"""Each cell's sums over its rows, tabulated against a count from its least possible value."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from torchssa.likelihoods.quadrature import cubic_weights

#: Counts [nodes, cells] -> slot -> its sum at those counts. Slot 0 is a log density.
Sums = Callable[[Tensor], dict[int, Tensor]]

#: A smooth table has every count up to the first, and then the second for each factor of e.
_EVERY_COUNT, _NODES = 256, 32
#: The fourth differences of a smooth table, as a share of the first ones nearby.
_ROUGHNESS = 3e-3


class _Columns:
    """Tables [nodes, cells] that are read by node. Slots that are alike share a column."""

    def __init__(self, tables: dict[int, Tensor]) -> None:
        self._columns: list[tuple[list[int], Tensor]] = []
        for slot, table in tables.items():
            column = table.T.flatten()
            if alike := next((own for own, other in self._columns if other.equal(column)), None):
                alike.append(slot)
            else:
                self._columns.append(([slot], column))
        self.first = len(table) * torch.arange(table.shape[1], device=table.device)

    def __call__(self, index: Tensor) -> Iterator[tuple[list[int], Tensor]]:
        """An index is a node plus its cell's `first`."""
        for slots, column in self._columns:
            yield slots, column.index_select(0, index.view(-1)).view_as(index)


class FullTable:
    """Each cell has `size` entries, between two impossible ones for "out of range"."""

    def __init__(self, sums: Sums, least: Tensor, size: int) -> None:
        self.size = size
        tables = sums(least + torch.arange(-1, size + 1, device=least.device)[:, None])
        tables[0][[0, -1]] = -torch.inf
        self._columns = _Columns(tables)
        self._shift, self._last = self._columns.first + 1 - least, self._columns.first + size + 1

    def __call__(self, counts: Tensor) -> Iterator[tuple[list[int], Tensor]]:
        return self._columns((counts + self._shift).long().clamp_(self._columns.first, self._last))


class SmoothTable:
    """Far from the least count, cubics through nodes that are evenly spaced in the logarithm.

    It is `usable` if they miss by under 1e-4 of the change from one node to the next.
    """

    def __init__(self, sums: Sums, least: Tensor, size: int) -> None:
        self.size, self._least, self._near = size, least, FullTable(sums, least, _EVERY_COUNT)
        places = torch.arange(-1, _NODES * math.log(size / _EVERY_COUNT) + 3).to(least)
        tables = sums(least + _EVERY_COUNT * (places[:, None] / _NODES).exp())
        self._columns, self.usable = _Columns(tables), all(map(_is_smooth, tables.values()))
        self._steps = torch.arange(4, device=least.device)[:, None, None] + self._columns.first

    def __call__(self, counts: Tensor) -> Iterator[tuple[list[int], Tensor]]:
        beyond = counts - self._least
        far = beyond >= _EVERY_COUNT
        place = _NODES * (beyond.nan_to_num(0).clamp(_EVERY_COUNT, self.size) / _EVERY_COUNT).log()
        node = place.floor()
        weights = torch.stack(cubic_weights(place - node))
        for slots, found in self._near(counts):
            yield slots, found.masked_fill(far, 0)
        for slots, found in self._columns(node.long() + self._steps):
            yield slots, (found * weights).sum(0) * far
        yield [0], torch.zeros_like(beyond).masked_fill_(beyond >= self.size, -torch.inf)


def _is_smooth(table: Tensor) -> bool:
    nearby = max_pool1d(table.diff(dim=0).abs().T[None], _NODES + 1, 1, _NODES // 2)[0].T
    allowed = _ROUGHNESS * nearby[2:-1] + 1e-13 * table[2:-2].abs()
    return bool(table.isfinite().all() and (table.diff(n=4, dim=0).abs() <= allowed).all())
