"""Running blocks on worker threads, while the caller's thread shows progress and hears Ctrl-C."""

import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack

import torch

from torchssa.simulation.job import Block, Engine, Job, Sink
from torchssa.simulation.progress import progress_bar

#: Working memory for one block, in bytes.
CPU_BLOCK, DEVICE_BLOCK = 2**24, 2**30


def _blocks(cells: int, threads: int, most: int, offset: int) -> Iterator[slice]:
    """Blocks that shrink towards the end, so that threads finish together."""
    least = min(512, -(-cells // (4 * threads)) if cells > 1024 * threads else -(-cells // threads))
    first = 0
    while first < cells:
        share = cells if threads == 1 else max(least, (cells - first) // (2 * threads))
        last = min(cells, first + min(most, share))
        yield slice(offset + first, offset + last)
        first = last


def run(
    job: Job, engine: Engine, recording: Sink, threads: int, progress: bool | None,
    halt: threading.Event | None = None,
) -> None:  # fmt: skip
    """Another thread may set `halt`, which then does what Ctrl-C does on the main thread."""
    cells, on_cpu = len(recording.events), job.device.type == "cpu"
    room = (CPU_BLOCK if on_cpu else DEVICE_BLOCK) // (
        engine.bytes_per_cell + recording.bytes_per_cell
    )
    pending = list(_blocks(cells, threads, max(1, min(engine.block_cells, room)), job.first))[::-1]
    threads = min(threads, len(pending))
    finished = [0] * threads
    running: dict[int, Block] = {}
    # torch's current stream and inference mode belong to a thread.
    stream = torch.cuda.current_stream(job.device) if job.device.type == "cuda" else None

    def work(worker: int) -> None:
        with ExitStack() as context:
            context.enter_context(torch.inference_mode())
            if stream is not None:
                context.enter_context(torch.cuda.stream(stream))
            while not job.stop.is_set():
                try:
                    part = pending.pop()
                except IndexError:
                    return
                with recording.block(job, part) as running[worker]:
                    engine.run(running[worker])
                finished[worker] += len(running.pop(worker).events)

    with (
        progress_bar(f"Simulating {cells:,} cells", cells, progress) as show,
        ThreadPoolExecutor(threads) as pool,
    ):
        try:
            workers = {pool.submit(work, worker) for worker in range(threads)}
            while workers:
                ended, workers = wait(workers, timeout=0.1, return_when=FIRST_EXCEPTION)
                for future in ended:
                    future.result()
                if halt and halt.is_set():
                    raise CancelledError
                show(sum(finished) + sum(block.done for block in list(running.values())))
        finally:
            job.stop.set()
