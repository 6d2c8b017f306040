"""A CUDA card: events a second beside `method="torch"` and all CPU cores, and time to a result."""

import os
import subprocess
import sys
import tempfile

import numpy as np
import torch
from networks import NETWORKS
from timing import events_of, fastest, header, machine, row

import torchssa as ts

HOG1, TIMES = ts.load_model("hog1"), np.linspace(0, 2000, 101)
FIRST_RESULT = """
import time, numpy as np, torch, torchssa as ts
model, times = ts.load_model("hog1"), np.linspace(0, 2000, 101)
torch.zeros(1, device="cuda").item()
began = time.perf_counter()
ts.simulate(model, times, 1000, seed=1, device="cuda").events.sum().item()
print(f"{time.perf_counter() - began:.2f}")
"""


def cascade(genes):
    """Each gene's protein switches the next gene on: five reactions a gene."""
    reactions = []
    for j in range(genes):
        reactions += [
            f"Off{j} + P{j} -> On{j} + P{j} : 0.1",
            f"On{j} -> Off{j} : 1",
            f"On{j} -> On{j} + P{(j + 1) % genes} : 20",
            f"<-> P{j} : 1, 1",
        ]
    species = {f"Off{j}": 1 for j in range(genes)}
    return ts.Model(name=f"{genes} genes in a ring", reactions=reactions, species=species)


def rate(*arguments, repeats, **options):
    ((seconds, events),) = fastest(events_of(*arguments, **options), repeats=repeats)
    return events / seconds


def hog1():
    header("cells", "recorded", "kernel", "CPU cores")
    for cells, record in ((50_000, None), (1_000_000, None), (1_000_000, "STL1")):
        kernel = rate(HOG1, TIMES, cells, record=record, repeats=5, device="cuda")
        cpu = rate(HOG1, TIMES, cells, record=record, repeats=2)
        row(f"{cells:,}", record or "all", f"{kernel:.2e}", f"{cpu:.2e}")


def beside_torch():
    """The slowest table by far: `method="torch"` takes half a minute for the smaller cohort."""
    header("cells", "kernel", "torch", "ratio")
    for cells in (50_000, 1_000_000):
        kernel = rate(HOG1, TIMES, cells, repeats=5, device="cuda")
        tensors = rate(HOG1, TIMES, cells, repeats=1, device="cuda", method="torch")
        row(f"{cells:,}", f"{kernel:.2e}", f"{tensors:.2e}", f"{kernel / tensors:.0f}")


def others():
    header("network", "reactions", "method", "cells", "card", "CPU cores")
    for model, end, method, cells in (
        (*NETWORKS["telegraph"], "generated", 1_000_000),
        (*NETWORKS["phosphorylation"], "generated", 200_000),
        (cascade(100), 20, "table", 20_000),
    ):
        arguments = model, np.linspace(0, end, 101), cells
        options = {"method": method, "record": next(iter(model.species)), "repeats": 2}
        rates = (rate(*arguments, device=device, **options) for device in ("cuda", "cpu"))
        row(model.name, len(model.reactions), method, f"{cells:,}", *(f"{r:.2e}" for r in rates))


def first_result():
    header("1,000 Hog1 cells, in a new process", "seconds")
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TORCHSSA_CACHE": cache}
        for label in ("the first call ever", "with the kernel in the cache"):
            command = [sys.executable, "-c", FIRST_RESULT]
            row(label, subprocess.check_output(command, env=environment, text=True).strip())


def main():
    print(torch.cuda.get_device_name())
    machine()
    for table in (hog1, others, first_result, beside_torch):
        table()
        print()


if __name__ == "__main__":
    main()
