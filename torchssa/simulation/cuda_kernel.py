"""The CUDA driver: one thread for each cell, through the same event loop as the CPU's lanes.

A warp runs every branch that any of its threads takes, and lasts as long as its busiest cell. So
threads deal with their halts together, after a burst of steps, and each launch lists the cells
that it leaves unfinished, which the next packs into full warps.
"""

from collections.abc import Mapping
from typing import Any

import numba
import numpy as np
from numba import cuda

from torchssa.simulation import layout as at
from torchssa.simulation.arithmetic import INF, Memory, inline, pointer
from torchssa.simulation.loop import advance, attend, draw, exponentiate, seed_stream, trace

#: The most steps in a burst. A thread that halts sits out the rest of it.
BURST = 8

if numba.config.ENABLE_CUDASIM:  # it has no warps
    _present, _rejoin = inline(lambda: 0), inline(lambda mask: None)
else:
    _present, _rejoin = inline(lambda: cuda.activemask()), inline(lambda mask: cuda.syncwarp(mask))


def thread(kernel: Mapping[str, Any], kept: int, rows: int, recordable: int, traced: bool) -> Any:
    """The device function that runs each of `cells[:count]` for at most `bursts` more bursts.

    `kernel` is the model's generated module, and `state` is [cells, kept]. Unless `rows` is 0,
    the cell's column is copied to an array of that size, which is only ever indexed by constants
    and so lives in registers.
    """
    weigh, fire, settle, probe = (kernel[name] for name in ("weigh", "fire", "settle", "probe"))
    thinned, in_registers, size = kernel["THINNED"], rows > 0, max(rows, 1)

    @inline
    def burst(work: Memory, reals: Memory, ints: Memory, out: Memory) -> bool:
        halted, steps = False, BURST
        while steps > 0 and not halted:
            if traced:
                trace(work, 0, 1, recordable, ints, out)
            draw(work, 0, 1)
            exponentiate(work, 0, 1)
            weigh(work, 1, reals, ints)
            halted = advance(work, 0, 1, thinned)
            fire(work, 0, reals, ints)
            steps -= 1
        return halted

    @inline
    def resume(work: Any, cell: int, reals: Any, ints: Any, out: Any, bursts: int) -> None:
        work, reals, ints, out = pointer(work), pointer(reals), pointer(ints), pointer(out)
        if not thinned:
            # These never change. Saying so frees their registers, and drops the code for windows.
            work[at.WIDTH] = INF
            work[at.GAP] = work[at.DOUBT] = work[at.EXACT] = work[at.VISITS] = 0.0
        action = int(work[at.ACTION])
        if action == at.BEGIN:
            seed_stream(work, 0, 1, ints, cell)
            action = at.SETTLE
        while bursts > 0 and action < at.DONE:
            if action == at.SETTLE:
                settle(work, 0, reals, ints)
            elif action == at.PROBE:
                probe(work, 0, reals, ints)
            action = at.NOTHING
            # Left alone, the compiler sends each thread from its halt straight on to `attend`.
            together = _present()
            halted = burst(work, reals, ints, out)
            _rejoin(together)
            if halted:
                action = attend(work, 0, 1, 0 if traced else recordable, cell, reals, ints, out)
            bursts -= 1
        work[at.ACTION] = at.FAIL if work[at.COUNT] > ints[at.MAX_EVENTS] else action

    def run(
        state: Any, cells: Any, unfinished: Any, report: Any, reals: Any, ints: Any, out: Any,
        count: int, bursts: int,
    ) -> None:  # fmt: skip
        if cuda.grid(1) >= count:
            return
        cell = cells[cuda.grid(1)]
        column = state[cell]
        if in_registers:
            work = cuda.local.array(size, np.float64)
            for row in range(kept):
                work[row] = column[row]
            resume(work, cell, reals, ints, out, bursts)
            for row in range(kept):
                # A step writes these before it reads them, so they need not hold registers.
                if not at.WAIT <= row <= at.PICK and not at.UNDO <= row <= at.TOTAL:
                    column[row] = work[row]
        else:
            resume(column, cell, reals, ints, out, bursts)
        if column[at.ACTION] == at.FAIL:
            cuda.atomic.min(report, at.FIRST_FAILED, cell)
        elif column[at.ACTION] != at.DONE:
            unfinished[cuda.atomic.add(report, at.UNFINISHED, 1)] = cell
            cuda.atomic.add(report, at.OUTPUTS_SO_FAR, int(column[at.RECORDED]))

    return cuda.jit(device=True)(run)
