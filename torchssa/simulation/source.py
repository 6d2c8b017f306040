"""Printing expressions of rows as kernel source. Only numbers and fixed words reach the text."""

import math
from collections.abc import Iterable, Mapping

from torchssa.model.expression import FUNCTIONS, INFIX, Expr, walk
from torchssa.simulation.rows import is_small_power

IMPORTS = """\
import math

from torchssa.simulation.arithmetic import (
    INF, NAN, after, before, cos, floor, inline, maximum, minimum, quick_exp, quick_log, quick_pow,
    sin, where,
)
from torchssa.simulation.lookup import curve_value
from torchssa.simulation.table_step import table_phases
"""

_TEMPLATES = {
    **{op: f"{{0}} {text} {{1}}" for op, text in INFIX.items()},
    **{op: f"math.{op}({{0}})" for op in FUNCTIONS},
    **{op: f"{op}({{0}})" for op in ("abs", "floor", "sin", "cos")},
    "ceil": "-floor(-{0})",
    "pow": "math.pow({0}, {1})",
    "neg": "-{0}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "not": "not {0}",
    "min": "minimum({0}, {1})",
    "max": "maximum({0}, {1})",
    "where": "where({0}, {1}, {2})",
    "after": "after({0})",
    "before": "before({0})",
    "quick_log": "quick_log({0})",
    "quick_exp": "quick_exp({0})",
    "quick_pow": "quick_pow({0}, {1})",
    "curve_value": "curve_value(reals, ints, {0}, {1})",
}


class Function:
    """The body of one generated function. Every node is printed once, into a local variable."""

    def __init__(self, name: str, lanes: int, arguments: str = "work, i, reals, ints") -> None:
        self._lanes = lanes
        self._lines = ["@inline", f"def {name}({arguments}):"]
        self._names: dict[Expr, str] = {}
        self._indent = "    "

    def line(self, text: str) -> None:
        self._lines.append(self._indent + text)

    def loop(self, over: str) -> None:
        """What follows is the body of this loop."""
        self.line(f"for {over}:")
        self._indent += "    "

    def _let(self, expr: Expr, text: str) -> None:
        self._names[expr] = f"v{len(self._lines) - 2}"
        self.line(f"{self._names[expr]} = {text}")

    def value(self, root: Expr) -> str:
        """Print whatever `root` still needs, and return the text that stands for it."""
        for expr in walk([root], self._names.__contains__):
            if expr in self._names:
                continue
            if expr.op in ("number", "truth"):
                self._names[expr] = _literal(expr.value)
            elif expr.op == "row":
                self._let(expr, self._place(expr))
            elif expr.op == "operand":
                self._let(expr, f"work[ints[operands + {expr.value}] * {self._lanes} + i]")
            elif expr.op == "pow" and is_small_power(expr.args[1]):
                self._let(expr, _power(self._names[expr.args[0]], int(expr.args[1].value)))
            else:
                self._let(expr, _TEMPLATES[expr.op].format(*map(self._names.get, expr.args)))
        return self._names[root]

    def values(self, roots: Iterable[Expr]) -> str:
        return ", ".join([self.value(root) for root in roots])

    def store(self, assignments: Mapping[Expr, Expr]) -> None:
        """Write rows, all at once: every value is computed before the first is stored."""
        changed = {row: self.value(new) for row, new in assignments.items() if new is not row}
        for row, text in changed.items():
            self.line(f"{self._place(row)} = {text}")

    def _place(self, row: Expr) -> str:
        return f"work[{row.value * self._lanes} + i]"

    def __str__(self) -> str:
        return "\n".join(self._lines if len(self._lines) > 2 else [*self._lines, "    pass"]) + "\n"


def _literal(value: float | bool) -> str:
    if math.isfinite(value):
        return f"({value!r})" if value < 0 else repr(value)
    return "NAN" if math.isnan(value) else "INF" if value > 0 else "(-INF)"


def _power(base: str, exponent: int) -> str:
    product = " * ".join([base] * abs(exponent)) or "1.0"
    return f"1.0 / ({product})" if exponent < 0 else product
