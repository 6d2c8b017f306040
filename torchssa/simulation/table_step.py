"""The table-driven selector's step, lane by lane. `table.py` builds its tables.

Each count has a floor and a ceiling, and a mass-action law is weighed at its counts' ceilings. A
candidate is then refused in proportion as its law falls short of that, which keeps the method exact
(the rejection method of Thanh, Priami and Zunino 2014). Only a count that leaves its range has its
readers weighed again. Other laws are weighed at the counts themselves, after every change.

The weights are the leaves of a tree. Node `k` has the slots from `k * FAN` on, and its total is in
slot `k - 1`. Beside each slot's weight is its edge: the sum of those before it in the node.
A lane's tree is not in its column but in one piece, so that a node is one line of the cache.
"""

import math
from typing import Any

from torchssa.simulation import layout as at
from torchssa.simulation.arithmetic import INF, NAN, Memory, floor, inline, where


@inline
def _keep_in_range(work: Memory, count: int, floors: int, ceilings: int) -> bool:
    """Whether the count at this place had left its range, which is then centred on it.

    A count under 4 has no slack, so a weight is zero wherever its law is.
    """
    value, low, high = work[count], work[count + floors], work[count + ceilings]
    strayed = (value < low) | (value > high)
    slack = floor(min(0.25 * abs(value), 1.5 * math.sqrt(abs(value))))
    work[count + floors] = where(strayed, value - slack, low)
    work[count + ceilings] = where(strayed, value + slack, high)
    return strayed


@inline
def _add_up(work: Memory, first: int, edges: int) -> float:
    """A node's total, by pairs, since its parent waits for it. Its edges go to `edges`."""
    a, b, c, d = work[first], work[first + 1], work[first + 2], work[first + 3]
    e, f, g, h = work[first + 4], work[first + 5], work[first + 6], work[first + 7]
    half = (a + b) + (c + d)
    work[edges + 1], work[edges + 2], work[edges + 3], work[edges + 4] = a, a + b, a + b + c, half
    work[edges + 5], work[edges + 6] = half + e, half + (e + f)
    work[edges + 7] = half + (e + f + g)
    return half + ((e + f) + (g + h))


def table_phases(law: Any, watch: Any, thinned: bool, n: int) -> tuple[Any, Any]:
    """`weigh` and `fire` for `n` lanes, from a model's `law` and `watch`."""

    @inline
    def tree_of(work: Memory, i: int, ints: Memory, header: int) -> int:
        """Where the lane's first edge is."""
        home = int(work[at.HOME * n + i]) if n > 1 else 0
        return ints[header + at.TREE_ROW] * n + home * ints[header + at.TREE_SIZE]

    @inline
    def reweigh(work: Memory, i: int, ints: Memory, header: int, which: int) -> None:
        """One list of laws, and the nodes above them. Sums are made afresh, so no error builds."""
        edges = tree_of(work, i, ints, header)
        weights, gaps = edges + ints[header + at.WEIGHTS], edges + ints[header + at.GAPS]
        readers, nodes = ints[header + at.READERS] + which, ints[header + at.NODES] + which
        for reader in range(ints[readers], ints[readers + 1], 2):
            high, _, gap = law(work, i, ints, ints[reader])
            work[weights + ints[reader + 1]] = where(high >= 0.0, high, NAN)
            if thinned:
                work[gaps + ints[reader + 1]] = gap
        for entry in range(ints[nodes], ints[nodes + 1]):
            node = ints[entry]
            work[weights + node - 1] = _add_up(work, weights + node * at.FAN, edges + node * at.FAN)
            if thinned:
                gap = 0.0
                for place in range(at.FAN):
                    gap += work[gaps + node * at.FAN + place]
                work[gaps + node - 1] = gap

    @inline
    def catch_up(work: Memory, i: int, ints: Memory, header: int, last: int) -> bool:
        """With what has happened since the last step. True if a count is below zero."""
        floors, ceilings = ints[header + at.FLOORS] * n, ints[header + at.CEILINGS] * n
        overdrawn, chores = False, ints[header + at.CHORES] + last
        for chore in range(ints[chores], ints[chores + 1], 3):
            count = (at.VARIABLES + ints[chore]) * n + i
            overdrawn |= (last >= 0) & (work[count] < 0.0)
            which = ints[chore + 1 + _keep_in_range(work, count, floors, ceilings)]
            if which > 0:
                reweigh(work, i, ints, header, which)
        return overdrawn

    @inline
    def weigh(work: Memory, lanes: int, reals: Memory, ints: Memory) -> None:
        """In short passes over the lanes, so that their waits for memory overlap."""
        header = ints[at.TABLES]
        rests, slots = ints[header + at.SEARCH_ROW] * n, (ints[header + at.SEARCH_ROW] + 1) * n
        for i in range(lanes):
            last = int(work[at.CHOSEN * n + i])
            overdrawn = last != at.CAUGHT_UP and catch_up(work, i, ints, header, last)
            work[at.STATUS * n + i] = where(overdrawn, at.OVERDRAWN, 0.0)
            total = work[tree_of(work, i, ints, header) + ints[header + at.WEIGHTS] - 1]
            work[at.TOTAL * n + i] = total
            work[rests + i], work[slots + i] = work[at.PICK * n + i] * total, -1.0

        # Rounding may find an empty slot, which is then refused like any other.
        last_node = ints[header + at.LAST_NODE]
        for _ in range(ints[header + at.DEPTH]):
            for i in range(lanes):
                edges, rest = tree_of(work, i, ints, header), work[rests + i]
                first = slot = min(int(work[slots + i]) + 1, last_node) * at.FAN
                for place in range(1, at.FAN):
                    slot += work[edges + first + place] <= rest
                work[rests + i], work[slots + i] = rest - work[edges + slot], slot

        for i in range(lanes):
            leaf, rest = ints[header + at.LEAVES] + 2 * int(work[slots + i]), work[rests + i]
            high, sure, own_gap = law(work, i, ints, ints[leaf])
            objection, gap = watch(work, i)
            if thinned:
                gap += work[tree_of(work, i, ints, header) + ints[header + at.GAPS] - 1]
                work[at.GAP * n + i] = where(own_gap > gap, own_gap, gap)
                work[at.DOUBT * n + i] = (sure <= rest) & (rest < high)
            if work[at.STATUS * n + i] == 0.0:
                work[at.STATUS * n + i] = objection
                work[at.CHOSEN * n + i] = where(
                    rest < high, ints[leaf + 1], ints[header + at.REACTIONS]
                )

    @inline
    def fire(work: Memory, i: int, reals: Memory, ints: Memory) -> None:
        header, chosen = ints[at.TABLES], int(work[at.CHOSEN * n + i])
        if work[at.PICK * n + i] < INF:
            floors, ceilings = ints[header + at.FLOORS] * n, ints[header + at.CEILINGS] * n
            changes = ints[header + at.CHANGES] + chosen
            change, end = ints[changes] + 1, ints[changes + 1]
            due = ints[change - 1]
            # Lists are padded to whole bundles, so that the length of this loop is predictable.
            while change < end:
                for _ in range(at.BUNDLE):
                    count = (at.VARIABLES + ints[change]) * n + i
                    value = work[count] + ints[change + 1]
                    due |= (value < work[count + floors]) | (value > work[count + ceilings])
                    work[count], change = value, change + 2
            work[at.COUNT * n + i] -= chosen == ints[header + at.REACTIONS]
            # A product, since a select here would become a branch that is hard to predict.
            work[at.CHOSEN * n + i] = (chosen + 1) * due + int(at.CAUGHT_UP)
        elif work[at.STATUS * n + i] != at.OVERDRAWN:
            work[at.CHOSEN * n + i] = at.CAUGHT_UP

    return weigh, fire
