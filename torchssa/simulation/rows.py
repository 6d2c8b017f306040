"""Giving every quantity of a model its row, and working out each as seldom as it can be.

An expression is cut at its largest parts that do not depend on a species. Such a part is a
*constant* if it is fixed for a cell's whole life, *held* if it changes only when the cell
settles, and a *signal* if it moves smoothly with time.
"""

from collections.abc import Iterable
from typing import NamedTuple

from torchssa.model.algebra import split_factors
from torchssa.model.expression import (
    TIME,
    Expr,
    apply,
    as_condition,
    as_number,
    fold,
    node,
    rebuild,
    walk,
)
from torchssa.model.timing import CLOCK
from torchssa.simulation import layout
from torchssa.simulation.dynamics import FAULT, Dynamics

_HELD, _SMOOTH, _COUNTED = 1, 2, 4
_SMALL_POWERS = range(-8, 9)


def row(index: int) -> Expr:
    return node("row", value=index)


class Signal(NamedTuple):
    """The rows of a signal: its bounds on the window, and its value at a doubtful candidate."""

    low: Expr
    high: Expr
    value: Expr


class Rows:
    def __init__(self, dynamics: Dynamics) -> None:
        self.count = layout.VARIABLES
        self.variables = [FAULT, *(v for v in dynamics.variables if v is not FAULT)]
        self.of = {variable: self.add() for variable in self.variables}
        self.constants: dict[Expr, Expr] = {}  # row -> expression of parameters
        self.held: dict[Expr, Expr] = {}  # expression -> row
        self.signals: dict[Expr, Signal] = {}
        self.signal_at: dict[Expr, Signal] = {}  # by the row of its value
        self._constant_rows: dict[Expr, Expr] = {}
        self._kinds = dict.fromkeys(self.variables, _HELD) | {CLOCK: _HELD, TIME: _SMOOTH}
        self._kinds |= dict.fromkeys(dynamics.species, _COUNTED)

    def add(self, count: int = 1) -> Expr:
        self.count += count
        return row(self.count - count)

    def constant(self, expr: Expr) -> Expr:
        """A new row that starts at `expr`."""
        new = self.add()
        self.constants[new] = expr
        return new

    def _kind(self, expr: Expr) -> int:
        for part in walk([expr], self._kinds.__contains__):
            if part not in self._kinds:
                self._kinds[part] = 0
                for arg in part.args:
                    self._kinds[part] |= self._kinds[arg]
        return self._kinds[expr]

    def for_step(self, expr: Expr) -> Expr:
        """`expr` in terms of rows. A signal appears as the row of its value."""
        return self._lower([expr], _COUNTED)[0]

    def for_settle(self, exprs: Iterable[Expr]) -> list[Expr]:
        """`exprs` in terms of the rows of variables and constants, `CLOCK` and `TIME`."""
        return self._lower(list(exprs), _COUNTED | _HELD | _SMOOTH)

    def _lower(self, roots: list[Expr], inline: int) -> list[Expr]:
        lowered: dict[Expr, Expr] = {}
        for expr in walk(roots, lambda part: not self._kind(part) & inline):
            if expr in self.of:
                lowered[expr] = self.of[expr]
            elif not self._kind(expr) & inline:
                lowered[expr] = self._hoist(expr)
            else:
                lowered[expr] = rebuild(expr, [lowered[arg] for arg in expr.args])
        return [lowered[root] for root in roots]

    def _hoist(self, expr: Expr) -> Expr:
        kind, value = self._kind(expr), as_number(expr)
        if expr.op == "truth" or (expr.op == "number" and _is_structural(expr.value)):
            return expr
        if kind & _SMOOTH:
            if value not in self.signals:
                self.signals[value] = Signal(self.add(), self.add(), self.add())
            found = self.signals[value].value
            self.signal_at[found] = self.signals[value]
        elif kind:
            found = self.held[value] = self.held.get(value) or self.add()
        else:
            found = self._constant_rows.get(value) or self.constant(value)
            self._constant_rows[value] = found
        return as_condition(found) if expr.is_condition else found

    def law(self, propensity: Expr) -> Expr:
        """A propensity in terms of rows, with all its species-free factors gathered into one."""
        return apply("mul", *self.law_parts(propensity))

    def law_parts(self, propensity: Expr) -> tuple[Expr, Expr]:
        """That one factor, and the rest."""
        coefficient, rest = split_factors(
            self._quicken(propensity), lambda factor: not self._kind(factor) & _COUNTED
        )
        # A row of its own even for a plain number, so that another rate is the same kernel.
        first = (
            self.for_step(coefficient) if self._kind(coefficient) else self.constant(coefficient)
        )
        return first, self.for_step(rest)

    def _quicken(self, expr: Expr) -> Expr:
        """Use the vectorised power and exponential where their last bits cannot matter.

        That is anywhere but under a difference, a rounding or a comparison.
        """
        harmless = ("add", "mul", "truediv", "pow", "exp")

        def visit(part: Expr, args: list[Expr]) -> Expr:
            if part.op == "exp" or (part.op == "pow" and not is_small_power(args[1])):
                return node(f"quick_{part.op}", tuple(args))
            return rebuild(part, args)

        def kept(part: Expr) -> bool:
            return part.op not in harmless or not self._kind(part) & _COUNTED

        return fold([expr], visit, {part: part for part in walk([expr], kept) if kept(part)})[0]


def is_small_power(exponent: Expr) -> bool:
    return exponent.op == "number" and exponent.value in _SMALL_POWERS


def _is_structural(value: float) -> bool:
    """Whether a number is likely to be part of a formula's form, and not one of its settings."""
    return value in _SMALL_POWERS or value == 0.5 or not abs(value) < 2.0**50
