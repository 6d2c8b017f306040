"""The event loop, written once for CPU lanes and CUDA threads.

One step of a cell is `draw`, `exponentiate`, the selector's `weigh`, `advance`, and the
selector's `fire`. If it did not move, `attend` follows, and whatever that asks for. Such a step
gives its random numbers back, so a path does not depend on the output grid. The CPU runs each
phase over all lanes before the next: as one loop, a step is a single long chain of dependent
instructions that the processor cannot overlap with the next lanes'.

Smooth time dependence is thinned. Each propensity has bounds on a window; a candidate is drawn
against the upper bounds and accepted outright if it lies under the lower one. Only a candidate
between the two has the functions of time evaluated. Windows adapt so that this is rare.
"""

import math

import numpy as np

from torchssa.simulation import layout as at
from torchssa.simulation.arithmetic import (
    F64,
    GOLDEN,
    INF,
    U64,
    Memory,
    inline,
    mix,
    quick_log,
    uniform,
    where,
)

#: Doubtful candidates to aim for in a window, and the most to put up with.
DOUBTS, MOST_DOUBTS = 2.0, 12.0


@inline
def seed_stream(work: Memory, i: int, n: int, ints: Memory, cell: int) -> None:
    """Give the lane the random stream of (seed, cell index, any salt in its column)."""
    key = U64(ints[at.SEED]) + U64(2 * (ints[at.FIRST_CELL] + cell)) * GOLDEN
    key += mix(U64(int(work[at.STREAM * n + i])))
    work[at.STREAM * n + i] = U64(mix(key)).view(np.float64)
    work[(at.STREAM + 1) * n + i] = U64(mix(key + GOLDEN)).view(np.float64)


@inline
def trace(work: Memory, i: int, n: int, species: int, ints: Memory, out: Memory) -> None:
    """Log the time and the counts. Done before every step, it catches every change."""
    place = int(work[at.LOGGED * n + i]) * ints[at.CELL_STRIDE]
    out[place] = F64(work[at.NOW * n + i]).view(np.int64)
    for column in range(1, species + 1):
        out[place + column] = int(work[(at.VARIABLES + column) * n + i])
    work[at.LOGGED * n + i] += 1.0


@inline
def draw(work: Memory, i: int, n: int) -> None:
    first, second = work[at.STREAM * n + i], work[(at.STREAM + 1) * n + i]
    work[at.UNDO * n + i], work[(at.UNDO + 1) * n + i] = first, second
    work[at.WAIT * n + i], a, b = uniform(F64(first).view(np.uint64), F64(second).view(np.uint64))
    work[at.PICK * n + i], a, b = uniform(a, b)
    work[at.STREAM * n + i] = U64(a).view(np.float64)
    work[(at.STREAM + 1) * n + i] = U64(b).view(np.float64)


@inline
def exponentiate(work: Memory, i: int, n: int) -> None:
    """Turn the uniform draw for the waiting time into minus an exponential one."""
    work[at.WAIT * n + i] = quick_log(work[at.WAIT * n + i])


@inline
def advance(work: Memory, i: int, n: int, thinned: bool) -> bool:
    """Move time on to the next candidate if nothing comes first. True if something does.

    `weigh` has left the total, in STATUS any objection that the state itself raises, and, when
    thinning, the gap and the doubt.
    """
    now, end, total = work[at.NOW * n + i], work[at.END * n + i], work[at.TOTAL * n + i]
    later = now - work[at.WAIT * n + i] / abs(total)
    status = where((later <= work[at.OUTPUT * n + i]) & (later < end), at.MOVED, at.BLOCKED)
    sound, accepted = total < INF, True
    if thinned:
        exact, accepted = work[at.EXACT * n + i], work[at.DOUBT * n + i] == 0.0
        status = where(accepted | (exact != 0.0), status, at.DOUBTFUL)
        span = where(work[at.WIDTH * n + i] > 0.0, end - now, 0.0)
        sound &= work[at.GAP * n + i] * span <= MOST_DOUBTS
    objection = work[at.STATUS * n + i]
    status = where(objection == 0.0, where(sound, status, at.UNSOUND), abs(objection))
    moves = status == at.MOVED
    # The idle abs() calls keep LLVM from using masked stores, which are very slow on AMD.
    if thinned:
        work[at.EXACT * n + i] = where(moves, 0.0, abs(exact))
    work[at.NOW * n + i] = where(moves, later, abs(now))
    work[at.LATER * n + i] = later
    work[at.STATUS * n + i] = status
    work[at.PICK * n + i] = where(moves & accepted, work[at.PICK * n + i] * total, INF)
    work[at.COUNT * n + i] += where(moves & accepted, 1.0, 0.0)
    return not moves


@inline
def attend(
    work: Memory,
    i: int,
    n: int,
    recordable: int,
    cell: int,
    reals: Memory,
    ints: Memory,
    out: Memory,
) -> int:
    """Deal with a step that did not move, and say what the launcher must do next."""
    status, now, end = work[at.STATUS * n + i], work[at.NOW * n + i], work[at.END * n + i]
    later, width = work[at.LATER * n + i], work[at.WIDTH * n + i]
    if work[at.COUNT * n + i] > ints[at.MAX_EVENTS] or work[at.VARIABLES * n + i] != 0.0:
        return at.FAIL
    if status >= at.UNSETTLED or later < end:
        work[at.STREAM * n + i] = work[at.UNDO * n + i]
        work[(at.STREAM + 1) * n + i] = work[(at.UNDO + 1) * n + i]
    if status == at.UNSETTLED:
        return at.SETTLE
    if status > at.UNSETTLED:
        if status == at.OVERDRAWN or not 0.0 < width < INF or work[at.EXACT * n + i] != 0.0:
            return at.FAIL
        fit = math.sqrt(DOUBTS / (work[at.GAP * n + i] * (end - now)))
        width = (end - now) * where((fit > 0.0) & (fit < 0.4), max(fit, 0.01), 0.25)
        # A window of no width is a single instant, on which the bounds are the values.
        work[at.WIDTH * n + i] = where(now + width > now + 1e-300, width, 0.0)
        return at.SETTLE

    row, stride = int(work[at.RECORDED * n + i]), ints[at.COLUMN_STRIDE]
    as_floats = ints[at.AS_FLOATS] != 0
    while reals[row] < min(later, end):
        place = cell * ints[at.CELL_STRIDE] + row * ints[at.TIME_STRIDE]
        for variable in range(recordable):
            column = ints[at.COLUMNS + variable]
            if column >= 0:
                value = work[(at.VARIABLES + 1 + variable) * n + i]
                stored = F64(value).view(np.int64) if as_floats else int(value)
                out[place + column * stride] = stored
        row += 1
    work[at.RECORDED * n + i] = row
    work[at.OUTPUT * n + i] = reals[row]
    if reals[row] == INF:
        return at.DONE
    if later < end:
        return at.PROBE if status == at.DOUBTFUL else at.NOTHING

    work[at.NOW * n + i] = end
    if width < INF:
        fit = math.sqrt(DOUBTS / abs(work[at.GAP * n + i] * width))
        width *= where(fit < 4.0, max(fit, 0.5), 4.0)
        work[at.WIDTH * n + i] = min(max(width, end * 1e-15 + 1e-290), 1e290)
        work[at.VISITS * n + i] += 1.0
        if work[at.VISITS * n + i] > ints[at.MAX_EVENTS] + 1e5:
            return at.FAIL
    return at.SETTLE
