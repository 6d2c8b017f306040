"""The table-driven selector: a dependency graph, and a tree of sums, for `table_step.py`.

What is compiled depends on the forms of a network's laws, and not on its size.
"""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from torchssa.model.expression import FALSE, TRUE, number, where
from torchssa.simulation import layout
from torchssa.simulation.dependencies import Dependencies
from torchssa.simulation.dynamics import Dynamics
from torchssa.simulation.forms import Forms, Law
from torchssa.simulation.layout import BUNDLE, FAN, VARIABLES
from torchssa.simulation.rows import Rows, row
from torchssa.simulation.source import Function
from torchssa.simulation.thinning import objection, watched


class TableSelector:
    """Species are numbered from 1 here, so that number 0 is a row that no reaction changes."""

    cpu_lanes = layout.TABLE_LANES
    in_registers = False

    def __init__(self, dynamics: Dynamics, rows: Rows) -> None:
        self._dynamics, self._rows = dynamics, rows
        self._forms = Forms(rows, {rows.of[species] for species in dynamics.species})
        self._laws = [self._forms.law(propensity) for propensity in dynamics.propensities]
        self._unsettled = rows.for_step(dynamics.unsettled)

        depth, self._first_leaf = 1, 0
        while FAN**depth < len(self._laws):
            depth, self._first_leaf = depth + 1, self._first_leaf + FAN**depth
        self._slots = self._first_leaf + FAN * max(1, -(-len(self._laws) // FAN))
        self._header = {
            layout.REACTIONS: len(self._laws),
            layout.DEPTH: depth,
            layout.LAST_NODE: self._slots // FAN - 1,
            layout.FLOORS: rows.add(1 + len(dynamics.species)).value - VARIABLES,
            layout.CEILINGS: rows.add(1 + len(dynamics.species)).value - VARIABLES,
            layout.WEIGHTS: self._slots + FAN,
            layout.GAPS: 2 * (self._slots + FAN),
            layout.TREE_SIZE: (2 + dynamics.thinned) * (self._slots + FAN),
        }
        chosen = row(layout.CHOSEN)
        rows.constants[chosen] = number(layout.EVERYTHING)
        self.on_settle = {chosen: where(chosen < layout.SETTLED, chosen, layout.SETTLED)}

    def add_scratch(self) -> None:
        """A tree follows from the kept rows, so a cell starts without one."""
        self._header[layout.SEARCH_ROW] = self._rows.add(2).value
        self._header[layout.TREE_ROW] = self._rows.add(self._header[layout.TREE_SIZE]).value

    def tables(self, offset: int) -> np.ndarray:
        """The selector's part of `ints`, which will start at `offset`."""
        laws, count, changes = self._laws, len(self._laws), self._changes()
        packed = [self._header.get(field, 0) for field in range(layout.TABLE_HEADER)]

        def pack(lists: Sequence[list[int]]) -> int:
            """Add where each list starts and the last one ends, and then their entries."""
            first = offset + len(packed)
            packed.extend(itertools.accumulate(map(len, lists), initial=first + len(lists) + 1))
            packed.extend(itertools.chain.from_iterable(lists))
            return first

        def entries(some: Sequence[Law]) -> list[int]:
            first = pack([[law.form, *law.operands] for law in some]) - offset
            return packed[first : first + len(some)]

        graph = Dependencies(laws, changes, self._header[layout.CEILINGS])
        exact, weighed = entries([*laws, self._forms.nothing]), entries(graph.weighed)
        slot_of = dict(zip(graph.order, itertools.count(self._first_leaf)))
        packed[layout.LEAVES] = offset + len(packed) - 2 * self._first_leaf
        for index in graph.order + [count] * (self._slots - self._first_leaf - count):
            packed += exact[index], index

        # A list begins with whether its firing always calls for weighing. The last is a refusal's.
        packed[layout.CHANGES] = pack([
            [graph.always_due(change), *itertools.chain(*change.items()), *[0, 0] * padding]
            for change in [*changes, {}]
            for padding in [-len(change) % BUNDLE if change else BUNDLE]
        ])  # fmt: skip

        rows, species = self._rows, range(1, 1 + len(self._dynamics.species))
        assigned = [rows.of[variable].value for variable in self._dynamics.settle]
        settled = [r.value for r in (*rows.held.values(), *(s.low for s in rows.signals.values()))]
        settled += [r for r in assigned if r - VARIABLES not in species]
        chores = [
            graph.everything(species),
            graph.chores([r - VARIABLES for r in assigned if r - VARIABLES in species], settled),
            [],
            *map(graph.chores, [*changes, ()]),
        ]
        packed[layout.CHORES] = pack(chores) - int(layout.EVERYTHING)
        packed[layout.READERS] = pack(
            [[entry for j in some for entry in (weighed[j], slot_of[j])] for some in graph.lists]
        )
        packed[layout.NODES] = pack([_nodes_above({slot_of[j] for j in s}) for s in graph.lists])
        return np.array(packed, np.int64)

    def _changes(self) -> list[dict[int, int]]:
        model = self._dynamics.model
        numbers = {name: number for number, name in enumerate(model.species, 1)}
        return [{numbers[n]: by for n, by in r.change.items()} for r in model.reactions]

    def source(self, lanes: int) -> str:
        watch = Function("watch", lanes, "work, i")
        unsettled, undecided = watched(self._unsettled, self._rows.signals.values())
        watch.line(f"return {watch.values([objection(FALSE, unsettled, TRUE), undecided])}")
        step = f"weigh, fire = table_phases(law, watch, THINNED, {lanes})\n"
        return "\n\n".join(map(str, [self._forms.source(lanes), watch, step]))


def _nodes_above(slots: Iterable[int]) -> list[int]:
    """Children before their parents."""
    found: list[int] = []
    while nodes := sorted({slot // FAN for slot in slots}):
        found, slots = found + nodes, [node - 1 for node in nodes if node]
    return found
