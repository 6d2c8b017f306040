"""The generated selector: one branch-free step that recomputes every propensity."""

import itertools

import numpy as np

from torchssa.model.expression import INFINITY, ONE, ZERO, Expr, as_number, combine, symbol, where
from torchssa.simulation import layout
from torchssa.simulation.dynamics import Dynamics, may_overdraw
from torchssa.simulation.rows import Rows, row
from torchssa.simulation.source import Function
from torchssa.simulation.thinning import bounded, objection, watched


class GeneratedSelector:
    cpu_lanes = layout.LANES
    in_registers = True

    def __init__(self, dynamics: Dynamics, rows: Rows) -> None:
        self._dynamics, self._rows = dynamics, rows
        self._laws = [rows.law(propensity) for propensity in dynamics.propensities]
        self._unsettled = rows.for_step(dynamics.unsettled)
        self.on_settle: dict[Expr, Expr] = {}

    def tables(self, offset: int) -> np.ndarray:
        return np.zeros(0, np.int64)

    def add_scratch(self) -> None:
        self._edges = [self._rows.add() for _ in self._laws[1:]]

    def source(self, lanes: int) -> str:
        at_risk = {
            k: lost for k in range(len(self._laws)) if (lost := may_overdraw(self._dynamics, k))
        }
        weigh, fire = Function("weigh", lanes, "work, lanes, reals, ints"), Function("fire", lanes)
        weigh.loop("i in range(lanes)")
        weigh.store(self._weigh({name for lost in at_risk.values() for name in lost}, lanes))
        fire.store(self._fire(list(at_risk)))
        return f"{weigh}\n\n{fire}"

    def _weigh(self, at_risk: set[Expr], lanes: int) -> dict[Expr, Expr]:
        """Where each reaction's stretch of the total ends, and what `advance` needs."""
        dynamics, rows = self._dynamics, self._rows
        laws = [bounded(law, rows.signals.values()) for law in self._laws]
        edges = list(itertools.accumulate((law.high for law in laws), initial=ZERO))
        pick = row(layout.PICK) * edges[-1]
        unsettled, undecided = watched(self._unsettled, rows.signals.values())
        gap = combine("add", [undecided, *(law.gap for law in laws)])
        doubtful = combine("or", (
            (pick >= edges[k] + law.sure) & (pick < edges[k + 1])
            for k, law in enumerate(laws) if law.sure is not law.high
        ))  # fmt: skip
        overdrawn = combine("or", (rows.of[s] < 0 for s in dynamics.species if s in at_risk))
        # A NaN is caught in the total, so a plain select serves as the minimum.
        lowest = laws[0].high if laws else ZERO
        for law in laws[1:]:
            lowest = where(law.high < lowest, law.high, lowest)
        # Vector lanes have a minimum in one instruction. A card has chained comparisons instead.
        sound = lowest >= 0 if lanes > 1 else combine("and", (law.high >= 0 for law in laws))
        return dict(zip(self._edges, edges[1:], strict=False)) | {
            row(layout.TOTAL): edges[-1],
            row(layout.STATUS): objection(overdrawn, unsettled, sound),
            **(
                {row(layout.GAP): gap, row(layout.DOUBT): as_number(doubtful)}
                if dynamics.thinned
                else {}
            ),
        }

    def _fire(self, at_risk: list[int]) -> dict[Expr, Expr]:
        """The counts after the reaction whose stretch holds the pick."""
        pick = row(layout.PICK)
        reached = [ZERO, *(as_number(pick < edge) for edge in [*self._edges, INFINITY])]
        fired = [after - before for before, after in itertools.pairwise(reached)]
        # Reactions with the same change, or opposite ones, are netted before it is applied.
        net: dict[tuple[tuple[str, int], ...], Expr] = {}
        for reaction, chosen in zip(self._dynamics.model.reactions, fired, strict=False):
            change = tuple(sorted(reaction.change.items()))
            opposite = tuple((name, -count) for name, count in change)
            if opposite in net:
                net[opposite] -= chosen
            else:
                net[change] = net.get(change, ZERO) + chosen
        counts: dict[Expr, Expr] = {}
        for change, times in net.items():
            for name, count in change:
                target = self._rows.of[symbol(name)]
                so_far, term = counts.get(target, target), times * abs(count)
                counts[target] = so_far + term if count > 0 else so_far - term
        if at_risk:
            last = combine("add", (fired[k] * k for k in at_risk))
            counts[row(layout.CHOSEN)] = last + row(layout.CHOSEN) * (ONE - reached[-1])
        return counts
