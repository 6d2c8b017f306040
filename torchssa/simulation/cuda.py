"""The CUDA launcher. The kernel works on torch's memory, on torch's current stream."""

import functools
import sys
import time
import types
from typing import Any

import torch
from numba import cuda

from torchssa.simulation import cache, layout
from torchssa.simulation.job import Block, Job
from torchssa.simulation.launch import Launcher, paced
from torchssa.simulation.program import Program

_THREADS = 128
#: Numba warns about smaller grids. The spare threads return at once.
_LEAST_BLOCKS = 128

# Numba caches only a function that is defined at the top of a real file.
_KERNEL = """

from torchssa.simulation.cuda_kernel import thread

run = thread(globals(), {kept}, {rows}, {recordable}, {traced})


def kernel(state, reals, ints, out, steps):
    run(state, reals, ints, out, steps)
"""


def kernel_source(program: Program, traced: bool) -> str:
    return program.source(1) + _KERNEL.format(
        rows=program.rows.count if program.selector.in_registers else 0,
        recordable=len(program.dynamics.species) if traced else len(program.rows.variables) - 1,
        traced=traced,
        kept=program.kept if program.selector.in_registers else 0,
    )


@functools.cache
def kernel_of(source: str) -> Any:
    name = f"torchssa_cuda_{cache.key(source)}"
    file, text = f"{name}.py", source.encode()
    on_disk = cache.read(file) == text or cache.write(file, text)
    module = sys.modules[name] = types.ModuleType(name)
    # Our own printer wrote this, from row numbers alone.
    exec(compile(source, str(cache.directory() / file), "exec"), vars(module))
    return cuda.jit(cache=on_disk)(module.kernel)


class CudaEngine(Launcher):
    block_cells = 1 << 21

    def __init__(self, job: Job, program: Program) -> None:
        super().__init__(job, program)
        self._kernel = kernel_of(kernel_source(program, job.traced))
        self.shared[layout.ACTION] = layout.BEGIN

    def run(self, block: Block) -> None:
        job, cells = self.job, len(block.events)
        upload = functools.partial(torch.as_tensor, device=job.device)
        state = upload(self.shared)[:, None].repeat(1, cells)
        for row, values in self.own_rows(block).items():
            state[row] = upload(values)
        out = block.out.view(torch.int64)
        reach = 1 + sum(
            (size - 1) * step for size, step in zip(out.shape, out.stride(), strict=True)
        )
        flat = out.as_strided([reach], [1]) if out.numel() else out.new_empty(1)
        tensors = state, upload(self.reals), upload(self.ints(block)), flat

        steps = 256
        while not job.stop.is_set():
            began = time.perf_counter()
            self._launch(tensors, cells, steps)
            action, counts = state[layout.ACTION], state[layout.COUNT]
            failed = (action == layout.FAIL) | (counts > job.max_events)
            failures, recorded = torch.stack([failed.sum(), state[layout.RECORDED].sum()]).tolist()
            if failures:
                cell = int(failed.nonzero()[0])
                self.fail(block.cells.start + cell, state[:, cell].cpu().numpy())
            block.done = recorded / len(job.times)
            if recorded == cells * len(job.times):
                block.events.copy_(state[layout.LOGGED] if job.traced else counts)
                return
            steps = paced(steps, began)

    def _launch(self, tensors: tuple[torch.Tensor, ...], cells: int, steps: int) -> None:
        device = self.job.device
        with cuda.gpus[device.index]:
            stream = cuda.external_stream(torch.cuda.current_stream(device).cuda_stream)
            arrays = [cuda.as_cuda_array(tensor, sync=False) for tensor in tensors]
            self._kernel[max(_LEAST_BLOCKS, -(-cells // _THREADS)), _THREADS, stream](
                *arrays, steps
            )
