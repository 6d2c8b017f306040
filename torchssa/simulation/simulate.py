"""`simulate`: from a model and output times to a `Cohort`."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from torchssa.data.cohort import Cohort, Run
from torchssa.model.model import Model
from torchssa.simulation import arguments
from torchssa.simulation.plan import Plan
from torchssa.simulation.recording import Recording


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
        threads: CPU threads. By default all cores.
        max_events: The most reactions that one cell may fire: 1e8, or 1e6 for "torch".
        progress: Show a progress bar. By default on long runs in a terminal or notebook.
    """
    grid = arguments.output_times(times)
    plan = Plan(model, cells, seed, device, parameters, initial, method, threads, max_events)
    names = arguments.recorded_names(model, record)
    plan.require_memory(len(grid) * len(names), f"{len(grid):,} times x {len(names):,} species")
    recording = Recording(model, names, plan.cells, len(grid), plan.device)
    plan.execute(grid, recording.columns, recording, progress)

    per_cell = {name: bool(value.ndim) for name, value in plan.given.items()}
    run = Run(
        model, plan.seed, plan.method, str(plan.device), plan.max_events, per_cell, plan.stationary
    )
    axis = torch.tensor(grid, device=plan.device)
    return Cohort(axis, recording.values, recording.events, plan.extrinsic(), run)
