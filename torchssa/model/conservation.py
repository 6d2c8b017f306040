"""Minimal non-negative conservation laws, by Farkas' elimination in Python integers."""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from torchssa.model.errors import ModelError

#: Beyond the one for each species that the elimination starts with.
MAX_CANDIDATES = 5_000


@dataclass(eq=False)
class _Candidate:
    """A weighted sum of species, and how each remaining reaction changes it."""

    weights: dict[int, int] = field(default_factory=dict)
    changes: dict[int, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.weights) + len(self.changes)


def conservation_laws(
    species: Sequence[str], changes: Sequence[Mapping[str, int]]
) -> list[dict[str, int]]:
    """Every non-negative sum that no change alters and that contains no smaller such sum."""
    alone = {name: _Candidate({s: 1}) for s, name in enumerate(species)}
    for reaction, change in enumerate(changes):
        for name, count in change.items():
            alone[name].changes[reaction] = count
    pool = _Pool()
    for candidate in alone.values():
        pool.add(_Candidate(), 1, candidate)
    while (cheapest := pool.cheapest()) is not None:
        if len(pool.members) + pool.growth(cheapest) > len(species) + MAX_CANDIDATES:
            raise ModelError(
                f"the network has too many conservation laws to list: over {MAX_CANDIDATES:,} "
                "candidates."
            )
        pool.cancel(cheapest)
    laws = sorted(sorted(candidate.weights.items()) for candidate in pool.members)
    return [{species[s]: weight for s, weight in law} for law in laws]


class _Pool:
    """The candidates, indexed so that cancelling a reaction costs only what it touches."""

    def __init__(self) -> None:
        self.members: set[_Candidate] = set()
        self._holding: dict[int, set[_Candidate]] = defaultdict(set)
        #: A reaction, and whether it raises them -> candidates.
        self._changed: dict[tuple[int, bool], set[_Candidate]] = defaultdict(set)
        self._queue: list[tuple[int, int]] = []
        self._stale: set[int] = set()

    def growth(self, reaction: int) -> int:
        """The most that cancelling it adds to the number of candidates."""
        raised, lowered = len(self._changed[reaction, True]), len(self._changed[reaction, False])
        return raised * lowered - raised - lowered

    def cheapest(self) -> int | None:
        """The reaction of least growth, among those that still change a candidate."""
        while self._stale:
            reaction = self._stale.pop()
            heapq.heappush(self._queue, (self.growth(reaction), reaction))
        while self._queue:
            growth, reaction = heapq.heappop(self._queue)
            if growth == self.growth(reaction) and any(self._sides(reaction)):
                return reaction
        return None

    def cancel(self, reaction: int) -> None:
        """Replace the candidates that it changes by their minimal sums that it does not."""
        raised, lowered = self._sides(reaction)
        spent = raised | lowered
        pairs = (sorted(pair, key=len) for pair in itertools.product(raised, lowered))
        minimal = [pair for pair in pairs if self._is_minimal(*pair)]
        uses = Counter(itertools.chain(*minimal))
        for small, large in minimal:
            a, b = abs(small.changes[reaction]), abs(large.changes[reaction])
            # A long law grows where it is, and is not copied for each species that joins it.
            if uses[large] == 1 and b % a == 0:
                spent.remove(large)
                self._reduce(self.add(large, b // a, small))
            else:
                self._reduce(self.add(self.add(_Candidate(), a, large), b, small))
        for candidate in spent:
            self._remove(candidate)

    def add(self, total: _Candidate, factor: int, term: _Candidate) -> _Candidate:
        """Make `total` a member, with `factor * term` added to it."""
        self.members.add(total)
        for s, weight in term.weights.items():
            total.weights[s] = total.weights.get(s, 0) + factor * weight
            self._holding[s].add(total)
        for reaction, change in term.changes.items():
            before = total.changes.pop(reaction, 0)
            self._changed[reaction, before > 0].discard(total)
            if after := before + factor * change:
                total.changes[reaction] = after
                self._changed[reaction, after > 0].add(total)
        self._stale.update(term.changes)
        return total

    def _remove(self, candidate: _Candidate) -> None:
        self.members.remove(candidate)
        for s in candidate.weights:
            self._holding[s].remove(candidate)
        for reaction, change in candidate.changes.items():
            self._changed[reaction, change > 0].remove(candidate)
        self._stale.update(candidate.changes)

    def _sides(self, reaction: int) -> tuple[set[_Candidate], set[_Candidate]]:
        return self._changed[reaction, True], self._changed[reaction, False]

    def _is_minimal(self, small: _Candidate, large: _Candidate) -> bool:
        """None lies within another, so any within their sum has a species that `large` lacks."""
        added = {s for s in small.weights if s not in large.weights}
        others = set[_Candidate]().union(*(self._holding[s] for s in added)) - {small}
        return not any(
            all(s in large.weights or s in added for s in other.weights) for other in others
        )

    @staticmethod
    def _reduce(candidate: _Candidate) -> None:
        if 1 not in itertools.accumulate(candidate.weights.values(), math.gcd):
            common = math.gcd(*candidate.weights.values())
            for part in candidate.weights, candidate.changes:
                part.update({key: value // common for key, value in part.items()})
