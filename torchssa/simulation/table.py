"""The table-driven selector: a dependency graph, and reactions in groups with their sums.

Laws of the same form share one generated function, which finds its operands through the tables.
What is compiled thus depends on the forms in a network, and not on its size.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from torchssa.model.expression import (
    FALSE,
    TRUE,
    Expr,
    fold,
    node,
    number,
    rebuild,
    symbol,
    walk,
    where,
)
from torchssa.simulation import layout
from torchssa.simulation.dynamics import Dynamics
from torchssa.simulation.rows import Rows, Signal, row
from torchssa.simulation.source import Function
from torchssa.simulation.thinning import bounded, objection, watched


class TableSelector:
    cpu_lanes = 1
    in_registers = False

    def __init__(self, dynamics: Dynamics, rows: Rows) -> None:
        self._dynamics, self._rows = dynamics, rows
        laws = [rows.law(propensity) for propensity in dynamics.propensities]
        self._unsettled = rows.for_step(dynamics.unsettled)
        self._forms: dict[tuple[Expr, tuple[Signal, ...]], int] = {}
        signals = {signal.value: signal for signal in rows.signals.values()}
        self._laws = [self._as_form(law, signals) for law in laws]

        self._group_bits = max(2, (len(laws).bit_length() + 1) // 2)
        groups = (len(laws) >> self._group_bits) + 1
        self._bounds_row = rows.add(groups << self._group_bits).value
        self._sums_row = rows.add(groups).value
        self._gaps_offset = rows.count - self._bounds_row
        if dynamics.thinned:
            rows.add(self._gaps_offset)
        chosen = row(layout.CHOSEN)
        rows.constants[chosen] = number(layout.EVERYTHING)
        self.on_settle = {chosen: where(chosen < layout.SETTLED, chosen, layout.SETTLED)}

    def _as_form(self, law: Expr, signals: dict[Expr, Signal]) -> list[int]:
        """The index of the law's form, followed by the rows of its operands."""
        operands: list[int] = []

        def operand(of: Expr) -> Expr:
            operands.append(of.value)
            return node("operand", value=len(operands) - 1)

        replaced, own_signals = {}, []
        for part in walk([law]):
            if part in signals:
                own_signals.append(Signal(*map(operand, signals[part])))
                replaced[part] = own_signals[-1].value
            elif part.op == "row":
                replaced[part] = operand(part)
        form = fold([law], rebuild, replaced)[0], tuple(own_signals)
        return [self._forms.setdefault(form, len(self._forms)), *operands]

    def add_scratch(self) -> None:
        pass

    def tables(self, offset: int) -> np.ndarray:
        """The selector's part of `ints`, which will start at `offset`."""
        dynamics, rows = self._dynamics, self._rows
        readers_of = defaultdict(list)
        for index, (_, *operands) in enumerate(self._laws):
            for operand in operands:
                readers_of[operand].append(index)
        settled = [rows.of[variable] for variable in dynamics.settle]
        settled += [*rows.held.values(), *(signal.low for signal in rows.signals.values())]
        # Two lists come before the species' own: for EVERYTHING and for SETTLED.
        readers = [
            list(range(len(self._laws))),
            sorted({index for written in settled for index in readers_of[written.value]}),
            *(readers_of[rows.of[species].value] for species in dynamics.species),
        ]
        first = layout.VARIABLES + 1
        changes = [[0, 0], [1, 0], []] + [
            [
                entry
                for name, count in reaction.change.items()
                for entry in (rows.of[symbol(name)].value - first + 2, count)
            ]
            for reaction in dynamics.model.reactions
        ]
        groups = [sorted({index >> self._group_bits for index in some}) for some in readers]

        packed = [0] * layout.TABLE_HEADER
        packed[layout.REACTIONS] = len(self._laws)
        packed[layout.GROUP_BITS] = self._group_bits
        packed[layout.BOUNDS_ROW] = self._bounds_row
        packed[layout.SUMS_ROW] = self._sums_row
        packed[layout.GAPS_OFFSET] = self._gaps_offset
        for field, lists in (
            (layout.LAWS, self._laws),
            (layout.CHANGES, changes),
            (layout.READERS, readers),
            (layout.GROUPS, groups),
        ):
            packed[field] = offset + len(packed)
            packed += _ragged(lists, offset + len(packed))
        return np.array(packed, np.int64)

    def source(self, lanes: int) -> str:
        parts = []
        for index, (law, signals) in enumerate(self._forms):
            form = Function(f"form{index}", 1, "work, i, ints, operands")
            form.line(f"return {form.values(bounded(law, signals))}")
            parts.append(form)

        dispatch = Function("law", 1, "work, ints, entry")
        for index in range(len(parts)):
            dispatch.line(f"if ints[entry] == {index}:")
            dispatch.line(f"    return form{index}(work, 0, ints, entry + 1)")
        dispatch.line("return 0.0, 0.0, 0.0")

        watch = Function("watch", 1, "work, i")
        unsettled, undecided = watched(self._unsettled, self._rows.signals.values())
        watch.line(f"return {watch.values([objection(FALSE, unsettled, TRUE), undecided])}")
        step = "weigh, fire = table_phases(law, watch, THINNED)\n"
        return "\n\n".join(map(str, [*parts, dispatch, watch, step]))


def _ragged(lists: Sequence[list[int]], offset: int) -> list[int]:
    """Where each list starts and the last one ends, followed by their entries."""
    starts = itertools.accumulate(map(len, lists), initial=offset + len(lists) + 1)
    return [*starts, *itertools.chain.from_iterable(lists)]
