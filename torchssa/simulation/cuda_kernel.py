"""The CUDA driver: one thread for each cell, through the same event loop as the CPU's lanes."""

from typing import Any

import numpy as np
from numba import cuda

from torchssa.simulation import layout as at
from torchssa.simulation.arithmetic import Memory, inline
from torchssa.simulation.loop import attend, draw, seed_stream


def thread(step: Any, settle: Any, probe: Any, rows: int, recordable: int, local: bool) -> Any:
    """The device function that takes one cell up to `steps` steps further.

    `state` is [rows, cells]. If `local`, the cell's column is copied to an array that is only
    ever indexed by constants, and so lives in registers.
    """

    @inline
    def resume(
        work: Memory, cell: int, reals: Memory, ints: Memory, out: Memory, steps: int
    ) -> None:
        action = int(work[at.ACTION])
        if action == at.BEGIN:
            seed_stream(work, 0, 1, ints, cell)
            action = at.SETTLE
        while steps > 0 and action < at.DONE:
            if action == at.SETTLE:
                settle(work, 0, reals, ints)
            elif action == at.PROBE:
                probe(work, 0, reals, ints)
            draw(work, 0, 1)
            step(work, 0, reals, ints)
            action = at.NOTHING
            if work[at.STATUS] != at.MOVED:
                action = attend(work, 0, 1, recordable, cell, reals, ints, out)
            steps -= 1
        work[at.ACTION] = action

    def in_registers(state: Memory, reals: Memory, ints: Memory, out: Memory, steps: int) -> None:
        cell = cuda.grid(1)
        if cell < ints[at.CELLS] and state[at.ACTION, cell] != at.DONE:
            work = cuda.local.array(rows, np.float64)
            for row in range(rows):
                work[row] = state[row, cell]
            resume(work, cell, reals, ints, out, steps)
            for row in range(rows):
                state[row, cell] = work[row]

    def in_memory(state: Memory, reals: Memory, ints: Memory, out: Memory, steps: int) -> None:
        cell = cuda.grid(1)
        if cell < ints[at.CELLS]:
            resume(state[:, cell], cell, reals, ints, out, steps)

    return cuda.jit(device=True)(in_registers if local else in_memory)
