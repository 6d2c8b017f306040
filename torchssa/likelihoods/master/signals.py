"""The parts of propensities that change with time, with the switches at which they turn or jump."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from torchssa.likelihoods.master import layout as at
from torchssa.model.algebra import mentions
from torchssa.model.derivatives import derivatives
from torchssa.model.evaluation import Evaluator
from torchssa.model.expression import (
    COMPARISONS,
    ONE,
    TIME,
    ZERO,
    Expr,
    as_number,
    symbol,
    symbols,
    walk,
)
from torchssa.model.intervals import bounds
from torchssa.simulation.formulas import Formulas

_UNTIL = symbol("#until")


class Signals:
    def __init__(self, signals: Sequence[Expr]) -> None:
        self.formulas, self.names = [ONE, *signals], [s for s in symbols(*signals) if s is not TIME]
        found = dict(pair for expr in walk(signals) if (pair := _switch(expr)))
        #: For each switch, what is zero where it makes a jump; a constant if it only bends.
        self._edges = list(found.values())
        watched = [*signals, *found]
        self.switches, self.first_name = len(found), at.BOUNDS + 2 * len(watched)
        curves = [expr.value for expr in walk(signals) if expr.op == "curve"]
        turns = [c.breaks if c.coefficients[:, 2:].any() else c.knots for c in curves]
        #: Times at which tabulated inputs turn or jump.
        self.stops = np.unique(np.concatenate([[], *turns]))
        self.compiled = None
        if signals:
            rows = {name: row for row, name in enumerate(self.names, self.first_name)}
            lows, highs = zip(*bounds(watched, {TIME: (TIME, _UNTIL)}), strict=True)
            actions = [dict(enumerate(values, at.BOUNDS)) for values in (watched, lows + highs)]
            self.compiled = Formulas(rows | {TIME: at.FROM, _UNTIL: at.TO}, actions)
        self._slopes = functools.cache(self._slopes_of)

    def gradient(
        self, wanted: Sequence[int], values: np.ndarray, log: np.ndarray, for_drives: np.ndarray
    ) -> np.ndarray:
        """[lanes, wanted names], from the gradient [steps, stages, signals, lanes] for each step's
        size times the signals. Where a step ends at a jump, its end moves with the jump."""
        now, size, last, switch, *_ = np.moveaxis(log, -1, 0)
        nodes, known = at.NODES[:, None], dict(zip(self.names, values.T, strict=True))
        times = np.minimum(now[:, None] + nodes * size[:, None], last[:, None])
        on_signals, on_edges = self._slopes(tuple(wanted))
        pulls = []
        for found in _rows(on_signals, known | {TIME: times}, len(self.formulas)):
            each = sum(for_drives[:, :, j] * slope for j, slope in enumerate(found))
            pulls.append(np.where(size[:, None] > 0, each, 0))
        by_size, by_time, *by_name = pulls
        total = np.array([(size * pull.sum(1)).sum(0) for pull in by_name]).T
        for_end = (by_size + size[:, None] * nodes * by_time).sum(1)
        for_start = (size[:, None] * (1 - nodes) * by_time - by_size).sum(1)
        for step, lane in zip(*np.nonzero(switch >= 0), strict=True):
            following = step + 1 + np.flatnonzero(size[step + 1 :, lane])[:1]
            if self._edges[which := int(switch[step, lane])] is not ONE and len(following):
                own = {name: v[lane] for name, v in known.items()} | {TIME: last[step, lane]}
                speed, *slopes = (row[which] for row in _rows(on_edges, own, self.switches)[1:])
                pull = for_end[step, lane] + for_start[following[0], lane]
                total[lane] -= pull * np.array(slopes) / (speed or np.inf)
        return total

    def _slopes_of(self, wanted: tuple[int, ...]) -> list[Evaluator]:
        """Of the signals, and of the edges: their values, then slopes in time and in names."""
        variables = [TIME, *(self.names[index] for index in wanted)]
        return [
            Evaluator([*roots, *(slope for v in variables for slope in derivatives(roots, v))])
            for roots in (self.formulas, self._edges)
        ]


@functools.lru_cache(16)
def signals_of(signals: tuple[Expr, ...]) -> Signals:
    return Signals(signals)


def _rows(
    evaluator: Evaluator, values: Mapping[Expr, object], width: int
) -> list[list[np.ndarray]]:
    found = evaluator(values)
    return [found[first : first + width] for first in range(0, len(found), width)]


def _switch(expr: Expr) -> tuple[Expr, Expr] | None:
    """A number that changes where `expr` stops being smooth in time, and its edge."""
    if expr.op not in (*COMPARISONS, "min", "max", "abs", "floor", "ceil"):
        return None
    if not mentions(expr, {TIME}):
        return None
    if expr.op in COMPARISONS:
        return as_number(expr), expr.args[0] - expr.args[1]
    if expr.op in ("floor", "ceil"):
        return expr, expr.args[0]
    first, second = (*expr.args, ZERO)[:2]
    # Times 2, so that it is never taken for a comparison of the same two things.
    return as_number(first < second) * 2, ONE
