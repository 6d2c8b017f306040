"""The exact times at which an input's rounded value steps, found by interval subdivision."""

from collections.abc import Mapping

import numpy as np

from torchssa.model.curves import Curve, step_curve
from torchssa.model.errors import ModelError
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import TIME, Expr, apply, symbol, walk
from torchssa.model.intervals import bounds

MAX_SPANS = 2_000_000

#: A step that is undone within this fraction of its time is rounding noise in the formula.
NOISE = 1e-11

_FROM, _TO = symbol("#from"), symbol("#to")
_WAYS = 8


def rounded(signal: Expr) -> Expr:
    return apply("floor", signal + 0.5)


def staircase(signal: Expr, parameters: Mapping[Expr, np.float64], end: float) -> Curve:
    """The rounded `signal` from time 0 to `end`, as a step curve.

    Spans of time are split by their bit patterns, down to neighbouring floats, so each step's
    time is the first float with the new value, whatever `end` is.
    """
    level = rounded(signal)
    (enclosure,) = bounds([level], {TIME: (_FROM, _TO)})
    breaks = [expr.value.breaks for expr in walk([signal]) if expr.op == "curve"]
    edges = np.unique(np.concatenate([[0.0, end], *breaks]).clip(0, end) + 0.0).view(np.int64)
    spans, found = np.column_stack([edges[:-1], edges[1:]]), [edges[:1]]
    while len(spans):
        ends = spans.view(np.float64)
        low, high = evaluate(enclosure, {**parameters, _FROM: ends[:, 0], _TO: ends[:, 1]})
        spans = spans[np.broadcast_to(low != high, len(spans))]
        widths = spans[:, 1] - spans[:, 0]
        found.append(spans[widths == 1, 1])
        spans, widths = spans[widths > 1], widths[widths > 1, None]
        if len(spans) > MAX_SPANS:
            _levels(level, parameters, spans[:, 0].view(np.float64))
            raise ModelError(
                f"its rounded value steps over {MAX_SPANS:,} times, or only touches a half-way "
                f"value, by t = {spans[-1].view(np.float64)[1]:.6g}. Scale or shift it slightly."
            )
        ways = _WAYS if len(spans) < 10_000 else 2
        cuts = spans[:, :1] + np.minimum(-(-widths // ways) * np.arange(ways + 1), widths)
        spans = np.column_stack([cuts[:, :-1].ravel(), cuts[:, 1:].ravel()])
        spans = spans[spans[:, 0] < spans[:, 1]]

    times = np.sort(np.concatenate(found)).view(np.float64)
    steps = step_curve(times, _levels(level, parameters, times))
    times, levels = steps.knots, steps.coefficients[:, 0]
    lasting = np.append(np.diff(times) > NOISE * times[:-1], True)
    return step_curve(times[lasting], levels[lasting])


def _levels(level: Expr, parameters: Mapping[Expr, np.float64], times: np.ndarray) -> np.ndarray:
    levels = np.broadcast_to(evaluate([level], {**parameters, TIME: times})[0], times.shape)
    for index in np.flatnonzero(~(np.abs(levels) < 2.0**50))[:1]:
        raise ModelError(f"it is {levels[index]:g} at t = {times[index]:.6g}, which is no count.")
    return levels
