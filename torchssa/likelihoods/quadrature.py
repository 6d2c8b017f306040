"""Integrating a propensity over the intervals of paths, where it depends on time.

Time is cut into panels on which Gauss-Legendre quadrature is accurate. A switch or kink whose
time depends on a parameter or a count cannot be a panel's edge; `cuts` finds those, and each
interval is split at them afresh in every evaluation.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from torchssa.model.algebra import affine, mentions
from torchssa.model.errors import ModelError
from torchssa.model.evaluation import Evaluator
from torchssa.model.expression import (
    COMPARISONS,
    TIME,
    ZERO,
    Expr,
    as_number,
    symbol,
    symbols,
    walk,
)
from torchssa.model.intervals import bounds
from torchssa.model.staircase import staircase

ORDER = 6
NODES, WEIGHTS = (part / 2 for part in np.polynomial.legendre.leggauss(ORDER))
NODES += 0.5
#: Relative errors: for a reported likelihood, and for a sampler, which meets ever new values.
EXACT, SAMPLING = 1e-13, 1e-8
MAX_PANELS = 100_000

_JUMPS, _KINKS = (*COMPARISONS, "floor", "ceil"), ("min", "max", "abs")
_FROM, _TO = symbol("#from"), symbol("#to")


def cuts(law: Expr, end: float) -> tuple[list[Expr], list[float]]:
    """When `law` switches or kinks: the times that are formulas, and those that are numbers."""
    moving: list[Expr] = []
    fixed: list[float] = []
    for expr in walk([law]):
        if expr.op == "curve":
            curve = expr.value
            fixed += (curve.breaks if curve.coefficients[:, 2:].any() else curve.knots).tolist()
        elif expr.op in (*_JUMPS, *_KINKS) and mentions(expr, {TIME}):
            inside = expr.args[0] - expr.args[1] if len(expr.args) == 2 else expr.args[0]
            line = None if expr.op in ("floor", "ceil") else affine(inside, TIME)
            others = [str(found.value) for found in symbols(inside) if found is not TIME]
            if line and line[0] is not ZERO:
                time = -line[1] / line[0]
                if time.op == "number":
                    fixed.append(time.value)
                else:
                    moving.append(time)
            elif not others:
                level = as_number(expr if expr.op in _JUMPS else inside > 0)
                fixed += staircase(level, {}, end).knots.tolist()
            elif expr.op in _JUMPS and not is_stepwise(inside):
                raise ModelError(
                    f"its rate jumps at times that depend on {others[0]!r} other than through a "
                    "comparison that is a straight line in t, such as t > t0."
                )
    return list(dict.fromkeys(moving)), fixed


def is_stepwise(law: Expr) -> bool:
    """Whether `law` is constant in time between its cuts."""
    return TIME not in walk(
        [law], lambda e: e.op in _JUMPS or (e.op == "curve" and e.value.is_step)
    )


def refine(
    law: Expr,
    moving: list[Expr],
    edges: np.ndarray,
    samples: Mapping[Expr, np.ndarray],
    tolerance: float,
) -> np.ndarray:
    """`edges` with panels halved until each suits `law` at all `samples`, [samples, 1, 1]."""
    value, cut_times = Evaluator([law]), Evaluator(moving)(samples)
    enclosure = Evaluator(bounds([law], {TIME: (_FROM, _TO)})[0])
    count = max([1, *map(len, samples.values())])
    splits = np.sort(
        np.nan_to_num([np.broadcast_to(t, (count, 1, 1)) for t in (-np.inf, *cut_times, np.inf)]), 0
    )

    def integral(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Over each panel, [samples, panels], and the largest value met."""
        total, peak = np.zeros((2, count, len(low)))
        for left, right in itertools.pairwise(splits):
            a, b = left.clip(low[:, None], high[:, None]), right.clip(low[:, None], high[:, None])
            found = np.where(b > a, value({**samples, TIME: a + (b - a) * NODES})[0], 0)
            total += (found * (b - a) * WEIGHTS).sum(-1)
            peak = np.maximum(peak, found.max(-1))
        return total, peak

    end, low, high = edges[-1], edges[:-1], edges[1:]
    found, scale = [edges], np.zeros((count, 1))
    with np.errstate(all="ignore"):
        while len(low):
            middle = (low + high) / 2
            (whole, _), (left, first), (right, second) = (
                integral(*ends) for ends in ((low, high), (low, middle), (middle, high))
            )
            scale = np.fmax(scale, np.nansum(np.abs(left + right), 1, keepdims=True))
            allowed = tolerance * scale * np.maximum((high - low) / end, 0.01) + 1e-300
            rough = np.abs(whole - left - right) > allowed
            # Nodes can miss a narrow pulse or a last-moment switch, but interval bounds cannot.
            inner = {_FROM: np.nextafter(low, np.inf)[:, None], _TO: np.nextafter(high, 0)[:, None]}
            top = np.broadcast_to(enclosure({**samples, **inner})[1], (count, len(low), 1))[..., 0]
            unseen = (top - 4 * np.maximum(first, second)) * (high - low)
            rough |= (unseen > 1e3 * allowed) & (unseen < np.inf) & (not moving)
            split = rough.any(0) & (high - low > 1e-13 * end)
            found.append(middle[split])
            low, high = np.append(low[split], middle[split]), np.append(middle[split], high[split])
            if sum(map(len, found)) > MAX_PANELS + len(edges):
                raise ModelError(
                    f"its rate changes too quickly to integrate on {MAX_PANELS:,} panels."
                )
    return np.unique(np.concatenate(found))


def segments(
    start: np.ndarray, end: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The intervals cut at the edges: each piece's interval, start and end."""
    first = np.searchsorted(edges, start, side="right") - 1
    pieces = np.maximum(np.searchsorted(edges, end, side="left") - first, 0)
    interval = np.repeat(np.arange(len(start)), pieces)
    panel = np.arange(len(interval)) + (first - (np.cumsum(pieces) - pieces))[interval]
    return (
        interval,
        np.maximum(start[interval], edges[panel]),
        np.minimum(end[interval], edges[panel + 1]),
    )


def cubic_weights(x: Any) -> list[Any]:
    """Lagrange's, of the nodes -1, 0, 1 and 2, at `x`: an array or a tensor."""
    a, b, c = x + 1, x - 1, x - 2
    return [-x * b * c / 6, a * b * c / 2, -a * x * c / 2, a * x * b / 6]
