"""Derivatives of expressions. A step counts as flat; a kink takes the slope of its present side."""

from collections.abc import Callable, Iterable

from torchssa.model.curves import Curve
from torchssa.model.expression import ONE, ZERO, Expr, apply, fold, where

#: The derivative of each function, from its argument `x` and its value `y`.
_SLOPES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "neg": lambda x, y: -ONE,
    "abs": lambda x, y: where(x < 0, -1, 1),
    "exp": lambda x, y: y,
    "log": lambda x, y: ONE / x,
    "sqrt": lambda x, y: ONE / (y * 2),
    "sin": lambda x, y: apply("cos", x),
    "cos": lambda x, y: -apply("sin", x),
    "tan": lambda x, y: y * y + 1,
    "asin": lambda x, y: ONE / apply("cos", y),
    "acos": lambda x, y: -ONE / apply("sin", y),
    "atan": lambda x, y: ONE / (x * x + 1),
    "sinh": lambda x, y: apply("cosh", x),
    "cosh": lambda x, y: apply("sinh", x),
    "tanh": lambda x, y: ONE - y * y,
    "asinh": lambda x, y: ONE / apply("cosh", y),
    "acosh": lambda x, y: ONE / apply("sinh", y),
    "atanh": lambda x, y: ONE / (ONE - x * x),
}


def derivatives(roots: Iterable[Expr], variable: Expr) -> list[Expr]:
    def visit(expr: Expr, slopes: list[Expr]) -> Expr:
        if expr is variable:
            return ONE
        if expr.is_condition or expr.op in ("floor", "ceil") or all(s is ZERO for s in slopes):
            return ZERO
        (a, *_), b, da, db = expr.args, expr.args[-1], slopes[0], slopes[-1]
        if expr.op == "add":
            return da + db
        if expr.op == "sub":
            return da - db
        if expr.op == "mul":
            return da * b + a * db
        if expr.op == "truediv":
            return (da - expr * db) / b
        if expr.op == "where":
            return where(a, slopes[1], db)
        if expr.op in ("min", "max"):
            return where(a < b if expr.op == "min" else b < a, da, db)
        if expr.op == "pow":
            by_exponent = where(apply("eq", expr, 0), 0, expr * apply("log", a)) * db
            return _chained(b * a ** (b - 1), da) + (ZERO if db is ZERO else by_exponent)
        if expr.op == "curve":
            return _slope_of(expr.value).of(a) * da
        slope = _SLOPES[expr.op](a, expr)
        return _chained(slope, da) if expr.op in ("log", "sqrt") else slope * da

    return fold(roots, visit)


def _chained(outer: Expr, inner: Expr) -> Expr:
    """Where the argument is held still, as under max(0, x), an infinite slope does not count."""
    return where(apply("eq", inner, 0), 0, outer * inner)


def _slope_of(curve: Curve) -> Curve:
    return Curve(curve.knots, curve.coefficients[:, [1, 2, 3, 3]] * [1, 2, 3, 0], curve.knots)
