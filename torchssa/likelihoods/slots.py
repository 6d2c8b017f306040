"""Adding up sums into each cell's statistics, working each out as seldom as it can be.

A sum with no free input is worked out once. One whose only input is a count is tabulated over
that count. Under mass action that covers nearly all, and an evaluation then costs nothing in the
length of the paths.
"""

from collections import defaultdict
from collections.abc import Mapping

import torch

from torchssa.likelihoods.terms import Sum, Tensors
from torchssa.model.expression import Expr

#: The most entries of a table, and the most summands that building one may take.
MAX_ENTRIES, MAX_WORK = 4e7, 4e8

#: A slot, a sign and a sum.
Entry = tuple[int, float, Sum]


class Slots:
    """Gives [slots, batch, cells]. `least` holds each count's least possible value, [cells]."""

    def __init__(
        self,
        entries: list[Entry],
        slots: int,
        least: Mapping[Expr, torch.Tensor],
        zeros: torch.Tensor,
    ) -> None:
        self._least, self._base = least, zeros.expand(slots, 1, -1).clone()
        self._direct: list[Entry] = []
        self._by_count: dict[Expr, list[Entry]] = defaultdict(list)
        self._tables: dict[Expr, tuple[torch.Tensor, torch.Tensor, int]] = {}
        for slot, sign, part in entries:
            if not part.inputs:
                self._base[slot] += sign * part({})
            elif len(part.inputs) == 1 and part.inputs[0] in least:
                self._by_count[part.inputs[0]].append((slot, sign, part))
            else:
                self._direct.append((slot, sign, part))

    def __call__(self, values: Tensors) -> torch.Tensor:
        total, direct = self._base, list(self._direct)
        for count, entries in self._by_count.items():
            if count in self._tables:
                table, origin, size = self._tables[count]
                # The first and last entry of each cell stand for "out of range", and are impossible.
                index = (
                    (values[count] - self._least[count])
                    .nan_to_num(-1.0)
                    .clamp_(-1, size)
                    .add_(origin)
                )
                total = total + table.index_select(1, index.long().view(-1)).view(-1, *index.shape)
            else:
                direct += entries
        return self._add(total, direct, values)

    @staticmethod
    def _add(total: torch.Tensor, entries: list[Entry], values: Tensors) -> torch.Tensor:
        if not entries:
            return total
        slots = list(total)
        for slot, sign, part in entries:
            slots[slot] = slots[slot].add(part(values), alpha=sign)
        return torch.stack(torch.broadcast_tensors(*slots))

    def tabulate(self, values: Tensors) -> None:
        """Make each table reach at least four times as far as any of `values` lies into it."""
        slots, _, cells = self._base.shape
        for count, entries in self._by_count.items():
            least = self._least[count]
            reach = 4 * int((values[count] - least).max().clamp(0, 1e15)) + 32
            if count in self._tables and reach <= self._tables[count][2]:
                continue
            self._tables.pop(count, None)
            size = 1 << reach.bit_length()
            if (
                size * cells * slots > MAX_ENTRIES
                or size * sum(e[2].size for e in entries) > MAX_WORK
            ):
                continue
            steps = torch.arange(-1, size + 1, device=least.device)[:, None]
            table = self._add(torch.zeros_like(self._base), entries, {count: least + steps})
            table[0, [0, -1]] = -torch.inf
            origin = 1 + (size + 2) * torch.arange(cells, device=least.device)
            self._tables[count] = table.transpose(1, 2).reshape(slots, -1), origin.double(), size
