"""Interval arithmetic, as a map from an expression to expressions for its bounds.

The bounds of a condition are the conditions "certainly" and "possibly". A bound that is NaN
or infinite means that the range is too wide to tell; callers narrow it and ask again.
"""

import functools
import math
from collections.abc import Iterable, Mapping

from torchssa.model.expression import (
    COMPARISONS,
    INFINITY,
    ZERO,
    Expr,
    apply,
    fold,
    rebuild,
    where,
)

Interval = tuple[Expr, Expr]

_INCREASING = frozenset({
    "add", "min", "max", "and", "or", "floor", "ceil", "exp", "quick_exp", "log", "sqrt",
    "asin", "atan", "sinh", "tanh", "asinh", "acosh", "atanh",
})  # fmt: skip
_DECREASING = frozenset({"neg", "not", "acos"})


def bounds(roots: Iterable[Expr], ranges: Mapping[Expr, Interval]) -> list[Interval]:
    """Lower and upper bounds of each root while the keys of `ranges` move in their ranges.

    A curve is bounded by its values at the ends, so a range must not cross one of its breaks.
    """
    return fold(roots, _bound, ranges)


def _bound(expr: Expr, args: list[Interval]) -> Interval:
    op = expr.op
    lows, highs = [low for low, _ in args], [high for _, high in args]
    if lows == highs or op in _INCREASING:
        return rebuild(expr, lows), rebuild(expr, highs)
    if op in _DECREASING:
        return rebuild(expr, highs), rebuild(expr, lows)
    if op in COMPARISONS:
        return _compare(op, *args)
    if op == "sub":
        return lows[0] - highs[1], highs[0] - lows[1]
    if op == "mul":
        return _corners(op, *args)
    if op == "truediv":
        return _divide(*args)
    if op in ("pow", "quick_pow"):
        return _power(op, *args)
    if op == "where":
        return _choose(*args)
    ends = _hull([rebuild(expr, lows), rebuild(expr, highs)])
    low, high = args[0]
    if op == "curve":
        return ends
    if op in ("abs", "cosh"):
        return where((low < 0) & (high > 0), apply(op, 0), ends[0]), ends[1]
    if op == "tan":
        return _unless(_passes(args[0], math.pi / 2, math.pi), ends)
    peak = {"sin": math.pi / 2, "cos": 0.0}[op]
    return (
        where(_passes(args[0], peak + math.pi, math.tau), -1, ends[0]),
        where(_passes(args[0], peak, math.tau), 1, ends[1]),
    )


def _hull(values: list[Expr]) -> Interval:
    values = list(dict.fromkeys(values))
    low, high = (functools.reduce(functools.partial(apply, op), values) for op in ("min", "max"))
    return low, high


def _corners(op: str, left: Interval, right: Interval) -> Interval:
    for factor, (low, high) in ((left, right), (right, left)):
        if op == "mul" and factor[0] is factor[1] and factor[0].op == "number":
            ends = low * factor[0], high * factor[0]
            return ends if factor[0].value >= 0 else (ends[1], ends[0])
    return _hull([apply(op, a, b) for a in left for b in right])


def _unless(unbounded: Expr, interval: Interval) -> Interval:
    return where(unbounded, -INFINITY, interval[0]), where(unbounded, INFINITY, interval[1])


def _passes(interval: Interval, phase: float, period: float) -> Expr:
    """Whether the interval holds some `phase + n * period` past its lower end."""
    low, high = (apply("floor", (end - phase) * (1 / period)) for end in interval)
    return low < high


def _divide(top: Interval, bottom: Interval) -> Interval:
    low, high = bottom
    if low is high:
        return _corners("truediv", top, bottom)
    # A range that starts at -0.0 lies on the positive side of the pole.
    low = where(apply("eq", low, 0), 0, low)
    return _unless((low < 0) & (high >= 0), _corners("truediv", top, (low, high)))


def _power(op: str, base: Interval, exponent: Interval) -> Interval:
    low, high = _corners(op, base, exponent)
    if exponent[0] is not exponent[1]:
        return _unless(~(base[0] >= 0), (low, high))
    holds_zero = (base[0] < 0) & (base[1] >= 0)
    low = where(holds_zero, apply("min", low, ZERO), low)
    return _unless(holds_zero & (exponent[0] < 0), (low, high))


def _choose(condition: Interval, then: Interval, otherwise: Interval) -> Interval:
    certainly, possibly = condition

    def end(side: int, op: str) -> Expr:
        if certainly is possibly:
            return where(certainly, then[side], otherwise[side])
        either = apply(op, then[side], otherwise[side])
        return where(certainly, then[side], where(possibly, either, otherwise[side]))

    return end(0, "min"), end(1, "max")


def _compare(op: str, left: Interval, right: Interval) -> Interval:
    if op in ("gt", "ge"):
        return _compare("lt" if op == "gt" else "le", right, left)
    if op == "lt":
        return left[1] < right[0], ~(left[0] >= right[1])
    if op == "le":
        return left[1] <= right[0], ~(left[0] > right[1])
    equal = (left[1] <= right[0]) & (left[0] >= right[1])
    apart = (left[1] < right[0]) | (left[0] > right[1])
    return (equal, ~apart) if op == "eq" else (apart, ~equal)
