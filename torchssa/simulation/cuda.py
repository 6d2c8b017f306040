"""The CUDA launcher. The kernel works on torch's memory, on torch's current stream."""

import functools
import pickle
import sys
import time
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from numba import cuda

from torchssa.simulation import cache, layout
from torchssa.simulation.job import Block, Job
from torchssa.simulation.launch import Launcher, paced
from torchssa.simulation.program import Program

_THREADS = 64
#: Numba warns about smaller grids. The spare threads return at once.
_LEAST_BLOCKS = 128
#: A launch adds this share to the bursts so far, or the least number. A cell that finishes leaves
#: its thread idle for the rest of a launch, so this bounds the idle share.
_GROWTH, _LEAST_BURSTS = 0.25, 16
#: Left alone the compiler takes more, and too few warps fit to hide a step's latency. A column of
#: more than `_MOST_ROWS` would spill too much under this limit.
_REGISTERS, _MOST_ROWS = 128, 80

# Numba caches only a function that is defined at the top of a real file.
_KERNEL = """

from torchssa.simulation.cuda_kernel import thread

run = thread(globals(), {kept}, {rows}, {recordable}, {traced})


def kernel(state, cells, unfinished, report, reals, ints, out, count, bursts):
    run(state, cells, unfinished, report, reals, ints, out, count, bursts)
"""


def kernel_source(program: Program, traced: bool) -> str:
    return program.source(1) + _KERNEL.format(
        rows=program.rows.count if program.selector.in_registers else 0,
        recordable=len(program.dynamics.species) if traced else len(program.rows.variables) - 1,
        traced=traced,
        kept=program.kept if program.selector.in_registers else 0,
    )


@functools.cache
def kernel_of(source: str, registers: int | None = None, cached: bool = True) -> Any:
    name = f"torchssa_cuda_{cache.key(source, str(registers))}"
    file, text = f"{name}.py", source.encode()
    on_disk = cached and (cache.read(file) == text or cache.write(file, text))
    module = sys.modules[name] = types.ModuleType(name)
    # Our own printer wrote this, from row numbers alone.
    exec(compile(source, str(cache.directory() / file), "exec"), vars(module))
    return cuda.jit(cache=on_disk, max_registers=registers)(module.kernel)


class CudaEngine(Launcher):
    block_cells = 1 << 21

    def __init__(self, job: Job, program: Program) -> None:
        super().__init__(job, program)
        large = program.selector.in_registers and program.rows.count > _MOST_ROWS
        self._recipe = kernel_source(program, job.traced), None if large else _REGISTERS
        self._kernel = kernel_of(*self._recipe)
        #: Scratch rows that are not in registers have to outlast a launch.
        self._scratch = 0 if program.selector.in_registers else program.rows.count - program.kept
        self.bytes_per_cell += 8 * self._scratch
        self.shared[layout.ACTION] = layout.BEGIN

    def run(self, block: Block) -> None:
        job, cells = self.job, len(block.events)
        upload = functools.partial(torch.as_tensor, device=job.device)
        lenient = block.starts is not None
        state = (
            upload(self.shared).repeat(cells, 1) if block.starts is None else block.starts.clone()
        )
        state = torch.nn.functional.pad(state, (0, self._scratch)) if self._scratch else state
        for row, values in {} if lenient else self.own_rows(block, job.device).items():
            state[:, row] = values
        out = block.out.view(torch.int64)
        reach = 1 + sum(
            (size - 1) * step for size, step in zip(out.shape, out.stride(), strict=True)
        )
        flat = out.as_strided([reach], [1]) if out.numel() else out.new_empty(1)
        queue, blank = torch.arange(cells, device=job.device), upload([0, cells, 0])
        spare, report = torch.empty_like(queue), torch.empty_like(blank)
        tensors = [state, queue, spare, report, upload(self.reals), upload(self.ints(block)), flat]

        count, bursts, so_far = cells, _LEAST_BURSTS * (8 if lenient else 1), 0
        with self._on_device(tensors) as (launch, arrays):
            while count and not job.stop.is_set():
                began = time.perf_counter()
                report.copy_(blank)
                launch(*arrays, count, bursts)
                count, failed, recorded = report.tolist()
                if failed < cells and not lenient:
                    self.fail(block.cells.start + failed, state[failed].cpu().numpy())
                block.done = cells - count + recorded / len(job.times)
                arrays[1], arrays[2] = arrays[2], arrays[1]
                so_far += bursts
                bursts = min(paced(bursts, began), max(_LEAST_BURSTS, int(_GROWTH * so_far)))
        block.events.copy_(state[:, layout.LOGGED if job.traced else layout.COUNT])
        if lenient:
            block.events.masked_fill_(state[:, layout.ACTION] == layout.FAIL, -1)

    @contextmanager
    def _on_device(self, tensors: list[torch.Tensor]) -> Iterator[tuple[Any, list[Any]]]:
        """A function that launches the kernel, and the tensors in the form that it takes."""
        device = self.job.device
        with cuda.gpus[device.index]:
            stream = cuda.external_stream(torch.cuda.current_stream(device).cuda_stream)

            def launch(*arguments: Any) -> None:
                blocks = max(_LEAST_BLOCKS, -(-arguments[-2] // _THREADS))
                try:
                    self._kernel[blocks, _THREADS, stream](*arguments)
                except (pickle.UnpicklingError, EOFError):
                    self._kernel.recompile()  # which forgets the damaged entry of the cache
                    self._kernel[blocks, _THREADS, stream](*arguments)
                except OSError:  # Numba could not write its cache
                    self._kernel = kernel_of(*self._recipe, cached=False)
                    self._kernel[blocks, _THREADS, stream](*arguments)

            yield launch, [cuda.as_cuda_array(tensor, sync=False) for tensor in tensors]
