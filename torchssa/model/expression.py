"""The expression tree that model files and SBML parse into.

Nodes are interned: equal expressions are one object, compare with `is`, and a shared
subexpression is visited once. Conditions and numbers are distinct kinds of node; `apply`
converts between them, so no evaluator has to.
"""

from __future__ import annotations

import functools
import gc
import operator
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

INFIX = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "**",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=",
}  # fmt: skip
COMPARISONS = frozenset({"lt", "le", "gt", "ge", "eq", "ne"})
CONNECTIVES = frozenset({"and", "or", "not"})
_CONDITIONS, _CONSTANTS = COMPARISONS | CONNECTIVES | {"truth"}, ("number", "truth")
FUNCTIONS = (
    "abs", "floor", "ceil", "exp", "log", "sqrt", "sin", "cos", "tan", "asin", "acos", "atan",
    "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
)  # fmt: skip
_ARRAY_NAMES = {
    "min": "minimum", "max": "maximum", "and": "logical_and", "or": "logical_or",
    "not": "logical_not", "asin": "arcsin", "acos": "arccos", "atan": "arctan",
    "asinh": "arcsinh", "acosh": "arccosh", "atanh": "arctanh",
}  # fmt: skip


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """One node. Build it with `number`, `symbol`, `apply` or arithmetic, never directly.

    `value` is a number's value, a symbol's name or a curve's data. `size` counts the nodes
    that the expression would have if it were written out.
    """

    op: str
    args: tuple[Expr, ...]
    value: Any
    size: int

    @property
    def is_condition(self) -> bool:
        return self.op in _CONDITIONS

    def __add__(self, other: Operand) -> Expr:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Expr:
        return apply("sub", self, other)

    def __mul__(self, other: Operand) -> Expr:
        return apply("mul", self, other)

    def __truediv__(self, other: Operand) -> Expr:
        return apply("truediv", self, other)

    def __pow__(self, other: Operand) -> Expr:
        return apply("pow", self, other)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __and__(self, other: Expr) -> Expr:
        return apply("and", self, other)

    def __or__(self, other: Expr) -> Expr:
        return apply("or", self, other)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def __lt__(self, other: Operand) -> Expr:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply("gt", self, other)

    def __ge__(self, other: Operand) -> Expr:
        return apply("ge", self, other)

    def __reduce__(self) -> tuple[Any, ...]:
        return node, (self.op, self.args, self.value)


Operand = Expr | float

_nodes: weakref.WeakValueDictionary[tuple[Any, ...], Expr] = weakref.WeakValueDictionary()
_nodes_lock = threading.Lock()


def node(op: str, args: tuple[Expr, ...] = (), value: Any = None) -> Expr:
    """The one node with these fields, unsimplified."""
    key = (op, args, value)
    found = _nodes.get(key)
    if found is None:
        made = Expr(op, args, value, 1 + sum([arg.size for arg in args]))
        with _nodes_lock:
            found = _nodes.setdefault(key, made)
    return found


@contextmanager
def collection_paused() -> Iterator[None]:
    """While many nodes are made. They form no cycles, yet the search for those doubles the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def number(value: float) -> Expr:
    return node("number", value=float(value) + 0.0)


def symbol(name: str) -> Expr:
    return node("symbol", value=name)


ZERO, ONE, INFINITY = number(0), number(1), number(np.inf)
TRUE, FALSE = node("truth", value=True), node("truth", value=False)
TIME = symbol("#time")


def as_number(operand: Operand) -> Expr:
    if not isinstance(operand, Expr):
        return number(operand)
    return where(operand, ONE, ZERO) if operand.op in _CONDITIONS else operand


def as_condition(operand: Operand) -> Expr:
    if isinstance(operand, Expr) and operand.is_condition:
        return operand
    return apply("ne", operand, ZERO)


def compute(op: str, values: Sequence[Any], library: Any = np) -> Any:
    """One operation on NumPy or torch values."""
    if op in INFIX or op == "neg":
        return getattr(operator, op)(*values)
    if op in ("after", "before"):
        towards = library.full_like(values[0], np.inf if op == "after" else -np.inf)
        return library.nextafter(values[0], towards)
    return getattr(library, _ARRAY_NAMES.get(op, op))(*values)


def apply(op: str, *operands: Operand) -> Expr:
    """`op` applied to `operands`, with constants folded and identities removed."""
    if op == "where":
        args = (as_condition(operands[0]), *map(as_number, operands[1:]))
    else:
        args = tuple(map(as_condition if op in CONNECTIVES else as_number, operands))
    if args[0].op in _CONSTANTS and all(arg.op in _CONSTANTS for arg in args):
        with np.errstate(all="ignore"):
            value = compute(op, [np.asarray(arg.value) for arg in args])
        return (TRUE if value else FALSE) if value.dtype == bool else number(value)
    return _identity(op, args) or node(op, args)


def _identity(op: str, args: tuple[Expr, ...]) -> Expr | None:
    first, last = args[0], args[-1]
    if op == "where":
        return args[1] if first is TRUE or args[1] is last else last if first is FALSE else None
    if op in ("min", "max", "and", "or") and first is last:
        return first
    if op in ("not", "neg") and first.op == op:
        return first.args[0]
    if op == "ne" and last is ZERO and first.op == "where" and first.args[1:] == (ONE, ZERO):
        return first.args[0]
    if _ABSORBING.get(op) in args:
        return _ABSORBING[op]
    if op == "truediv" and first is ZERO:
        return ZERO
    if _NEUTRAL.get(op) is last:
        return first
    if _NEUTRAL.get(op) is first and op not in ("sub", "truediv", "pow"):
        return last
    return None


_ABSORBING = {"mul": ZERO, "and": FALSE, "or": TRUE}
_NEUTRAL = {
    "add": ZERO, "sub": ZERO, "mul": ONE, "truediv": ONE, "pow": ONE,
    "and": TRUE, "or": FALSE, "min": INFINITY,
}  # fmt: skip


def where(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    return apply("where", condition, then, otherwise)


def combine(op: str, operands: Iterable[Expr]) -> Expr:
    """The sum, product, conjunction, disjunction or minimum of any number of operands."""
    terms = list(operands)
    # A lone operand is still converted to a number or a condition.
    first = terms.pop(0) if len(terms) > 1 else _NEUTRAL[op]
    return functools.reduce(functools.partial(apply, op), terms, first)


def walk(roots: Iterable[Expr], stop: Callable[[Expr], bool] = lambda _: False) -> list[Expr]:
    """Every node under `roots` once, arguments first, not going below nodes where `stop` holds."""
    done: dict[Expr, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        expr, expanded = stack.pop()
        if expr in done:
            continue
        if expanded or not expr.args or stop(expr):
            done[expr] = None
        else:
            stack.append((expr, True))
            stack += [(arg, False) for arg in reversed(expr.args)]
    return list(done)


def fold(
    roots: Iterable[Expr], visit: Callable[[Expr, list[T]], T], known: Mapping[Expr, T] = {}
) -> list[T]:
    """Compute `visit(node, its arguments' results)` upwards; `known` gives results in advance."""
    roots = list(roots)
    results: dict[Expr, T] = {}
    for expr in walk(roots, known.__contains__):
        if expr in known:
            results[expr] = known[expr]
        else:
            results[expr] = visit(expr, [results[arg] for arg in expr.args])
    return [results[root] for root in roots]


def rebuild(expr: Expr, args: Sequence[Expr]) -> Expr:
    """The same operation on other arguments."""
    if tuple(args) == expr.args:
        return expr
    return apply(expr.op, *args) if expr.value is None else node(expr.op, tuple(args), expr.value)


def substitute(expr: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    return fold([expr], rebuild, replacements)[0]


def symbols(*roots: Expr) -> list[Expr]:
    """The symbols that `roots` mention, in order of appearance."""
    return [expr for expr in walk(roots) if expr.op == "symbol"]
