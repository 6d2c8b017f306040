"""The table-driven selector's step, for one cell at a time. `table.py` builds its tables."""

from typing import Any

from torchssa.simulation import layout as at
from torchssa.simulation.arithmetic import INF, NAN, Memory, inline, where


@inline
def _sum(work: Memory, first: int, count: int) -> float:
    """The sum of `count` rows, a multiple of four, in four chains that run side by side."""
    a = b = c = d = 0.0
    for row in range(first, first + count, 4):
        a += work[row]
        b += work[row + 1]
        c += work[row + 2]
        d += work[row + 3]
    return (a + b) + (c + d)


@inline
def _find(work: Memory, first: int, count: int, pick: float) -> tuple[int, float]:
    """Which of `count` rows holds `pick`, and how far in. Rounding never finds an empty one."""
    found, rest = 0, 0.0
    for index in range(count):
        size = work[first + index]
        if size > 0.0:
            found, rest = index, pick
            if pick < size:
                break
            pick -= size
    return found, rest


def table_phases(law: Any, watch: Any, thinned: bool) -> tuple[Any, Any]:
    """`weigh` and `fire`, for a model's `law(work, ints, entry)` and `watch(work, i)`."""

    @inline
    def weigh(work: Memory, i: int, reals: Memory, ints: Memory) -> None:
        header = ints[at.TABLES]
        bits, gaps = ints[header + at.GROUP_BITS], ints[header + at.GAPS_OFFSET]
        bounds, sums = ints[header + at.BOUNDS_ROW], ints[header + at.SUMS_ROW]
        laws, changes = ints[header + at.LAWS], ints[header + at.CHANGES] + 3
        readers, groups = ints[header + at.READERS], ints[header + at.GROUPS]
        count = (ints[header + at.REACTIONS] >> bits) + 1
        species = at.VARIABLES - 1

        # Catch up with the last reaction. Sums are made afresh, so no error accumulates.
        last = int(work[at.CHOSEN])
        overdrawn = False
        for change in range(ints[changes + last], ints[changes + last + 1], 2):
            changed = ints[change]
            overdrawn |= (last >= 0) & (work[species + changed] < 0.0)
            for reader in range(ints[readers + changed], ints[readers + changed + 1]):
                high, _, gap = law(work, ints, ints[laws + ints[reader]])
                work[bounds + ints[reader]] = where(high >= 0.0, high, NAN)
                if thinned:
                    work[bounds + gaps + ints[reader]] = gap
            for entry in range(ints[groups + changed], ints[groups + changed + 1]):
                group = ints[entry]
                for offset in range(1 + thinned):
                    first = bounds + offset * gaps + (group << bits)
                    work[sums + offset * gaps + group] = _sum(work, first, 1 << bits)

        objection, gap = watch(work, i)
        total = 0.0
        for group in range(count):
            total += work[sums + group]
            if thinned:
                gap += work[sums + gaps + group]
        group, rest = _find(work, sums, count, work[at.PICK] * total)
        chosen, rest = _find(work, bounds + (group << bits), 1 << bits, rest)
        chosen += group << bits
        if thinned:
            doubtful = False
            if total > 0.0:
                high, sure, own_gap = law(work, ints, ints[laws + chosen])
                doubtful = (sure < high) & (rest >= sure)
                gap = where(own_gap > gap, own_gap, gap)
            work[at.GAP], work[at.DOUBT] = gap, doubtful
        work[at.TOTAL] = total
        work[at.STATUS] = where(overdrawn, at.OVERDRAWN, objection)
        work[at.CHOSEN] = last if overdrawn else chosen

    @inline
    def fire(work: Memory, i: int, reals: Memory, ints: Memory) -> None:
        if work[at.PICK] < INF:
            entry = ints[ints[at.TABLES] + at.CHANGES] + 3 + int(work[at.CHOSEN])
            for change in range(ints[entry], ints[entry + 1], 2):
                work[at.VARIABLES - 1 + ints[change]] += ints[change + 1]
        elif work[at.STATUS] != at.OVERDRAWN:
            work[at.CHOSEN] = at.CAUGHT_UP

    return weigh, fire
