"""Recognising the jumps that an input made, from the model's own input times."""

import bisect
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from torchssa.model.expression import Expr, symbols
from torchssa.model.model import Model
from torchssa.simulation.dynamics import steps_of

#: How far a table's times may be from the model's, as fractions of t_end, tried in this order.
TOLERANCES = (0.0, 1e-9, 1e-7, 1e-5, 1e-4, 1e-3)

#: A time, and for each transport that steps then, its index and its rise.
Step = tuple[float, list[tuple[int, int]]]


class MissingStep(Exception):
    """A path lacks the jump that an input must have made. Its argument says which."""


def schedule(model: Model, values: Mapping[Expr, float], end: float) -> list[Step]:
    """Every step of the model's transports up to `end`."""
    steps = defaultdict(list)
    for index, transport in enumerate(model.transports):
        settings = tuple((s, float(values[s])) for s in symbols(transport.signal) if s in values)
        curve = steps_of(transport.signal, settings, end).value
        rises = np.diff(curve.coefficients[:, 0]).astype(int)
        for time, rise in zip(curve.knots[1:].tolist(), rises.tolist(), strict=True):
            steps[time].append((index, rise))
    return sorted(steps.items())


class Replay:
    """Takes an input's moves out of one cell's jumps, which leaves what reactions did."""

    def __init__(
        self, model: Model, species: Sequence[str], reactions: Collection[tuple[int, ...]]
    ) -> None:
        column = {name: index for index, name in enumerate(species)}
        self._names = [transport.name for transport in model.transports]
        self._moves = [
            (column.get(t.adds or ""), column.get(t.removes or "")) for t in model.transports
        ]
        self._reactions, self._width = reactions, len(species)

    def _settle(
        self, counts: list[int], owed: list[int], rises: Mapping[int, int]
    ) -> tuple[list[int], list[int]]:
        """The change that these rises and the waiting removals make, and what then still waits."""
        change, left = [0] * self._width, []
        for index, (adds, removes) in enumerate(self._moves):
            rise = rises.get(index, 0)
            if adds is not None and rise > 0:
                change[adds] += rise
            due = 0
            if removes is not None:
                due = owed[index] + max(-rise, 0)
                taken = min(due, counts[removes] + change[removes])
                change[removes] -= taken
                due -= taken
            left.append(due)
        return change, left

    def __call__(
        self,
        times: list[float],
        counts: np.ndarray,
        jumps: np.ndarray,
        steps: list[Step],
        slack: float,
    ) -> None:
        """Subtract the moves from `jumps`, [rows, species], whose first row is zero."""
        owed, row = [0] * len(self._moves), 1
        for time, rises in [*steps, (np.inf, [])]:
            while any(owed) and row < len(times) and times[row] < time - slack:
                row, owed = self._pay(times, counts, jumps, row, owed)
            if not rises:
                return
            first = max(row, bisect.bisect_left(times, time - slack))
            near = range(first, bisect.bisect_right(times, time + slack))
            for found in sorted(near, key=lambda at: abs(times[at] - time)):
                change, left = self._settle(counts[found - 1].tolist(), owed, dict(rises))
                if change == jumps[found].tolist():
                    jumps[found] = 0
                    row, owed = found + 1, left
                    break
            else:
                row = max(row, bisect.bisect_left(times, time))
                change, owed = self._settle(counts[row - 1].tolist(), owed, dict(rises))
                if any(change):
                    raise MissingStep(
                        f"input {self._names[rises[0][0]]!r} moves molecules at t = {time:.9g}, "
                        "but the path has no such jump then"
                    )

    def _pay(
        self, times: list[float], counts: np.ndarray, jumps: np.ndarray, row: int, owed: list[int]
    ) -> tuple[int, list[int]]:
        """A waiting removal follows its reaction in a row of its own, or shares that row."""
        change, left = self._settle(counts[row].tolist(), owed, {})
        if any(change):
            if row + 1 == len(times) or change != jumps[row + 1].tolist():
                raise MissingStep(
                    f"a removal by an input is waiting at t = {times[row]:.9g}, but the path "
                    "keeps the molecule"
                )
            jumps[row + 1] = 0
            return row + 2, left
        seen = jumps[row].tolist()
        for reaction in self._reactions if tuple(seen) not in self._reactions else ():
            change, left = self._settle((counts[row - 1] + reaction).tolist(), owed, {})
            if [a + b for a, b in zip(reaction, change, strict=True)] == seen:
                jumps[row] = reaction
                return row + 1, left
        return row + 1, owed
