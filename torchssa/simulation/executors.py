"""Handing an order's parts to an executor, a few at a time, and taking them back in order."""

import functools
import os
import pickle
import secrets
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import torch

from torchssa.data.cohort_summary import Summary
from torchssa.model.errors import Error, SimulationError
from torchssa.simulation import resources
from torchssa.simulation.order import Order
from torchssa.simulation.parts import Rows, rows_of, tallies_of
from torchssa.simulation.population import from_page_start
from torchssa.simulation.progress import progress_bar
from torchssa.simulation.threads import one_thread
from torchssa.version import __version__

#: The bytes of all the parts that have been asked for and not yet taken.
IN_FLIGHT = 2**28
#: The bytes of results at full width: in a worker, in all of this process's, and on a card.
CPU_PIECE, CPU_PIECES, DEVICE_PIECE = 2**26, 2**29, 2**30
#: How long a part should last, in seconds: Ctrl-C cannot reach one in another process.
PART_SECONDS = 0.5
#: The fewest cells that keep a worker's vector lanes, tensor operations or card busy.
LEAST_LANES, LEAST_TENSOR, LEAST_CARD = 256, 2**14, 2**21

_Task = Callable[[Order, range, threading.Event | None], Any]


class Workers:
    """An executor at work on one order, which `order` holds in its settled form."""

    def __init__(self, order: Order, executor: Executor | None, progress: bool | None) -> None:
        if executor is not None and not isinstance(executor, Executor):
            hint = " Give client.get_executor()." * hasattr(executor, "get_executor")
            raise SimulationError(
                f"executor must be a concurrent.futures.Executor, not {executor!r:.60}.{hint}"
            )
        self._executor, self._progress, self._halt = executor, progress, threading.Event()
        self._distant = not isinstance(executor, ThreadPoolExecutor | None)
        if not self._distant:
            order = replace(order, device=str(resources.usable_device(order.device)))
        self.order = order
        if order.on_cpu or not self._distant:
            settled = order.settle()
        else:
            future = self._submit(executor, _settle, range(order.cells), self._parcel())
            try:
                settled = self._result(future, lambda: None)[0]
            finally:
                future.cancel()
        if settled["method"] == "torch" != order.method:
            warnings.warn(
                f"Using the much slower method='torch': {order.device} has no compiled kernel "
                "here. For CUDA, install the 'cuda' extra.",
                stacklevel=3,
            )
        compiled = settled["method"] != "torch"
        self._own_threads = (order.threads or resources.cores()) if order.on_cpu and compiled else 1
        self._least = LEAST_CARD if not order.on_cpu else LEAST_LANES if compiled else LEAST_TENSOR
        sharing = 1 if self._distant else _worker_count(executor) if executor else self._own_threads
        piece = min(CPU_PIECE, CPU_PIECES // sharing) if order.on_cpu else DEVICE_PIECE
        threads = (order.threads or 1) if executor else 1
        self.order = replace(order, **settled, threads=threads, piece_bytes=piece)

    def rows(self, done: int = 0) -> Generator[Rows, None, None]:
        """The order's cells after the first `done`."""
        with closing(self._parts(rows_of, done)) as parts:
            for _, pieces in parts:
                yield from pieces

    def summaries(self, done: int = 0) -> Generator[Summary, None, None]:
        """A summary of each part of the order's cells after the first `done`."""
        times, run = torch.tensor(self.order.times), self.order.run()
        with closing(self._parts(tallies_of, done)) as parts:
            for cells, tallies in parts:
                events = tallies.pop("")
                yield Summary(times, tallies, len(cells), events, run)

    def _parts(self, task: _Task, done: int) -> Any:
        span, parcel = self.order.span, self._parcel()
        rest, waiting = span[done:], deque[tuple[range, Future[Any]]]()
        size, weight, widest = self._least, 0 if self.order.bins else self.order.bytes_per_cell, 0
        workers, recount = 1, 0.0
        title = f"Simulating {len(span):,} cells"
        with self._pool() as pool, progress_bar(title, len(span), self._progress) as show:
            try:
                while rest or waiting:
                    if time.monotonic() >= recount:
                        workers, recount = _worker_count(pool), time.monotonic() + 2
                    window = 2 * workers + 2
                    least = min(max(self._least, size // 10), -(-len(span) // workers))
                    most = max(1, IN_FLIGHT // (window * weight)) if weight else len(span)
                    while rest and len(waiting) < window:
                        # Parts shrink towards the end, so that workers finish together.
                        cells = min(most, max(least, min(size, len(rest) // (2 * workers))))
                        part, rest = rest[:cells], rest[cells:]
                        waiting.append((part, self._submit(pool, task, part, parcel)))
                    result, seconds = self._result(waiting[0][1], functools.partial(show, done))
                    part = waiting.popleft()[0]
                    size = int(len(part) * PART_SECONDS / max(seconds, 1e-3))
                    if weight:
                        taken = sum(values.nbytes for rows in result for values in rows.values())
                        weight = widest = max(widest, taken // len(part))
                    done += len(part)
                    show(done)
                    yield part, result
            finally:
                self._halt.set()
                for _, future in waiting:
                    future.cancel()

    @contextmanager
    def _pool(self) -> Iterator[Executor]:
        if self._executor:
            yield self._executor
        else:
            with ThreadPoolExecutor(self._own_threads) as pool:
                yield pool

    def _parcel(self) -> bytes:
        """The order without its given values. A worker unpacks it, and parses its model, once."""
        if not self._distant:
            return b""
        pickler: Any = sys.modules.get("cloudpickle", pickle)
        try:
            return pickler.dumps(replace(self.order, given={}, spare=[]))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise SimulationError(
                f"the model cannot be sent to a worker ({error}). Define its distributions in a "
                "module that the workers can import."
            ) from None

    def _submit(self, pool: Any, task: _Task, cells: range, parcel: bytes) -> Future[Any]:
        own = self.order.only(cells)
        with self._reporting():
            if not self._distant:
                return pool.submit(_timed, task, own, cells, self._halt)
            # Dask takes equal calls for one task, which cancelling either would end.
            sender = __version__, os.getpid(), secrets.token_hex(8)
            return pool.submit(_at_a_distance, sender, task, parcel, own.given, cells)

    def _result(self, future: Future[Any], tick: Callable[[], None]) -> Any:
        while not future.done():
            tick()
            wait([future], timeout=0.1)
        with self._reporting():
            return future.result()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, Error) or not self._executor:
                raise
            cause = f"{type(error).__name__}: {str(error).strip():.300}".removesuffix(": ")
            raise SimulationError(
                f"the executor failed ({cause}). Check that its workers are running, and have "
                "torchssa and enough memory. A run with out= (--out) resumes when it is repeated."
            ) from error


def _worker_count(executor: Any) -> int:
    """`Executor` has no public way to ask, so one of an unknown kind is taken for this machine."""
    if hasattr(executor, "_max_workers"):
        return executor._max_workers
    try:
        return max(1, sum(executor._client.nthreads().values()))
    except Exception:  # if it is a cluster that has gone, its futures say so
        return resources.cores()


def _settle(order: Order, _: range, halt: threading.Event | None) -> dict[str, Any]:
    return order.settle(halt)


def _timed(task: _Task, order: Order, cells: range, halt: threading.Event | None) -> Any:
    began = time.perf_counter()
    return task(order, cells, halt), time.perf_counter() - began


_unpacked = functools.lru_cache(2)(pickle.loads)


def _at_a_distance(
    sender: tuple[str, int, str], task: _Task, parcel: bytes, given: Any, cells: range
) -> Any:
    if sender[0] != __version__:
        raise SimulationError(
            f"a worker has torchssa {__version__}, not {sender[0]}. Install the same everywhere."
        )
    order = replace(_unpacked(parcel), given=given, given_from=from_page_start(cells).start)
    # torch's own threads would crowd the other workers, and can hang after a fork.
    with one_thread(sender[1] != os.getpid()):
        return _timed(task, order, cells, None)
