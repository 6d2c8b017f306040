"""`join`: the shards of a run, put together."""

import functools
import os
from collections.abc import Generator, Iterable
from dataclasses import replace
from pathlib import Path

from torchssa.data.cohort import Cohort, Run, Shard
from torchssa.data.cohort_summary import Summary, pooled
from torchssa.formats.cohort_writer import CohortWriter
from torchssa.formats.results import load, saved_run
from torchssa.formats.stored import StoredCohort
from torchssa.formats.streaming import write_all
from torchssa.formats.workspace import workspace
from torchssa.model.errors import DataError
from torchssa.simulation.parts import Rows, narrowed


def join(
    shards: Iterable[str | os.PathLike[str]], out: str | os.PathLike[str] | None = None
) -> Cohort | Summary:
    """The result of a whole run, from the files of all its shards, in any order.

    Args:
        shards: Written by `simulate` or `summarise` with `shard=`.
        out: The file for the result. Cells need one, and stream to it as in `simulate`.
    """
    if isinstance(shards, str | os.PathLike):
        shards = [shards]
    paths = []
    for shard in shards:
        if not isinstance(shard, str | os.PathLike):
            raise DataError(f"join takes the names of files, not {shard!r:.80}.")
        paths.append(Path(shard).expanduser())
    paths, run, whole = _in_order(paths)
    if isinstance(out, str | os.PathLike) and Path(out).expanduser().resolve() in [
        path.resolve() for path in paths
    ]:
        raise DataError(f"{out} is one of the shards. Write to another name.")
    first = load(paths[0], lazy=True)
    if isinstance(first, Summary):
        summary = replace(functools.reduce(pooled, map(load, paths[1:]), first), run=run)
        if out is not None:
            summary.save(out)
        return summary
    if out is None:
        raise DataError("joining cells needs a file for the result. Give out= (--out).")
    with workspace(out) as space:
        space.claim(f"{whole.key} joined", run.max_events)
        writer = CohortWriter(space, run, first.times.numpy(), whole.cells)
        writer.require_room(len(first.species))
        write_all(writer, _rows(paths, run, writer.done), len(first.species))
        space.finish()
        return load(space.target, lazy=True)


def _in_order(paths: list[Path]) -> tuple[list[Path], Run, Shard]:
    """The files by their numbers, the whole run, and one of its shards."""
    if not paths:
        raise DataError("there are no shards to join.")
    found: dict[int, Path] = {}
    runs = [saved_run(path) for path in paths]
    for path, run in zip(paths, runs, strict=True):
        shard, first = run.shard, runs[0].shard
        if not shard or not first:
            raise DataError(f"{path} is not a shard. Write shards with shard= (--shard i/n).")
        if (shard.key, shard.count) != (first.key, first.count):
            raise DataError(
                f"{path} and {paths[0]} are shards of different runs: their models, settings, "
                "seeds, versions or numbers of shards differ."
            )
        if shard.index in found:
            raise DataError(
                f"shard {shard.index}/{shard.count} is given twice: {found[shard.index]} and "
                f"{path}. Leave one out."
            )
        found[shard.index] = path
    assert first
    if missing := [str(index) for index in range(1, first.count + 1) if index not in found]:
        listed = ", ".join(missing[:20]) + ", ..." * (len(missing) > 20)
        raise DataError(f"of {first.count} shards, these are missing: {listed}. Run them first.")
    whole = replace(runs[0], shard=None, max_events=max(run.max_events for run in runs))
    return [found[index] for index in sorted(found)], whole, first


def _rows(paths: list[Path], run: Run, done: int) -> Generator[Rows, None, None]:
    for path in paths:
        shard = StoredCohort(path, run)
        for rows in shard.rows(done):
            yield {name: narrowed(values) for name, values in rows.items()}
        done = max(0, done - shard.cells)
