"""Formulas as text: a parser into the expression tree, and the printer that it inverts.

The grammar is parsed here and not by Python's own parser, so that `lambda` and `in` can be
names, and so that nothing outside the whitelist has a meaning.
"""

import functools
import math
import re
from collections.abc import Callable, Collection
from typing import Any

from torchssa.model import checks
from torchssa.model.errors import ModelError, unknown
from torchssa.model.expression import (
    FUNCTIONS,
    INFIX,
    ONE,
    TIME,
    Expr,
    apply,
    fold,
    number,
    symbol,
)

MAX_CHARACTERS = 1_000_000
MAX_NESTING = 100
MAX_SIZE = 100_000

_TOKEN = re.compile(
    r"\s*((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
    rf"|{checks.NAME}|`{checks.NAME}`|\*\*|[<>=!]=|\S)"
)
_starts_operand = re.compile(r"[-+(\w]|\.\d|`.").match
_OPERATORS = {text: op for op, text in INFIX.items()} | {"^": "pow", "and": "and", "or": "or"}
_OR, _AND, _NOT, _COMPARE, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(9)
_BINDING = dict.fromkeys(INFIX, _COMPARE) | {
    "or": _OR, "and": _AND, "add": _SUM, "sub": _SUM,
    "mul": _PRODUCT, "truediv": _PRODUCT, "pow": _POWER,
}  # fmt: skip
_BUILT_IN = {"t": TIME, "pi": number(math.pi)}


def _of_one(op: str) -> Callable[[Expr], Expr]:
    return lambda x: apply(op, x)


def _over(op: str) -> Callable[..., Expr]:
    return lambda *args: functools.reduce(functools.partial(apply, op), args)


def _reciprocal_of(op: str) -> Callable[[Expr], Expr]:
    return lambda x: ONE / apply(op, x)


def _of_reciprocal(op: str) -> Callable[[Expr], Expr]:
    return lambda x: apply(op, ONE / x)


_RECIPROCALS = {
    "sec": "cos", "csc": "sin", "cot": "tan", "sech": "cosh", "csch": "sinh", "coth": "tanh",
}  # fmt: skip

#: name -> (number of arguments, or None for one or more; the builder)
CALLS: dict[str, tuple[int | None, Callable[..., Expr]]] = {
    **{op: (1, _of_one(op)) for op in FUNCTIONS},
    **{name: (1, _reciprocal_of(op)) for name, op in _RECIPROCALS.items()},
    **{f"a{name}": (1, _of_reciprocal(f"a{op}")) for name, op in _RECIPROCALS.items()},
    "min": (None, _over("min")),
    "max": (None, _over("max")),
    "where": (3, functools.partial(apply, "where")),
    "time": (0, lambda: TIME),
}


class Parser:
    """Precedence climbing over one formula. `names` are the names that it may use."""

    def __init__(self, text: str, names: Collection[str]) -> None:
        if len(text) > MAX_CHARACTERS:
            raise ModelError(f"a formula may have at most {MAX_CHARACTERS:,} characters.")
        self._text, self._names, self._depth = text.strip(), names, 0
        self._tokens = ["", *reversed(_TOKEN.findall(self._text))]

    def arguments(self, closing: str = "") -> list[Expr]:
        """Comma-separated expressions up to `closing`, by default the end of the text."""
        found = [] if self._tokens[-1] == closing else [self._expression(_OR)]
        while self._tokens[-1] == ",":
            self._tokens.pop()
            found.append(self._expression(_OR))
        if self._tokens[-1] != closing:
            raise self._unexpected()
        self._tokens.pop()
        return found

    def _expression(self, binding: int) -> Expr:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise ModelError(f"a formula may be nested at most {MAX_NESTING} levels deep.")
        left = check_size(self._operand())
        compared = None
        while (op := _OPERATORS.get(self._tokens[-1])) and _BINDING[op] >= binding:
            self._tokens.pop()
            right = self._expression(_SIGN if op == "pow" else _BINDING[op] + 1)
            if _BINDING[op] == _COMPARE:
                left = left & apply(op, compared, right) if compared else apply(op, left, right)
                compared = right
            else:
                left = apply(op, left, right)
            check_size(left)
        self._depth -= 1
        return left

    def _operand(self) -> Expr:
        if not _starts_operand(self._tokens[-1]):
            raise self._unexpected()
        token = self._tokens.pop()
        if token in ("-", "+"):
            operand = self._expression(_SIGN)
            return -operand if token == "-" else operand
        if token == "not":
            return ~self._expression(_NOT)
        if token == "(":
            inside = self.arguments(")")
            if len(inside) != 1:
                raise ModelError(f"parentheses must hold one expression in {self._text!r:.200}.")
            return inside[0]
        if token[0] in ".0123456789":
            return number(float(token))
        if self._tokens[-1] == "(":
            self._tokens.pop()
            return call(token, self.arguments(")"))
        name = token.strip("`")
        if name in self._names:
            return symbol(name)
        if name in _BUILT_IN:
            return _BUILT_IN[name]
        raise ModelError(unknown("name", name, self._names))

    def _unexpected(self) -> ModelError:
        found = repr(self._tokens[-1]) if self._tokens[-1] else "end"
        return ModelError(f"unexpected {found} in the formula {self._text!r:.200}.")


def call(function: str, args: list[Expr]) -> Expr:
    if function not in CALLS:
        raise ModelError(unknown("function", function, CALLS))
    count, build = CALLS[function]
    if len(args) != (max(len(args), 1) if count is None else count):
        raise ModelError(f"{function}() takes {count or 'other'} argument(s), not {len(args)}.")
    return build(*args)


def check_size(expr: Expr) -> Expr:
    if expr.size > MAX_SIZE:
        raise ModelError(f"written out in full, a formula may have at most {MAX_SIZE:,} terms.")
    return expr


def parse(formula: Any, names: Collection[str]) -> Expr:
    """A formula, or a plain number, as an expression."""
    if not isinstance(formula, str):
        return number(checks.finite(formula, "a value that is not a formula"))
    found = Parser(formula, names).arguments()
    if len(found) != 1:
        raise ModelError(f"expected one formula, not {formula!r:.200}.")
    return found[0]


def to_text(expr: Expr) -> str:
    """A formula that parses back to `expr`."""
    return fold([expr], _print)[0][0]


def _print(expr: Expr, args: list[tuple[str, int]]) -> tuple[str, int]:
    def argument(index: int, binding: int) -> str:
        text, own = args[index]
        return text if own >= binding else f"({text})"

    if expr is TIME:
        return "time()", _ATOM
    if expr.op == "symbol":
        return (f"`{expr.value}`" if expr.value in ("and", "or", "not") else expr.value), _ATOM
    if expr.op in ("number", "truth"):
        text = repr(float(expr.value)).removesuffix(".0")
        return text.replace("inf", "1e999").replace("nan", "(0 / 0)"), (
            _SIGN if expr.value < 0 else _ATOM
        )
    if expr.op == "neg":
        return f"-{argument(0, _SIGN)}", _SIGN
    if expr.op == "not":
        return f"not {argument(0, _NOT)}", _NOT
    if expr.op in _BINDING:
        binding = _BINDING[expr.op]
        left = argument(0, binding + (binding in (_COMPARE, _POWER)))
        return f"{left} {INFIX.get(expr.op, expr.op)} {argument(1, binding + 1)}", binding
    return f"{expr.op}({', '.join(text for text, _ in args)})", _ATOM
