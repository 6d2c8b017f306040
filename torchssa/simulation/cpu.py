"""The CPU launcher: one block on one thread, in calls short enough to interrupt."""

import time

import numpy as np

from torchssa.simulation import layout, native
from torchssa.simulation.job import Block, Job
from torchssa.simulation.launch import Launcher, paced
from torchssa.simulation.program import Program

_CACHE_LINE = 64


class CpuEngine(Launcher):
    block_cells = 8192

    def __init__(self, job: Job, program: Program) -> None:
        super().__init__(job, program)
        self._lanes = program.selector.cpu_lanes
        self._driver = native.driver(self._lanes, job.traced)
        self._ints[layout.HOOK] = native.hook(program.source(self._lanes), self._lanes)

    def run(self, block: Block) -> None:
        job, lanes, cells = self.job, self._lanes, len(block.events)
        if block.starts is None:
            starts = np.tile(self.shared, (cells, 1))
            for row, values in self.own_rows(block).items():
                starts[:, row] = values
        else:
            starts = block.starts.numpy()
        work = _aligned(self.program.rows.count * lanes).reshape(-1, lanes)
        work[layout.HOME] = range(lanes)
        state, ints = np.zeros(layout.CELL_OF + lanes, np.int64), self.ints(block)
        state[[layout.FOCUS, layout.SWEEPS, layout.FAILED]] = (
            lanes,
            2_000 if block.starts is None else 100_000,
            -1,
        )
        addresses = [array.ctypes.data for array in (work, state, starts, self.reals, ints)]

        while (state[layout.ISSUED] < cells or state[layout.ACTIVE]) and not job.stop.is_set():
            began = time.perf_counter()
            self._driver(*addresses, block.out.data_ptr(), block.events.data_ptr())
            state[layout.SWEEPS] = paced(state[layout.SWEEPS], began)
            if block.starts is not None:
                state[layout.SWEEPS] += 256
                continue
            live = work[:, : state[layout.ACTIVE]]
            counts = live[layout.COUNT]
            for lane in [state[layout.FAILED], *np.flatnonzero(counts > job.max_events)]:
                if lane >= 0:
                    self.fail(block.cells.start + state[layout.CELL_OF + lane], work[:, lane])
            finished = state[layout.ISSUED] - state[layout.ACTIVE]
            block.done = finished + live[layout.RECORDED].sum() / len(job.times)
            # When every cell may be running away, a few lanes reach the limit far sooner than all.
            suspect = not finished and counts.max() > job.max_events / 32
            state[layout.FOCUS] = 4 if suspect else lanes


def _aligned(size: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    padded = np.zeros(size + _CACHE_LINE // 8)
    return padded[-padded.ctypes.data % _CACHE_LINE // 8 :][:size]
