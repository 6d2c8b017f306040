"""The dependency graph: which laws the table selector weighs again when counts change.

A chore is three numbers: a species, and the list of laws to weigh if its count has stayed in its
range, and if it has not. List 0 is empty, and species 0 is a row that no reaction changes.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from torchssa.simulation.forms import Law
from torchssa.simulation.layout import VARIABLES

#: The readers of counts that have no more than this many are merged into one list for a reaction.
_FEW = 6


class Dependencies:
    """A count's ceiling is `lift` rows after it."""

    def __init__(self, laws: Sequence[Law], changes: Iterable[Collection[int]], lift: int) -> None:
        moving = {VARIABLES + species for change in changes for species in change}
        #: The laws as they are weighed: mass action at the ceilings of the counts that move.
        self.weighed = [
            law._replace(operands=[r + lift * (r in moving) for r in law.operands])
            if law.mass_action
            else law
            for law in laws
        ]
        self._lift, self._readers = lift, defaultdict[int, set[int]](set)
        for index, law in enumerate(self.weighed):
            for operand in law.operands:
                self._readers[operand].add(index)

        def rarest(index: int) -> tuple[int, int]:
            counts = moving.intersection(laws[index].operands)
            sizes = ((len(self._readers[r]) + len(self._readers[r + lift]), r) for r in counts)
            return min(sizes, default=(0, 0))

        #: The laws of a rarely read count stand together, so that few nodes change with it.
        self.order = sorted(range(len(laws)), key=rarest)
        #: Each list of laws, and its number.
        self.lists: dict[tuple[int, ...], int] = {(): 0}
        self._own_lists: dict[int, tuple[int, int]] = {}

    def _list(self, laws: Iterable[int]) -> int:
        return self.lists.setdefault(tuple(sorted(laws)), len(self.lists))

    def always_due(self, changed: Iterable[int]) -> bool:
        return any(self._readers[VARIABLES + species] for species in changed)

    def everything(self, species: Iterable[int]) -> list[int]:
        everyone = self._list(range(len(self.weighed)))
        return [*(entry for own in species for entry in (own, 0, 0)), 0, everyone, everyone]

    def chores(self, changed: Iterable[int], other_rows: Iterable[int] = ()) -> list[int]:
        found: list[int] = []
        merged = {law for row in other_rows for law in self._readers[row]}
        for species in changed:
            exact, ranged = (self._readers[VARIABLES + species + up] for up in (0, self._lift))
            if species not in self._own_lists:
                always = exact if len(exact) > _FEW else set()
                strayed = always | ranged if len(ranged) > _FEW else always
                self._own_lists[species] = self._list(always), self._list(strayed)
            merged.update(*(some for some in (exact, ranged) if len(some) <= _FEW))
            found += species, *self._own_lists[species]
        # The merged list comes last, when every range that it reads is in place.
        return [*found, 0, self._list(merged), self._list(merged)] if merged else found
