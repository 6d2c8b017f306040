"""`simulate` and `summarise`: from a model and output times to a `Cohort` or its `Summary`."""

import functools
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch

from torchssa.data.cohort import Cohort
from torchssa.data.cohort_summary import Summary, default_bins, pooled
from torchssa.model.model import Model
from torchssa.simulation import arguments, resources
from torchssa.simulation.executors import Workers
from torchssa.simulation.order import Order
from torchssa.simulation.parts import gathered
from torchssa.simulation.plan import Plan

_TOO_LARGE = (
    "Or stream the cells to a file with out= (--out cohort.nc), or keep only their statistics "
    "with summarise() (--summary)."
)


def simulate(
    model: Model,
    times: Any,
    cells: int | None = None,
    *,
    seed: int | None = None,
    device: str | torch.device = "cpu",
    parameters: Mapping[str, Any] | None = None,
    initial: Mapping[str, Any] | str | None = None,
    record: str | Iterable[str] | None = None,
    method: str = "auto",
    threads: int | None = None,
    max_events: float | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
    out: str | os.PathLike[str] | None = None,
    shard: tuple[int, int] | None = None,
) -> Cohort:
    """Simulate independent cells exactly, each from time 0.

    Args:
        model: From `load_model` or `Model`.
        times: Increasing output times. They have no effect on the paths.
        cells: How many. By default the length of any per-cell values, or else 1,000.
        seed: Fixes every cell. By default a fresh one, which the cohort keeps.
        device: Where to simulate, and where the result lives.
        parameters: Name -> a number, or one value for each cell. A varying name stops varying.
        initial: The same for initial counts. Or "stationary": each cell starts from the stationary
            distribution of its own reactions, as they are at time 0.
        record: The species and derived quantities to keep. By default all.
        method: "generated" or "table" forces that selector; "torch" uses tensor operations only.
        threads: CPU threads. By default all cores, or one for each task of an executor.
        max_events: The most reactions that one cell may fire: 1e8, or 1e6 for "torch".
        progress: Show a progress bar. By default on long runs in a terminal or notebook.
        executor: Simulates the cells in parts, on its threads, processes or machines.
        out: A netCDF file to stream the cells to. The same call resumes a run that was stopped.
            The cohort that is returned reads from the file, onto the CPU, when it is asked.
        shard: (i, n) simulates only the i-th of n shares of the cells, from 1, for `join`.
    """
    if executor is not None or out is not None or shard is not None:
        order = Order.of(
            model, times, cells, seed, device, parameters, initial, record, method, threads,
            max_events, shard,
        )  # fmt: skip
        if out is None:
            return _in_parts(order, executor, progress)
        from torchssa.formats.streaming import stream_cohort

        return stream_cohort(order, out, executor, progress)
    grid = arguments.output_times(times)
    plan = Plan(model, cells, seed, device, parameters, initial, method, threads, max_events)
    names = arguments.recorded_names(model, record)
    plan.require_memory(len(grid) * len(names), _shape(len(grid), len(names)), _TOO_LARGE)
    return plan.cohort(grid, names, progress)


def summarise(
    model: Model,
    times: Any,
    cells: int | None = None,
    *,
    bins: int | None = None,
    seed: int | None = None,
    device: str | torch.device = "cpu",
    parameters: Mapping[str, Any] | None = None,
    initial: Mapping[str, Any] | str | None = None,
    record: str | Iterable[str] | None = None,
    method: str = "auto",
    threads: int | None = None,
    max_events: float | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
    out: str | os.PathLike[str] | None = None,
    shard: tuple[int, int] | None = None,
) -> Summary:
    """The means, variances and histograms of the cells that `simulate` gives, without the cells.

    Args:
        bins: The most bins in a histogram: 4,096, or fewer for many times and species.
        out: A netCDF file for the summary. The same call resumes a run that was stopped.

    The other keywords are `simulate`'s.
    """
    order = Order.of(
        model, times, cells, seed, device, parameters, initial, record, method, threads,
        max_events, shard,
    )  # fmt: skip
    shape = len(order.times), len(order.names)
    bins = default_bins(*shape) if bins is None else arguments.whole(bins, "bins", 2, 2**24)
    size, what = 8 * shape[0] * shape[1] * bins, f"up to {bins:,} bins x {_shape(*shape)}"
    resources.require_memory(size, what, torch.device("cpu"), "Or ask for fewer bins.")
    order = replace(order, bins=bins)
    if out is None:
        with closing(Workers(order, executor, progress).summaries()) as parts:
            return functools.reduce(pooled, parts)
    from torchssa.formats.streaming import stream_summary

    return stream_summary(order, out, executor, progress)


def _in_parts(order: Order, executor: Executor | None, progress: bool | None) -> Cohort:
    cells = len(order.span)
    shape = f"{cells:,} cells x {_shape(len(order.times), len(order.names))}"
    # The workers may have cards where this machine has none.
    lacking = order.device.startswith("cuda") and not torch.cuda.is_available()
    home = resources.usable_device("cpu" if lacking else order.device)
    for device in {home, torch.device("cpu")}:
        resources.require_memory(cells * order.bytes_per_cell, shape, device, _TOO_LARGE)
    workers = Workers(order, executor, progress)
    with closing(workers.rows()) as parts:
        return gathered(workers.order, parts, home)


def _shape(times: int, names: int) -> str:
    return f"{times:,} times x {names:,} species"
