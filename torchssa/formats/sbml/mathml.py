"""libSBML's syntax trees as expressions."""

import functools
import itertools
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import libsbml

from torchssa.model.errors import ModelError
from torchssa.model.expression import (
    FALSE,
    TIME,
    TRUE,
    Expr,
    apply,
    as_condition,
    combine,
    number,
    substitute,
    symbol,
    where,
)
from torchssa.model.syntax import CALLS, call, check_size

Lookup = Callable[[str], Expr]


def _chain(op: str) -> Callable[..., Expr]:
    return lambda *args: combine("and", (apply(op, *pair) for pair in itertools.pairwise(args)))


def _gather(op: str) -> Callable[..., Expr]:
    return lambda *args: combine(op, args)


def _piecewise(*args: Expr) -> Expr:
    result = args[-1] if len(args) % 2 else number(math.nan)
    for value, condition in reversed(list(zip(args[::2], args[1::2], strict=False))):
        result = where(condition, value, result)
    return result


def _xor(*args: Expr) -> Expr:
    return functools.reduce(lambda a, b: apply("ne", a, b), map(as_condition, args), FALSE)


def _quotient(top: Expr, bottom: Expr) -> Expr:
    ratio = top / bottom
    return where(ratio < 0, apply("ceil", ratio), apply("floor", ratio))


def _root(degree: Expr, x: Expr) -> Expr:
    return apply("sqrt", x) if degree is number(2) else x ** (number(1) / degree)


_CONSTANTS = {
    libsbml.AST_NAME_TIME: TIME,
    libsbml.AST_NAME_AVOGADRO: number(6.02214179e23),  # the value that SBML level 3 fixes
    libsbml.AST_CONSTANT_E: number(math.e),
    libsbml.AST_CONSTANT_PI: number(math.pi),
    libsbml.AST_CONSTANT_TRUE: TRUE,
    libsbml.AST_CONSTANT_FALSE: FALSE,
}
_OPERATIONS: dict[int, Callable[..., Expr]] = {
    libsbml.AST_PLUS: _gather("add"),
    libsbml.AST_TIMES: _gather("mul"),
    libsbml.AST_MINUS: lambda a, b=None: -a if b is None else a - b,
    libsbml.AST_DIVIDE: lambda a, b: a / b,
    libsbml.AST_POWER: lambda a, b: a**b,
    libsbml.AST_FUNCTION_POWER: lambda a, b: a**b,
    libsbml.AST_FUNCTION_ROOT: _root,
    libsbml.AST_FUNCTION_LN: lambda x: apply("log", x),
    libsbml.AST_FUNCTION_LOG: lambda base, x: apply("log", x) / apply("log", base),
    libsbml.AST_FUNCTION_CEILING: lambda x: apply("ceil", x),
    libsbml.AST_FUNCTION_PIECEWISE: _piecewise,
    libsbml.AST_FUNCTION_QUOTIENT: _quotient,
    libsbml.AST_FUNCTION_REM: lambda a, b: a - b * _quotient(a, b),
    libsbml.AST_LOGICAL_AND: _gather("and"),
    libsbml.AST_LOGICAL_OR: _gather("or"),
    libsbml.AST_LOGICAL_XOR: _xor,
    libsbml.AST_LOGICAL_NOT: lambda a: ~a,
    libsbml.AST_LOGICAL_IMPLIES: lambda a, b: ~a | b,
    libsbml.AST_RELATIONAL_EQ: _chain("eq"),
    libsbml.AST_RELATIONAL_NEQ: _chain("ne"),
    libsbml.AST_RELATIONAL_LT: _chain("lt"),
    libsbml.AST_RELATIONAL_LEQ: _chain("le"),
    libsbml.AST_RELATIONAL_GT: _chain("gt"),
    libsbml.AST_RELATIONAL_GEQ: _chain("ge"),
}
#: Functions that MathML and model files both have, by libSBML's code for them.
_SHARED = {
    getattr(libsbml, "AST_FUNCTION_" + re.sub("^A(?!BS)", "ARC", name.upper())): name
    for name in CALLS.keys() - {"ceil", "log", "sqrt", "time", "where"}
}
_REFUSED = {libsbml.AST_FUNCTION_DELAY: "delay", libsbml.AST_FUNCTION_RATE_OF: "rateOf"}


class MathReader:
    """Converts the math of one model, writing its function definitions out in place."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._bodies: dict[str, tuple[list[Expr], Expr] | None] = {}

    def convert(self, root: Any, lookup: Lookup) -> Expr:
        if root is None:
            raise ModelError("its math is missing.")
        # Without recursion: libSBML nests a sum of a thousand terms a thousand deep.
        results: list[Expr] = []
        stack = [(root, -1)]
        while stack:
            tree, count = stack.pop()
            if count < 0 and (count := tree.getNumChildren()):
                stack.append((tree, count))
                stack += [(tree.getChild(index), -1) for index in reversed(range(count))]
            else:
                first = len(results) - count
                results[first:] = [check_size(self._node(tree, results[first:], lookup))]
        return results[0]

    def _node(self, tree: Any, args: list[Expr], lookup: Lookup) -> Expr:
        kind = tree.getType()
        if kind == libsbml.AST_NAME:
            return lookup(tree.getName())
        if kind in _OPERATIONS:
            try:
                return _OPERATIONS[kind](*args)
            except TypeError:
                name = tree.getName() or tree.getOperatorName()
                raise ModelError(f"{name!r} cannot take {len(args)} argument(s).") from None
        if kind in _CONSTANTS:
            return _CONSTANTS[kind]
        if kind == libsbml.AST_REAL_E:
            # libSBML multiplies by a power of ten, which can be off in the last bit.
            return number(float(Decimal(repr(tree.getMantissa())).scaleb(tree.getExponent())))
        if tree.isNumber():
            return number(tree.getValue())
        if kind in _SHARED:
            return call(_SHARED[kind], args)
        if kind == libsbml.AST_FUNCTION:
            return self._call(tree.getName(), args)
        raise ModelError(f"the function {_REFUSED.get(kind, tree.getName())!r} is not supported.")

    def _call(self, name: str, args: list[Expr]) -> Expr:
        if name not in self._bodies:
            self._bodies[name] = None
            self._bodies[name] = self._define(name)
        function = self._bodies[name]
        if function is None:
            raise ModelError(f"the function {name!r} calls itself.")
        if len(args) != len(function[0]):
            raise ModelError(f"the function {name!r} takes {len(function[0])} argument(s).")
        return substitute(function[1], dict(zip(function[0], args, strict=True)))

    def _define(self, name: str) -> tuple[list[Expr], Expr]:
        definition = self._model.getFunctionDefinition(name)
        if definition is None:
            raise ModelError(f"the function {name!r} is not defined.")
        if "sbml.org/annotations/distribution" in definition.getAnnotationString():
            raise ModelError(f"the random draw {name!r} is not supported. Use 'variability'.")
        names = [definition.getArgument(j).getName() for j in range(definition.getNumArguments())]

        def argument(used: str) -> Expr:
            if used not in names:
                raise ModelError(f"the function {name!r} uses {used!r}, which is not its argument.")
            return symbol(f"#{used}")

        return [argument(own) for own in names], self.convert(definition.getBody(), argument)
