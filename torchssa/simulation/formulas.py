"""Lists of expressions as compiled functions, for kernels other than the event loop to call."""

from collections.abc import Mapping, Sequence

import numpy as np

from torchssa.model.curves import Curve
from torchssa.model.expression import Expr, apply, fold, node, number, rebuild, where
from torchssa.simulation import layout, native
from torchssa.simulation.program import packed
from torchssa.simulation.rows import row
from torchssa.simulation.source import IMPORTS, Function


class Formulas:
    """A `hook(action, work, first, reals, ints)` that sets rows of `work` to expressions of rows.

    `rows` places the symbols, and `actions[action]` is row -> its new value. A row is `lanes`
    numbers side by side, and the rows start at `work[first]`. If `quick`, logarithms and
    exponentials are vectorised.
    """

    def __init__(
        self,
        rows: Mapping[Expr, int],
        actions: Sequence[Mapping[int, Expr]],
        lanes: int = 1,
        quick: bool = False,
    ) -> None:
        self.reals, self.ints = np.zeros(1), np.zeros(layout.CURVES + 1, np.int64)
        self._quick = quick
        self._curves: dict[Curve, Expr] = {}
        known = {name: row(place) for name, place in rows.items()}
        parts, calls = [IMPORTS], []
        for action, assignments in enumerate(actions):
            function = Function(f"action{action}", lanes)
            values = fold(assignments.values(), self._placed, known)
            function.store(dict(zip(map(row, assignments), values, strict=True)))
            parts.append(str(function))
            calls += [
                f"    if action == {action}:",
                f"        for i in range({lanes}):",
                f"            action{action}(work, first + i, reals, ints)",
            ]
        parts.append(
            "\n".join(["def entry(action, work, first, reals, ints):", *calls, "    return 0"])
        )
        self.address = native.formulas("\n\n".join(parts))

    def _placed(self, expr: Expr, args: list[Expr]) -> Expr:
        if self._quick and expr.op == "exp":
            return node("quick_exp", tuple(args))
        if self._quick and expr.op == "log":
            outside = where(apply("eq", args[0], 0), -np.inf, args[0] * np.inf + np.inf)
            inside = (args[0] > 0) & (args[0] < np.inf)
            return where(inside, node("quick_log", tuple(args)), outside)
        if expr.op != "curve":
            return rebuild(expr, args)
        if expr.value not in self._curves:
            self._curves[expr.value] = number(len(self.reals))
            self.reals = np.append(self.reals, packed(expr.value))
        return node("curve_value", (self._curves[expr.value], args[0]))
