"""Tabulated functions of time, as piecewise cubics that hold their end values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from torchssa.model.expression import TIME, Expr, node


@dataclass(frozen=True, eq=False)
class Curve:
    """Piece `j` holds from `knots[j]` up to the next knot, and is a cubic in `t - knots[j]`.

    The first knot is 0 or earlier. `breaks` are the times at which the curve jumps or turns:
    between two of them it is monotone, so its values at the ends of a window bound it.
    """

    knots: np.ndarray  # [pieces]
    coefficients: np.ndarray  # [pieces, 4], the constant first
    breaks: np.ndarray

    @cached_property
    def is_step(self) -> bool:
        return not self.coefficients[:, 1:].any()

    @cached_property
    def next_break(self) -> Curve:
        """The first break after a time, as a function of that time."""
        ahead = self.breaks[self.breaks > 0]
        return step_curve(np.append(0.0, ahead), np.append(ahead, np.inf))

    def of(self, time: Expr = TIME) -> Expr:
        return node("curve", (time,), self)

    def at(self, time: Any, array: Callable[[np.ndarray], Any] = np.asarray) -> Any:
        """Values at `time`; `array` turns the tables into the same kind of array as `time`."""
        knots = array(self.knots)
        search: Any = torch.searchsorted if torch.is_tensor(knots) else np.searchsorted
        piece = search(knots, time + 0.0, side="right") - 1
        if self.is_step:
            return array(self.coefficients)[piece, 0]
        c, x = array(self.coefficients)[piece], time - knots[piece]
        return c[..., 0] + x * (c[..., 1] + x * (c[..., 2] + x * c[..., 3]))


def curve_from(times: np.ndarray, coefficients: np.ndarray, breaks: np.ndarray) -> Curve:
    """With its first value held from time 0."""
    if times[0] > 0:
        times = np.append(0.0, times)
        coefficients = np.vstack([[coefficients[0, 0], 0, 0, 0], coefficients])
    return Curve(times, coefficients, breaks)


def step_curve(times: np.ndarray, values: np.ndarray) -> Curve:
    """Each value holds from its own time up to the next."""
    changes = np.append(True, values[1:] != values[:-1])
    coefficients = np.zeros((changes.sum(), 4))
    coefficients[:, 0] = values[changes]
    return curve_from(times[changes], coefficients, times[changes][1:])


def linear_curve(times: np.ndarray, values: np.ndarray) -> Curve:
    coefficients = np.zeros((len(times), 4))
    coefficients[:, 0] = values
    coefficients[:-1, 1] = np.diff(values) / np.diff(times)
    direction = np.sign(coefficients[:, 1])
    return curve_from(times, coefficients, times[direction != np.append(0, direction[:-1])])


def hermite_curve(times: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> Curve:
    """The cubic spline with these values and slopes at `times`."""
    gap = np.diff(times)
    chord, start, end = np.diff(values) / gap, slopes[:-1], slopes[1:]
    square, cube = (3 * chord - 2 * start - end) / gap, (start + end - 2 * chord) / gap**2
    coefficients = np.vstack(
        [np.column_stack([values[:-1], start, square, cube]), [values[-1], 0, 0, 0]]
    )
    with np.errstate(all="ignore"):
        # Roots of the slope, by the form of the quadratic formula that does not cancel.
        q = -(square + np.copysign(np.sqrt(square**2 - 3 * cube * start), square))
        roots = np.stack([q / (3 * cube), start / q])
    turns = (times[:-1] + roots)[(roots >= 0) & (roots <= gap * (1 + 1e-9))]
    return curve_from(times, coefficients, np.unique(np.append(turns, times[[0, -1]])))
