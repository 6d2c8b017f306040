"""The event loop, written once for CPU lanes and CUDA threads.

A launcher repeats, for each cell: `draw`, the selector's `step` (which calls `advance`), and,
if the step did not move, `attend` and whatever that asks for. A step that does not move spends
no random numbers, so a path does not depend on the output grid.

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
    """Give the lane the random stream of (seed, cell index)."""
    key = U64(ints[at.SEED]) + U64(2 * (ints[at.FIRST_CELL] + cell)) * GOLDEN
    work[at.STREAM * n + i] = U64(mix(key)).view(np.float64)
    work[(at.STREAM + 1) * n + i] = U64(mix(key + GOLDEN)).view(np.float64)


@inline
def draw(work: Memory, i: int, n: int) -> None:
    """Replace the lane's two draws if they are spent."""
    spent = work[at.STATUS * n + i] == at.MOVED
    first, second = work[at.STREAM * n + i], work[(at.STREAM + 1) * n + i]
    wait, a, b = uniform(F64(first).view(np.uint64), F64(second).view(np.uint64))
    pick, a, b = uniform(a, b)
    work[at.STREAM * n + i] = where(spent, U64(a).view(np.float64), first)
    work[(at.STREAM + 1) * n + i] = where(spent, U64(b).view(np.float64), second)
    work[at.PICK * n + i] = where(spent, pick, work[at.PICK * n + i])
    work[at.WAIT * n + i] = where(spent, -quick_log(wait), work[at.WAIT * n + i])


@inline
def advance(
    work: Memory,
    i: int,
    n: int,
    total: float,
    objection: float,
    thinned: bool,
    gap: float,
    doubtful: bool,
) -> bool:
    """Move time on to the next candidate if nothing comes first. True if its reaction fires.

    `total` bounds the sum of the propensities, and `objection` is the status that the state
    itself calls for, if any. `doubtful` says that the candidate lies above its lower bound,
    which, while EXACT is set, is the propensity itself.
    """
    now, end = work[at.NOW * n + i], work[at.END * n + i]
    later = now + work[at.WAIT * n + i] / abs(total)
    status = where((later <= work[at.OUTPUT * n + i]) & (later < end), at.MOVED, at.BLOCKED)
    sound = total < INF
    if thinned:
        exact = work[at.EXACT * n + i]
        status = where(doubtful & (exact == 0.0), at.DOUBTFUL, status)
        sound &= gap * where(work[at.WIDTH * n + i] > 0.0, end - now, 0.0) <= MOST_DOUBTS
        work[at.GAP * n + i] = gap
    status = where(sound, status, at.UNSOUND)
    status = where(objection == 0.0, status, objection)
    moves = status == at.MOVED
    fires = moves & (not doubtful)
    if thinned:
        work[at.EXACT * n + i] = where(moves, 0.0, exact)
    work[at.NOW * n + i] = where(moves, later, now)
    work[at.LATER * n + i] = later
    work[at.STATUS * n + i] = status
    work[at.COUNT * n + i] += where(fires, 1.0, 0.0)
    return fires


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

    row = int(work[at.RECORDED * n + i])
    while reals[row] < min(later, end):
        place = cell * ints[at.CELL_STRIDE] + row * ints[at.TIME_STRIDE]
        for variable in range(recordable):
            column = ints[at.COLUMNS + variable]
            if column >= 0:
                value = work[(at.VARIABLES + 1 + variable) * n + i]
                stored = F64(value).view(np.int64) if ints[at.AS_FLOATS] else int(value)
                out[place + column * ints[at.COLUMN_STRIDE]] = stored
        row += 1
    work[at.RECORDED * n + i] = row
    work[at.OUTPUT * n + i] = reals[row]
    if row == ints[at.OUTPUTS]:
        return at.DONE
    if later < end:
        return at.PROBE if status == at.DOUBTFUL else at.NOTHING

    work[at.NOW * n + i] = end
    work[at.STATUS * n + i] = at.MOVED
    if width < INF:
        fit = math.sqrt(DOUBTS / abs(work[at.GAP * n + i] * width))
        width *= where(fit < 4.0, max(fit, 0.5), 4.0)
        work[at.WIDTH * n + i] = min(max(width, end * 1e-15 + 1e-290), 1e290)
        work[at.VISITS * n + i] += 1.0
        if work[at.VISITS * n + i] > ints[at.MAX_EVENTS] + 1e5:
            return at.FAIL
    return at.SETTLE
