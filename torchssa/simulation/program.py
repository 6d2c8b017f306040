"""A model's kernel: its source text, and the tables and starting rows that it runs on."""

import functools
from collections.abc import Mapping

import numpy as np

from torchssa.model.curves import Curve
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import (
    ONE,
    TIME,
    Expr,
    apply,
    fold,
    node,
    number,
    rebuild,
    symbols,
    where,
)
from torchssa.model.intervals import bounds
from torchssa.model.timing import CLOCK
from torchssa.simulation import layout
from torchssa.simulation.dynamics import Dynamics
from torchssa.simulation.generated import GeneratedSelector
from torchssa.simulation.population import Value
from torchssa.simulation.rows import Rows, row
from torchssa.simulation.source import IMPORTS, Function
from torchssa.simulation.table import TableSelector

SELECTORS: dict[str, type[GeneratedSelector] | type[TableSelector]] = {
    "generated": GeneratedSelector,
    "table": TableSelector,
}

_NOW, _END, _WIDTH = row(layout.NOW), row(layout.END), row(layout.WIDTH)


class Program:
    """Besides the selector's `weigh` and `fire`, a kernel has two straight-line functions.

    `settle` applies what is due at the present instant and opens the next window. `probe`
    evaluates the signals at a doubtful candidate's time.
    """

    def __init__(self, dynamics: Dynamics, selector: str) -> None:
        self.dynamics = dynamics
        self.rows = rows = Rows(dynamics)
        self.selector = SELECTORS[selector](dynamics, rows)
        self._curve_rows: dict[Curve, Expr] = {}
        self.curves = np.zeros(0)
        self._settle, self._probe = self._assignments()
        #: The rows that outlast a step.
        self.kept = rows.count
        self.selector.add_scratch()
        self.tables = self.selector.tables(layout.COLUMNS + len(rows.variables))
        self._starts = {rows.of[v]: dynamics.hidden.get(v, v) for v in rows.variables}
        self._starts |= rows.constants | {_WIDTH: number(1 if dynamics.thinned else np.inf)}
        self._sources: dict[int, str] = {}

    def _assignments(self) -> tuple[dict[Expr, Expr], dict[Expr, Expr]]:
        dynamics, rows = self.dynamics, self.rows
        targets = [rows.of[variable] for variable in dynamics.settle]
        settle = dict(zip(targets, rows.for_settle(dynamics.settle.values()), strict=True))

        def settled(exprs: list[Expr]) -> list[Expr]:
            return fold(rows.for_settle(exprs), rebuild, settle)

        (end,) = settled([dynamics.next_breakpoint])
        if dynamics.thinned:
            end = apply("min", end, apply("max", _NOW + _WIDTH, apply("after", _NOW)))
        window = {_END: end} | dict(zip(rows.held.values(), settled([*rows.held]), strict=True))
        last = where(_WIDTH > 0, apply("before", end), _NOW)
        enclosures = bounds(settled([*rows.signals]), {TIME: (_NOW, last)})
        probe = {row(layout.EXACT): ONE}
        values = fold(rows.for_settle(rows.signals), rebuild, {TIME: row(layout.LATER)})
        for signal, (low, high), value in zip(
            rows.signals.values(), enclosures, values, strict=True
        ):
            window |= {signal.low: low, signal.high: high}
            probe[signal.value] = value
        settle |= window | self.selector.on_settle
        return self._with_lookups(settle), self._with_lookups(probe)

    def _with_lookups(self, assignments: dict[Expr, Expr]) -> dict[Expr, Expr]:
        def visit(expr: Expr, args: list[Expr]) -> Expr:
            if expr.op != "curve":
                return rebuild(expr, args)
            if expr.value not in self._curve_rows:
                self._curve_rows[expr.value] = self.rows.constant(number(len(self.curves)))
                self.curves = np.append(self.curves, packed(expr.value))
            return node("curve_value", (self._curve_rows[expr.value], args[0]))

        return dict(zip(assignments, fold(assignments.values(), visit, {CLOCK: _NOW}), strict=True))

    def source(self, lanes: int) -> str:
        """A module that defines `weigh`, `fire`, `settle` and `probe` for this many lanes."""
        if lanes not in self._sources:
            settle, probe = Function("settle", lanes), Function("probe", lanes)
            settle.store(self._settle)
            probe.store(self._probe if self.dynamics.thinned else {})
            header = f"{IMPORTS}\nTHINNED = {self.dynamics.thinned}\n"
            parts = [header, self.selector.source(lanes), settle, probe]
            self._sources[lanes] = "\n\n".join(map(str, parts))
        return self._sources[lanes]

    def starts(self, values: Mapping[Expr, Value]) -> tuple[np.ndarray, dict[int, Expr]]:
        """The starting column that all cells share, and the rows in which they differ."""
        own = {name for name, value in values.items() if value.ndim}
        differing = {
            target.value: start
            for target, start in self._starts.items()
            if own and not own.isdisjoint(symbols(start))
        }
        shared = {t.value: start for t, start in self._starts.items() if t.value not in differing}
        column = np.zeros(self.kept)
        column[list(shared)] = evaluate(shared.values(), values)
        return column, differing


def packed(curve: Curve) -> np.ndarray:
    """A curve for `lookup.curve_value`, which finds a time's piece through evenly spaced buckets.

    In order: buckets per unit of time, the last bucket, where each bucket's first piece lies,
    the pieces, and an infinite knot.
    """
    buckets = 4 * len(curve.knots)
    density = buckets / max(curve.knots[-1], 1e-200)
    bucket_of = np.floor(np.minimum(curve.knots * density, buckets))
    first = np.maximum(np.searchsorted(bucket_of, np.arange(buckets + 2)) - 1, 0)
    pieces = np.column_stack([curve.knots, curve.coefficients]).ravel()
    return np.concatenate(
        [[density, buckets], buckets + 4 + first * layout.PIECE, pieces, [np.inf]]
    )


@functools.lru_cache(16)
def program_of(dynamics: Dynamics, selector: str) -> Program:
    return Program(dynamics, selector)
