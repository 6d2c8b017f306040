"""Telling abrupt dependence on time from smooth dependence.

A step input, or a comparison that is a straight line in time, changes only at known
breakpoints. Such parts are rewritten to read `CLOCK`, a time that may be held fixed between
breakpoints. Whatever still reads `TIME` afterwards is smooth.
"""

from collections.abc import Collection, Iterable

from torchssa.model.algebra import affine, mentions
from torchssa.model.expression import (
    COMPARISONS,
    INFINITY,
    TIME,
    ZERO,
    Expr,
    apply,
    combine,
    fold,
    rebuild,
    symbol,
    walk,
    where,
)

CLOCK = symbol("#clock")

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def hold_steps(roots: Iterable[Expr], species: Collection[Expr]) -> list[Expr]:
    """`roots` with every abrupt dependence on `TIME` moved to `CLOCK`."""

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        if expr.op == "curve" and expr.value.is_step:
            return expr.value.of(CLOCK)
        if expr.op in COMPARISONS:
            line = affine(args[0] - args[1], TIME)
            if line and line[0] is not ZERO and not mentions(line[0] + line[1], species):
                return _switch(expr.op, *line)
        return rebuild(expr, args)

    return fold(roots, visit)


def _switch(op: str, slope: Expr, intercept: Expr) -> Expr:
    """`slope * t + intercept <op> 0`, in terms of `CLOCK >= threshold` alone."""
    threshold = -intercept / slope
    # `next_breakpoint` recognises a switch by exactly this form.
    reached, passed = (apply("ge", CLOCK, at) for at in (threshold, apply("after", threshold)))
    at = reached & ~passed
    rising = {"ge": reached, "gt": passed, "lt": ~reached, "le": ~passed, "eq": at, "ne": ~at}
    return (
        ((slope > 0) & rising[op])
        | ((slope < 0) & rising[_MIRRORED[op]])
        | (apply("eq", slope, 0) & apply(op, intercept, 0))
    )


def next_breakpoint(roots: Iterable[Expr]) -> Expr:
    """The first time after `CLOCK` at which a step in `roots` changes, or a curve turns."""
    ahead = []
    for expr in walk(roots):
        if expr.op == "curve":
            ahead.append(expr.value.next_break.of(CLOCK))
        elif expr.op == "ge" and expr.args[0] is CLOCK:
            ahead.append(where(expr.args[1] > CLOCK, expr.args[1], INFINITY))
    return combine("min", ahead)
