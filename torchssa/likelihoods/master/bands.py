"""Compiled banded algebra on I - A, where A is a generator. Its columns dominate: no pivoting.

Entry (i, j) is at i * (below + above) + j + below. The diagonal keeps the pivots' reciprocals.
"""

from collections.abc import Callable
from typing import Any

from torchssa.likelihoods.master import layout as at
from torchssa.simulation.arithmetic import inline
from torchssa.simulation.quads import compiled, ints_at, reals_at, splat


def _unrolled(function: Callable[..., None]) -> Any:
    """A function of (job, band, vector), with loops of fixed length for the usual narrow bands."""
    body = inline(function)

    @compiled
    def run(job: Any, band: Any, vector: Any) -> None:
        below, above = job[at.BELOW], job[at.ABOVE]
        if below == above == 4:
            body(job, band, vector, _same(4), _same(4))
        elif below == above == 2:
            body(job, band, vector, _same(2), _same(2))
        else:
            body(job, band, vector, below, above)

    return run


@inline
def _same(number: int) -> int:
    """Numba would compile a function anew for each literal argument; LLVM folds this anyway."""
    return number + 0


@_unrolled
def factor(job: Any, band: Any, rates: Any, below: int, above: int) -> None:
    states, skew = job[at.ACTIVE], below + above
    moves, weights = ints_at(job[at.MOVE_TABLE]), reals_at(job[at.WEIGHTS])
    for place in range(min(skew, states + below) * (skew + 1)):
        band[place] = splat(0.0)
    move, leaving = 0, (inside := job[at.MOVES] - job[at.EXITS])
    for k in range(states):
        # Column k is filled in just before it is needed, while the last pivot is still dividing.
        if k + above < states:
            for place in range(skew + 1):
                band[(k + skew) * (skew + 1) + place] = splat(0.0)
        column = min(k + above, states - 1)
        while leaving < job[at.MOVES] and moves[3 * leaving] <= column:
            pivot = moves[3 * leaving] * (skew + 1) + below
            band[pivot] = band[pivot] + rates[moves[3 * leaving + 2]] * weights[leaving]
            leaving += 1
        while move < inside and moves[3 * move] <= column:
            source, flow = moves[3 * move], rates[moves[3 * move + 2]] * weights[move]
            pivot, place = source * (skew + 1) + below, moves[3 * move + 1] * skew + source + below
            band[pivot] = band[pivot] + flow
            band[place] = band[place] - flow
            move += 1
        pivot = k * (skew + 1) + below
        inverse = 1.0 / (band[pivot] + 1.0)
        band[pivot] = inverse
        for down in range(1, below + 1):
            under = pivot + down * skew
            multiple = band[under] * inverse
            band[under] = multiple
            for right in range(1, above + 1):
                band[under + right] = band[under + right] - multiple * band[pivot + right]


@inline
def _sweep(
    band: Any,
    x: Any,
    states: int,
    start: int,
    way: int,
    reach: int,
    skew: int,
    stride: int,
    below: int,
    divide: bool,
) -> None:
    """One triangular solve in place, from row `start` in steps of `way`. `stride` is the distance
    in `band` between the factors of neighbouring entries of x. The newest entry is kept at hand."""
    newest = splat(0.0)
    for done in range(states):
        i = start + way * done
        total, pivot = x[i], i * (skew + 1) + below
        if done >= reach:
            for back in range(reach, 1, -1):
                total = total - band[pivot - way * back * stride] * x[i - way * back]
        else:
            for back in range(done, 1, -1):
                total = total - band[pivot - way * back * stride] * x[i - way * back]
        if done and reach:
            total = total - band[pivot - way * stride] * newest
        newest = total * band[pivot] if divide else total
        x[i] = newest


@_unrolled
def solve(job: Any, band: Any, x: Any, below: int, above: int) -> None:
    states, skew, one = job[at.ACTIVE], below + above, _same(1)
    _sweep(band, x, states, one - 1, one, below, skew, one, below, one < 0)
    _sweep(band, x, states, states - 1, -one, above, skew, one, below, one > 0)


@_unrolled
def solve_transposed(job: Any, band: Any, x: Any, below: int, above: int) -> None:
    states, skew, one = job[at.ACTIVE], below + above, _same(1)
    _sweep(band, x, states, one - 1, one, above, skew, skew, below, one > 0)
    _sweep(band, x, states, states - 1, -one, below, skew, skew, below, one < 0)
