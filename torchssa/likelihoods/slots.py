"""Adding up sums into each cell's statistics, working each out as seldom as it can be.

A sum with no free input is worked out once. One whose only input is a count is tabulated over
that count. Under mass action that covers nearly all, and an evaluation then costs nothing in the
length of the paths.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch

from torchssa.likelihoods.terms import Sum, Tensors
from torchssa.model.expression import Expr

#: The most entries of a table, and the most summands that building one may take.
MAX_ENTRIES, MAX_WORK = 2e7, 4e8

#: A slot, a sign and a sum.
Entry = tuple[int, float, Sum]


class _Table(NamedTuple):
    """Each cell has `size` entries, between two impossible ones for "out of range"."""

    size: int
    shift: torch.Tensor  # from a cell's count to its entry
    first: torch.Tensor
    last: torch.Tensor
    columns: list[tuple[list[int], torch.Tensor]]  # slots that are alike share a column


class Slots:
    """`least` holds each count's least possible value, [cells]. `fixed` is [slots, cells]."""

    def __init__(
        self, entries: list[Entry], zeros: torch.Tensor, least: Mapping[Expr, torch.Tensor]
    ) -> None:
        self._least, self.fixed = least, zeros
        self._allowance = 3 * MAX_WORK
        self._direct: list[Entry] = []
        self._by_count: dict[Expr, list[Entry]] = defaultdict(list)
        self._tables: dict[Expr, _Table] = {}
        for slot, sign, part in entries:
            if not part.inputs:
                self.fixed[slot] += sign * part({})[0]
            elif len(part.inputs) == 1 and part.inputs[0] in least:
                self._by_count[part.inputs[0]].append((slot, sign, part))
            else:
                self._direct.append((slot, sign, part))

    def __call__(self, values: Tensors) -> Iterator[tuple[int, torch.Tensor]]:
        """What `values` add to `fixed`: slots, which may repeat, each with [batch, cells]."""
        direct = list(self._direct)
        for count, entries in self._by_count.items():
            if table := self._tables.get(count):
                index = (values[count] + table.shift).long().clamp_(table.first, table.last)
                flat = index.view(-1)
                for slots, column in table.columns:
                    found = column.index_select(0, flat).view_as(index)
                    for slot in slots:
                        yield slot, found
            else:
                direct += entries
        for slot, sign, part in direct:
            yield slot, sign * part(values)

    def tabulate(self, values: Tensors) -> None:
        """Make each table reach at least four times as far as any of `values` lies into it."""
        for count, entries in self._by_count.items():
            least = self._least[count]
            reach = 4 * int((values[count] - least).max().clamp(0, 1e15)) + 32
            size = self._tables[count].size if count in self._tables else 0
            # A large table left over from a far-off start would make every lookup miss the cache.
            if reach <= size and (size < 16 * reach or size * len(least) < 1e6):
                continue
            self._tables.pop(count, None)
            size = 1 << reach.bit_length()
            work = size * sum(entry[2].size for entry in entries)
            # Chains that roam would otherwise have a large table built over and over.
            if size * len(least) > MAX_ENTRIES or work > max(self._allowance / 3, MAX_WORK / 100):
                continue
            self._allowance -= work
            counts = least + torch.arange(-1, size + 1, device=least.device)[:, None]
            slots = {0: torch.zeros_like(counts)}
            for slot, sign, part in entries:
                slots[slot] = slots.get(slot, 0) + sign * part({count: counts})
            slots[0][[0, -1]] = -torch.inf
            first = (size + 2) * torch.arange(len(least), device=least.device)
            columns: list[tuple[list[int], torch.Tensor]] = []
            for slot, table in slots.items():
                column = table.T.flatten()
                if alike := next((own for own, other in columns if other.equal(column)), None):
                    alike.append(slot)
                else:
                    columns.append(([slot], column))
            self._tables[count] = _Table(size, first + 1 - least, first, first + size + 1, columns)
