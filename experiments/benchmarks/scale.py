"""Hog1 cohorts past memory and past one process, with all 10 species at 101 times.

    python scale.py stream [CELLS]   to a file and to a summary, beside the run in memory
    python scale.py dask [CELLS]     one and two local Dask workers of one thread, and their client

Files go to the temporary folder (TMPDIR), and ten million cells take 12 GB there.
"""

import functools
import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from timing import fastest, header, machine, row

import torchssa as ts

TIMES = np.linspace(0, 2000, 101)
#: The run in memory takes 8 kB a cell, so it is measured on no more than this.
MOST_IN_MEMORY = 500_000
DASK_CASES = ("summarise", None), ("in memory", "STL1"), ("out=", "STL1"), ("out=", None)


def run(kind, cells, folder, **options):
    """The number of bytes written. Each file is kept, since deleting it would take time."""
    out = Path(folder, "cohort.nc") if kind == "out=" else None
    verb = ts.summarise if kind == "summarise" else ts.simulate
    verb(ts.load_model("hog1"), TIMES, cells, seed=1, out=out, progress=False, **options)
    size = out.stat().st_size if out else 0
    if out:
        out.rename(out.with_name(f"{len(list(Path(folder).iterdir()))}.nc"))
    return size


def alone(kind, cells, repeats):
    """Seconds, bytes written and peak memory. It is called in a fresh process."""
    with tempfile.TemporaryDirectory() as folder:
        run(kind, 1000, folder)
        ((seconds, size),) = fastest(lambda: run(kind, cells, folder), repeats=repeats)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, size, peak * (1 if sys.platform == "darwin" else 1024)


def stream(cells=10_000_000):
    header("result", "cells", "seconds", "cells a second", "of in memory", "peak GB", "file GB")
    few, rates = min(cells, MOST_IN_MEMORY), []
    cases = ("in memory", few, 3), ("out=", cells, 1), ("summarise", min(cells, 2 * few), 1)
    for kind, size, repeats in cases:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, written, peak = pool.submit(alone, kind, size, repeats).result()
        rates.append(size / seconds)
        speed = f"{seconds:.1f}", f"{rates[-1]:,.0f}", f"{rates[-1] / rates[0]:.0%}"
        row(kind, f"{size:,}", *speed, f"{peak / 1e9:.2f}", f"{written / 1e9:.2f}")


def on_dask(workers, cells):
    """The seconds of each case."""
    from distributed import Client

    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with Client(n_workers=workers, threads_per_worker=1, **quiet) as client:
        for kind, record in DASK_CASES:
            with tempfile.TemporaryDirectory() as folder:
                options = {"folder": folder, "record": record, "executor": client.get_executor()}
                run(kind, 5_000, **options)
                yield fastest(functools.partial(run, kind, cells, **options), repeats=1)[0][0]


def dask(cells=2_000_000):
    header("result", "species", "cells", "one worker, s", "two workers, s", "ratio")
    seconds = [list(on_dask(workers, cells)) for workers in (1, 2)]
    for (kind, record), one, two in zip(DASK_CASES, *seconds, strict=True):
        row(kind, record or "all", f"{cells:,}", f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}")


if __name__ == "__main__":
    machine()
    for name in sys.argv[1:2] or ("stream", "dask"):
        {"stream": stream, "dask": dask}[name](*(int(float(text)) for text in sys.argv[2:]))
        print()
