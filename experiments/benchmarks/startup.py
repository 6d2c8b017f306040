"""Time to the first result, peak memory, and how soon Ctrl-C stops a run. Each is a new process."""

import os
import subprocess
import sys
import tempfile

from timing import header, machine, row

PRELUDE = """
import os, resource, signal, threading, time
import numpy as np, torch, torchssa as ts
hog1, times = ts.load_model("hog1"), np.linspace(0, 2000, 101)
def timed(model, **options):
    began = time.perf_counter()
    ts.simulate(model, times, 1000, seed=1, **options)
    print(f"{time.perf_counter() - began:.2f} s")
"""
OTHER = """
lines = [line.replace("+ STL1", "+ 2 STL1") for line in hog1.sections["reactions"]]
other = hog1.replace(reactions=lines)
"""
MEMORY = """
ts.simulate(hog1, times, 10).to_xarray()
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
cohort = ts.simulate(hog1, times, {cells}, record={record})
size = cohort.to_xarray().drop_vars("cell").nbytes
grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
print(f"{{grown / 1e6:,.0f}} MB for a result of {{size / 1e6:,.0f}} MB")
"""
INTERRUPT = """
signal.signal(signal.SIGINT, signal.default_int_handler)
ts.simulate(hog1, times, 10)
threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
began = time.perf_counter()
try:
    ts.simulate(hog1, times, 2_000_000, record="STL1")
except KeyboardInterrupt:
    print(f"{time.perf_counter() - began - 1:.2f} s")
"""
CASES = {
    "the first call ever, which compiles the driver too": "timed(hog1)",
    "a new 12-reaction model": OTHER + "timed(other)",
    "that model in a later process": OTHER + "timed(other)",
    "a second call, with other rates": (
        "ts.simulate(hog1, times, 1); timed(hog1, parameters={'c3': 0.2})"
    ),
    "peak memory added, 200,000 cells": MEMORY.format(cells=200_000, record=None),
    "peak memory added, 500,000 cells, one species": MEMORY.format(cells=500_000, record="'STL1'"),
    "Ctrl-C to the prompt": INTERRUPT,
}


def main():
    machine()
    header("hog1, 101 output times", "measured")
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TORCHSSA_CACHE": cache}
        for label, script in CASES.items():
            command = [sys.executable, "-c", PRELUDE + script]
            row(label, subprocess.check_output(command, env=environment, text=True).strip())


if __name__ == "__main__":
    main()
