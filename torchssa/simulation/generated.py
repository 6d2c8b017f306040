"""The generated selector: one branch-free step that recomputes every propensity."""

import itertools

import numpy as np

from torchssa.model.expression import (
    INFINITY,
    ZERO,
    Expr,
    as_condition,
    as_number,
    combine,
    node,
    symbol,
    where,
)
from torchssa.simulation import layout
from torchssa.simulation.dynamics import Dynamics, may_overdraw
from torchssa.simulation.rows import Rows, row
from torchssa.simulation.source import Function
from torchssa.simulation.thinning import bounded, objection, watched

_FIRES = node("fires")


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

    def source(self, lanes: int) -> str:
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
        at_risk = {k: lost for k in range(len(laws)) if (lost := may_overdraw(dynamics, k))}
        overdrawn = combine(
            "or", (rows.of[s] < 0 for s in dict.fromkeys(sum(at_risk.values(), [])))
        )
        # A NaN is caught in the total, so a plain select serves as the minimum.
        lowest = laws[0].high if laws else ZERO
        for law in laws[1:]:
            lowest = where(law.high < lowest, law.high, lowest)

        step = Function("step", lanes)
        state = step.values([edges[-1], objection(overdrawn, unsettled, lowest >= 0)])
        thinning = f"{dynamics.thinned}, {step.values([gap, doubtful])}"
        step.let(as_condition(_FIRES), f"advance(work, i, {lanes}, {state}, {thinning})")
        step.store(self._fire(where(as_condition(_FIRES), pick, INFINITY), edges, list(at_risk)))
        return str(step)

    def _fire(self, pick: Expr, edges: list[Expr], at_risk: list[int]) -> dict[Expr, Expr]:
        """The new counts after the reaction whose stretch between `edges` holds `pick`."""
        reached = [ZERO, *(as_number(pick < edge) for edge in edges[1:])]
        fired = [after - before for before, after in itertools.pairwise(reached)]
        changes: dict[Expr, Expr] = {}
        for reaction, chosen in zip(self._dynamics.model.reactions, fired, strict=True):
            for name, count in reaction.change.items():
                target = self._rows.of[symbol(name)]
                so_far, term = changes.get(target, target), chosen * abs(count)
                changes[target] = so_far + term if count > 0 else so_far - term
        if at_risk:
            changes[row(layout.CHOSEN)] = where(
                as_condition(_FIRES),
                combine("add", (fired[k] * k for k in at_risk)),
                row(layout.CHOSEN),
            )
        return changes
