"""Laws as a few shared forms with a list of operands each, so that little has to be compiled."""

from collections.abc import Container
from typing import NamedTuple

from torchssa.model.algebra import factors
from torchssa.model.expression import ONE, ZERO, Expr, fold, node, rebuild, walk
from torchssa.simulation.rows import Rows, Signal
from torchssa.simulation.source import Function
from torchssa.simulation.thinning import bounded


class Law(NamedTuple):
    form: int
    operands: list[int]  # rows
    #: Whether it is a product of counts, each less 0, 1 or 2, and of what does not depend on one.
    mass_action: bool


def _operand(index: int) -> Expr:
    return node("operand", value=index)


#: Mass action up to second order is all one form, so choosing the form costs no wrong guess.
_COMMON = _operand(0) * (_operand(1) * (_operand(2) - _operand(3)))


class Forms:
    def __init__(self, rows: Rows, counts: Container[Expr]) -> None:
        self._rows, self._counts = rows, counts
        self._forms: dict[tuple[Expr, tuple[Signal, ...]], int] = {(_COMMON, ()): 0}
        self._zero, self._one = rows.constant(ZERO).value, rows.constant(ONE).value
        #: A law that never fires.
        self.nothing = Law(0, [self._zero] * 4, False)

    def law(self, propensity: Expr) -> Law:
        coefficient, rest = self._rows.law_parts(propensity)
        signals = self._rows.signal_at
        above, below = factors(rest)
        shifts = [self._shift(factor) for factor in above]
        mass_action = not below and None not in shifts
        if mass_action and coefficient.op == "row" and coefficient not in signals:
            ones = [(0, self._one)] * (2 - len(shifts))
            (less, first), (shift, second), *more = sorted([*ones, *filter(None, shifts)])
            if not more and not less and shift < 2 and all(f.op != "pow" for f in above):
                taken = self._one if shift else self._zero
                return Law(0, [coefficient.value, first, second, taken], True)

        operands: list[int] = []

        def operand(of: Expr) -> Expr:
            operands.append(of.value)
            return _operand(len(operands) - 1)

        replaced, own_signals, law = {}, [], coefficient * rest
        for part in walk([law]):
            if part in signals:
                own_signals.append(Signal(*map(operand, signals[part])))
                replaced[part] = own_signals[-1].value
            elif part.op == "row":
                replaced[part] = operand(part)
        form = fold([law], rebuild, replaced)[0], tuple(own_signals)
        return Law(self._forms.setdefault(form, len(self._forms)), operands, mass_action)

    def _shift(self, factor: Expr) -> tuple[int, int] | None:
        """What is taken from a count, and that count's row. A count's power counts as the count."""
        if factor in self._counts:
            return 0, factor.value
        if factor.op in ("sub", "pow") and factor.args[0] in self._counts:
            count, by = factor.args
            if by.op == "number" and by.value in ((1, 2) if factor.op == "sub" else (2, 3, 4)):
                return int(by.value) * (factor.op == "sub"), count.value
        return None

    def source(self, lanes: int) -> str:
        """A function for each form, and `law`, which calls the one that an entry names."""
        parts = []
        for index, (law, signals) in enumerate(self._forms):
            form = Function(f"form{index}", lanes, "work, i, ints, operands")
            form.line(f"return {form.values(bounded(law, signals))}")
            parts.append(form)
        dispatch = Function("law", lanes, "work, i, ints, entry")
        for index in range(len(parts) - 1):
            dispatch.line(f"if ints[entry] == {index}:")
            dispatch.line(f"    return form{index}(work, i, ints, entry + 1)")
        dispatch.line(f"return form{len(parts) - 1}(work, i, ints, entry + 1)")
        return "\n\n".join(map(str, [*parts, dispatch]))
