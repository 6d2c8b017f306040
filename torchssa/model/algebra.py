"""Questions about the form of an expression."""

from collections.abc import Callable, Container

from torchssa.model.expression import ONE, ZERO, Expr, combine, fold, substitute


def factors(expr: Expr) -> tuple[list[Expr], list[Expr]]:
    """`expr` as a product over a product: the factors above the line, and those below."""
    sides: tuple[list[Expr], list[Expr]] = [], []
    stack = [(expr, 0)]
    while stack:
        factor, side = stack.pop()
        if factor.op in ("mul", "truediv"):
            stack.append((factor.args[1], side ^ (factor.op == "truediv")))
            stack.append((factor.args[0], side))
        elif factor is not ONE:
            sides[side].append(factor)
    return sides


def split_factors(expr: Expr, is_wanted: Callable[[Expr], bool]) -> tuple[Expr, Expr]:
    """`expr` as a product of two parts: the factors that are wanted, and the rest."""
    parts = []
    for wanted in (True, False):
        above, below = ([f for f in side if is_wanted(f) == wanted] for side in factors(expr))
        parts.append(combine("mul", above) / combine("mul", below))
    return parts[0], parts[1]


def mentions(expr: Expr, wanted: Container[Expr]) -> bool:
    return fold([expr], lambda node, below: node in wanted or any(below))[0]


def vanishes(expr: Expr, variable: Expr, value: Expr = ZERO) -> bool:
    """Whether `expr` is zero by its form alone once `variable` is `value`."""
    return substitute(expr, {variable: value}) is ZERO


def affine(expr: Expr, variable: Expr) -> tuple[Expr, Expr] | None:
    """The slope and intercept of `expr` in `variable`, or None if it is not a straight line."""

    def visit(node: Expr, lines: list[tuple[Expr, Expr] | None]) -> tuple[Expr, Expr] | None:
        if node is variable:
            return ONE, ZERO
        known = [line for line in lines if line]
        if len(known) < len(lines):
            return None
        if all(slope is ZERO for slope, _ in known):
            return ZERO, node
        (a, b), (c, d) = known[0], known[-1]
        if node.op == "neg":
            return -a, -b
        if node.op == "add":
            return a + c, b + d
        if node.op == "sub":
            return a - c, b - d
        if node.op == "mul" and ZERO in (a, c):
            return a * d + b * c, b * d
        if node.op == "truediv" and c is ZERO:
            return a / d, b / d
        return None

    return fold([expr], visit)[0]


def is_whole(expr: Expr, counts: Container[Expr]) -> bool:
    """Whether `expr` is an integer by its form, given that `counts` are."""

    def visit(node: Expr, below: list[bool]) -> bool:
        if node.op == "number":
            return bool(node.value.is_integer())
        if node.op == "where":
            return all(below[1:])
        if node.op in ("add", "sub", "mul", "neg", "abs", "min", "max"):
            return all(below)
        return node in counts

    return fold([expr], visit)[0]
