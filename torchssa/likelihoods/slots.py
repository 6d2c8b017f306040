"""Adding up sums into each cell's statistics, working each out as seldom as it can be.

A sum with no free input is worked out once. One whose only input is a count is tabulated over
that count. Under mass action that covers nearly all, and an evaluation then costs nothing in the
length of the paths.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial

import torch

from torchssa.likelihoods.count_tables import FullTable, SmoothTable
from torchssa.likelihoods.terms import Sum, Tensors
from torchssa.model.expression import Expr

#: The most entries of a table, and the most summands that building one may take.
MAX_ENTRIES, MAX_WORK = 2e7, 4e8
#: Past this size, a table is interpolated if it can be.
_LARGEST_FULL = 4_096

#: A slot, a sign and a sum.
Entry = tuple[int, float, Sum]


class Slots:
    """`least` holds each count's least possible value, [cells]. `fixed` is [slots, cells]."""

    def __init__(
        self, entries: list[Entry], zeros: torch.Tensor, least: Mapping[Expr, torch.Tensor]
    ) -> None:
        self._least, self.fixed = least, zeros
        self._allowance = 3 * MAX_WORK
        self._direct: list[Entry] = []
        self._by_count: dict[Expr, list[Entry]] = defaultdict(list)
        #: A count's table, and the entries that it leaves out.
        self._tables: dict[Expr, tuple[FullTable | SmoothTable, list[Entry]]] = {}
        self._rough: set[Expr] = set()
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
            if count in self._tables:
                table, entries = self._tables[count]
                for slots, found in table(values[count]):
                    for slot in slots:
                        yield slot, found
            direct += entries
        for slot, sign, part in direct:
            yield slot, sign * part(values)

    def tabulate(self, values: Tensors) -> None:
        """Make each table reach at least four times as far as any of `values` lies into it."""
        for count in self._by_count:
            least = self._least[count]
            reach = 4 * int((values[count] - least).max().clamp(0, 1e15)) + 32
            if count in self._tables and reach <= (table := self._tables[count][0]).size:
                # One left over from a far-off start is slower to read than a small one.
                small = isinstance(table, FullTable) and table.size * len(least) < 1e6
                if small or table.size < 16 * reach or reach > _LARGEST_FULL // 4:
                    continue
            self._tables.pop(count, None)
            size = 1 << reach.bit_length()
            smooth = self._smooth(count, size) if size > _LARGEST_FULL else None
            if found := smooth or self._full(count, size):
                self._tables[count] = found

    def _smooth(self, count: Expr, size: int) -> tuple[SmoothTable, list[Entry]] | None:
        least, entries = self._least[count], self._by_count[count]
        smooth = [entry for entry in entries if not entry[2].abrupt]
        rest = [entry for entry in entries if entry[2].abrupt]
        if count in self._rough or _rows(rest) > _rows(smooth) or 600 * len(least) > MAX_ENTRIES:
            return None
        table = SmoothTable(partial(_sums, smooth, count), least, 16 * size)
        if not table.usable:
            self._rough.add(count)
        return (table, rest) if table.usable else None

    def _full(self, count: Expr, size: int) -> tuple[FullTable, list[Entry]] | None:
        least, entries = self._least[count], self._by_count[count]
        work = size * _rows(entries)
        # Chains that roam would otherwise have a large table built over and over.
        if size * len(least) > MAX_ENTRIES or work > max(self._allowance / 3, MAX_WORK / 100):
            return None
        self._allowance -= work
        return FullTable(partial(_sums, entries, count), least, size), []


def _rows(entries: list[Entry]) -> int:
    return sum(part.size for _, _, part in entries)


def _sums(entries: list[Entry], count: Expr, counts: torch.Tensor) -> dict[int, torch.Tensor]:
    slots = {0: torch.zeros_like(counts)}
    for slot, sign, part in entries:
        slots[slot] = slots.get(slot, 0) + sign * part({count: counts})
    return slots
