"""Threads for short compiled tasks, and keeping torch's own out of their way."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch

from torchssa.simulation import resources


@contextmanager
def one_thread(wanted: bool) -> Iterator[None]:
    """On small tensors torch's threads cost more than they save: on a busy machine, far more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if wanted else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def in_threads(tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    """Tasks that release the GIL. The caller takes some too, since waking a thread is slow."""
    results: list[Any] = [None] * len(tasks)
    waiting = iter(list(enumerate(tasks)))

    def work() -> None:
        for index, task in waiting:
            results[index] = task()

    pool = _pool(os.getpid())
    others = [pool.submit(work) for _ in range(min(len(tasks), resources.cores()) - 1)]
    work()
    for other in others:
        if not other.cancel():
            other.result()
    return results


@functools.cache
def _pool(_: int) -> ThreadPoolExecutor:
    """One for each process: threads do not survive a fork."""
    return ThreadPoolExecutor(resources.cores())
