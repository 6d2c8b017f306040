"""Timing and reporting that the benchmarks share."""

import platform
import re
import time
from pathlib import Path

import torch

import torchssa as ts


def fastest(*functions, repeats=5):
    """Each function's shortest time and last result. They take turns, so drift hits all alike."""
    seconds, results = [float("inf")] * len(functions), [None] * len(functions)
    for _ in range(repeats):
        for index, function in enumerate(functions):
            results[index] = None
            began = time.perf_counter()
            results[index] = function()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            seconds[index] = min(seconds[index], time.perf_counter() - began)
    return list(zip(seconds, results, strict=True))


def events_of(model, times, cells, **options):
    """A function that simulates, and returns the number of events."""
    ts.simulate(model, times[:2], 8, seed=0, **options)
    return lambda: int(ts.simulate(model, times, cells, seed=1, **options).events.sum())


def header(*columns):
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def machine():
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    processor = f"{names[0]}, {len(names)} cores" if names else platform.processor()
    vectors = torch.backends.cpu.get_cpu_capability()
    print(
        f"{processor}, {vectors}; Python {platform.python_version()}, torch {torch.__version__}\n"
    )
