"""Runs with `out=`: parts go to a workspace as they come, and the same call resumes."""

import os
import time
from collections.abc import Generator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, Protocol

from torchssa.data.cohort import Run
from torchssa.data.cohort_summary import Summary, pooled
from torchssa.formats.cohort_writer import CohortWriter
from torchssa.formats.files import rename
from torchssa.formats.results import load, saved_run, write_netcdf
from torchssa.formats.stored import StoredCohort
from torchssa.formats.workspace import Workspace, workspace
from torchssa.model.errors import DataError
from torchssa.simulation.executors import Workers
from torchssa.simulation.order import Order

#: Seconds between commits, and more for each recorded name, whose last chunk a commit rewrites.
INTERVAL, INTERVAL_A_NAME = 4.0, 0.02


class Writer(Protocol):
    def append(self, part: Any, /) -> None: ...

    def commit(self) -> None: ...

    def close(self) -> None: ...


def stream_cohort(
    order: Order, out: str | os.PathLike[str], executor: Executor | None, progress: bool | None
) -> StoredCohort:
    with workspace(out) as space:
        workers = _claimed(space, order, executor, progress)
        writer = CohortWriter(space, workers.order.run(), order.times, len(order.span))
        writer.require_room(len(order.names))
        write_all(writer, workers.rows(writer.done), len(order.names))
        space.finish()
        return load(space.target, lazy=True)


def stream_summary(
    order: Order, out: str | os.PathLike[str], executor: Executor | None, progress: bool | None
) -> Summary:
    with workspace(out) as space:
        workers = _claimed(space, order, executor, progress)
        writer = _SummaryWriter(space)
        done = writer.summary.cells if writer.summary else 0
        write_all(writer, workers.summaries(done), len(order.names))
        assert writer.summary
        writer.summary.save(space.path)
        space.forget()
        return writer.summary


def _claimed(
    space: Workspace, order: Order, executor: Executor | None, progress: bool | None
) -> Workers:
    if space.saved and not order.seeded and not space.saved.get("seeded", True):
        order = replace(order, seed=space.saved["seed"])
    workers = Workers(order, executor, progress)
    order = workers.order
    key = f"{order.key()} {order.shard}"
    space.claim(key, order.max_events, seed=order.seed, seeded=order.seeded)
    if order.shard and space.target.exists():
        _spare_other_shards(space, order.run())
    return workers


def _spare_other_shards(space: Workspace, run: Run) -> None:
    ours, theirs = run.shard, None
    with suppress(DataError):
        theirs = saved_run(space.target).shard
    if ours and theirs and ours.key == theirs.key and ours.index != theirs.index:
        raise DataError(
            f"{space.path} is shard {theirs.index}/{theirs.count} of this run. Give each shard "
            "a name of its own."
        )


def write_all(writer: Writer, parts: Generator[Any, None, None], names: int) -> None:
    """If the parts stop early, by an error or Ctrl-C, those so far are committed."""
    sound = True

    def step(action: Any, *arguments: Any) -> None:
        nonlocal sound
        if sound:
            sound = False
            action(*arguments)
            sound = True

    # Ctrl-C reaches only the main thread, so on another one it never cuts a step short.
    with closing(writer), ThreadPoolExecutor(1) as thread:
        interval = INTERVAL + INTERVAL_A_NAME * names
        due = time.monotonic() + interval / 8
        try:
            with closing(parts):
                for part in parts:
                    thread.submit(step, writer.append, part).result()
                    if time.monotonic() >= due:
                        thread.submit(step, writer.commit).result()
                        due = time.monotonic() + interval
        finally:
            thread.submit(step, writer.commit).result()


class _SummaryWriter:
    """The workspace's data are the summary of the cells so far."""

    def __init__(self, space: Workspace) -> None:
        self._space = space
        self.summary: Summary | None = load(space.data) if space.data.exists() else None
        self._committed = self.summary

    def append(self, part: Summary) -> None:
        self.summary = pooled(self.summary, part)

    def commit(self) -> None:
        if self.summary is not self._committed:
            fresh = self._space.folder / ".summary.partial"
            write_netcdf(self.summary, fresh)
            self._space.commit()
            rename(fresh, self._space.data)
            self._committed = self.summary

    def close(self) -> None:
        """Nothing is open between commits."""
