"""What a selector needs to know of a law or a trigger that may move smoothly with time."""

from collections.abc import Iterable
from typing import NamedTuple

from torchssa.model.expression import INFINITY, ZERO, Expr, where
from torchssa.model.intervals import bounds
from torchssa.simulation import layout
from torchssa.simulation.rows import Signal, row

# A lower bound under zero counts this many times over, so windows narrow until either it rises
# or the propensity is seen to be negative.
_NEGATIVE_WEIGHT = 1e5

_EXACT = row(layout.EXACT) > 0


class Bounded(NamedTuple):
    """A law on the current window. Without a signal in it, `high` and `sure` are the law."""

    high: Expr  # candidates are drawn against this
    sure: Expr  # and fire under this: the lower bound, or the value while EXACT is set
    gap: Expr  # how loose the bounds are; infinite if the value itself is not a propensity


def bounded(law: Expr, signals: Iterable[Signal]) -> Bounded:
    ((low, high),) = bounds([law], {s.value: (s.low, s.high) for s in signals})
    if low is high:
        return Bounded(law, law, ZERO)
    gap = high - low - where(low < 0, low * _NEGATIVE_WEIGHT, 0)
    return Bounded(high, where(_EXACT, law, low), where(_EXACT & ~(law >= 0), INFINITY, gap))


def watched(unsettled: Expr, signals: Iterable[Signal]) -> tuple[Expr, Expr]:
    """Whether the cell must settle now, and a gap that is infinite if the window cannot tell."""
    ((certainly, possibly),) = bounds([unsettled], {s.value: (s.low, s.high) for s in signals})
    return certainly, ZERO if certainly is possibly else where(possibly, INFINITY, 0)


def objection(overdrawn: Expr, unsettled: Expr, sound: Expr) -> Expr:
    """The status that a cell's state calls for before any reaction, or 0."""
    otherwise = where(unsettled, layout.UNSETTLED, where(sound, 0, layout.UNSOUND))
    return where(overdrawn, layout.OVERDRAWN, otherwise)
