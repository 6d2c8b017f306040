"""The CUDA driver: one thread for each cell, through the same event loop as the CPU's lanes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numba import cuda

from torchssa.simulation import layout as at
from torchssa.simulation.arithmetic import Memory, inline
from torchssa.simulation.loop import advance, attend, draw, exponentiate, seed_stream, trace


def thread(kernel: Mapping[str, Any], kept: int, rows: int, recordable: int, traced: bool) -> Any:
    """The device function that takes one cell up to `steps` steps further.

    `kernel` is the model's generated module, and `state` is [kept, cells]. Unless `rows` is 0,
    the cell's column is copied to an array of that size, which is only ever indexed by constants
    and so lives in registers.
    """
    weigh, fire, settle, probe = (kernel[name] for name in ("weigh", "fire", "settle", "probe"))
    thinned = kernel["THINNED"]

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
            if traced:
                trace(work, 0, 1, recordable, ints, out)
            draw(work, 0, 1)
            exponentiate(work, 0, 1)
            weigh(work, 0, reals, ints)
            halted = advance(work, 0, 1, thinned)
            fire(work, 0, reals, ints)
            action = at.NOTHING
            if halted:
                action = attend(work, 0, 1, 0 if traced else recordable, cell, reals, ints, out)
            steps -= 1
        work[at.ACTION] = action

    def in_registers(state: Memory, reals: Memory, ints: Memory, out: Memory, steps: int) -> None:
        cell = cuda.grid(1)
        if cell < ints[at.CELLS] and state[at.ACTION, cell] != at.DONE:
            work = cuda.local.array(rows, np.float64)
            for row in range(kept):
                work[row] = state[row, cell]
            resume(work, cell, reals, ints, out, steps)
            for row in range(kept):
                state[row, cell] = work[row]

    def in_memory(state: Memory, reals: Memory, ints: Memory, out: Memory, steps: int) -> None:
        cell = cuda.grid(1)
        if cell < ints[at.CELLS]:
            resume(state[:, cell], cell, reals, ints, out, steps)

    return cuda.jit(device=True)(in_registers if rows else in_memory)
