"""`simulate_paths`: every event of every cell, from the same loop and streams as `simulate`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from torchssa.data.paths import Paths
from torchssa.model.errors import SimulationError
from torchssa.model.expression import symbol
from torchssa.model.model import Model
from torchssa.simulation import arguments
from torchssa.simulation.job import Block, Job
from torchssa.simulation.plan import Plan


class _Log:
    """Without `lengths` it only counts each cell's rows, writing them all to one scratch row."""

    bytes_per_cell = 0

    def __init__(self, plan: Plan, lengths: torch.Tensor | None = None) -> None:
        self.events = torch.zeros(plan.cells, dtype=torch.int64, device=plan.device)
        self._width, self._counting = 1 + len(plan.model.species), lengths is None
        self.offsets = torch.cat(
            [self.events[:1], (self.events if lengths is None else lengths).cumsum(0)]
        )
        self.rows = self.events.new_empty(int(self.offsets[-1]), 1, self._width)
        self._firsts = self.offsets.cpu().double().numpy()

    @contextmanager
    def block(self, job: Job, cells: slice) -> Iterator[Block]:
        out = self.rows
        if self._counting:
            out = out.new_empty(self._width).as_strided((1, 1, self._width), (0, 0, 1))
        yield Block(cells, out, self.events[cells], self._firsts[cells])


def simulate_paths(
    model: Model,
    t_end: float,
    cells: int | None = None,
    *,
    seed: int | None = None,
    device: str | torch.device = "cpu",
    parameters: Mapping[str, Any] | None = None,
    initial: Mapping[str, Any] | str | None = None,
    method: str = "auto",
    threads: int | None = None,
    max_events: float | None = None,
    progress: bool | None = None,
) -> Paths:
    """Simulate cells from time 0 to `t_end`, keeping every jump. The keywords are `simulate`'s.

    A parameter that does not vary in the model, and is given for each cell, is kept as a condition.
    """
    end = arguments.output_times(t_end)
    if len(end) != 1 or end[0] == 0:
        raise SimulationError(f"t_end must be one time after 0, not {t_end!r:.60}.")
    plan = Plan(model, cells, seed, device, parameters, initial, method, threads, max_events)
    if plan.method == "torch":
        raise SimulationError("method='torch' does not record paths. Use a compiled kernel.")
    plan.require_memory(2 + len(model.species), "their first rows")
    species = [symbol(name) for name in model.species]
    # A seed fixes each path, so a first run can measure the room that a second one fills.
    count = _Log(plan)
    plan.execute(end, species, count, progress, traced=True)
    rows = float(count.events.double().mean())
    plan.require_memory(2 * rows * (1 + len(species)), f"{rows:,.0f} jumps")
    log = _Log(plan, count.events)
    plan.execute(end, species, log, progress, traced=True)

    extrinsic = plan.extrinsic()
    shared = model.parameters.keys() - model.varying
    known = [name for name, value in plan.given.items() if np.ndim(value) and name in shared]
    return Paths(
        times=log.rows[:, 0, 0].view(torch.float64).contiguous(),
        columns={name: log.rows[:, 0, j] for j, name in enumerate(model.species, 1)},
        offsets=log.offsets,
        t_end=float(end[0]),
        labels=tuple(map(str, range(plan.cells))),
        conditions={name: extrinsic[name] for name in known},
        extrinsic=extrinsic,
    ).jumps_only()
