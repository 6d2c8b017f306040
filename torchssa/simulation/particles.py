"""Moving particles, each from its own time to its own next one, through the event loop."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchssa.model.errors import SimulationError
from torchssa.model.expression import Expr
from torchssa.model.model import Model
from torchssa.simulation import layout, resources
from torchssa.simulation.dynamics import FAULT, dynamics_of
from torchssa.simulation.job import Block, Job
from torchssa.simulation.launch import Launcher
from torchssa.simulation.methods import choose_method, engine_of
from torchssa.simulation.threads import in_threads

#: Fewer particles or events than this are not worth another thread. Starting one costs some too.
_LEAST_SHARE, _LEAST_EVENTS, _EVENTS_TO_START = 64, 25_000, 20


class Mover:
    """`values` holds every species and parameter at time 0: arrays for those that all particles
    share, and otherwise tensors [particles]. `stops` are all the times that any moves between."""

    def __init__(
        self, model: Model, values: Mapping[Expr, Any], stops: np.ndarray, particles: int,
        max_events: int, device: torch.device,
    ) -> None:  # fmt: skip
        method = choose_method(model, "auto", device)
        if method == "torch":
            raise SimulationError("the particle filter needs a compiled kernel. Use device='cpu'.")
        dynamics = dynamics_of(model, values, stops[-1])
        # An infinite time ends a cell's outputs, so each stop is a list of its own.
        times = np.column_stack([stops, np.full(len(stops), np.inf)]).ravel()
        #: What a particle's state holds, in order. The first is a fault's code, and stays 0.
        self.variables = [FAULT, *(name for name in dynamics.variables if name is not FAULT)]
        job = Job(dynamics, times, values, self.variables[1:], 0, max_events, device)
        self._engine = engine_of(job, method)
        assert isinstance(self._engine, Launcher)
        self._stops = torch.as_tensor(stops, device=device)
        self._events = torch.zeros(particles, dtype=torch.int64, device=device)
        self._last_events = _EVENTS_TO_START * particles
        self._columns = torch.as_tensor(self._engine.shared, device=device).repeat(particles, 1)
        everyone = Block(slice(0, particles), self._events, self._events)
        for row, own in self._engine.own_rows(everyone, device).items():
            self._columns[:, row] = own
        self._rows = slice(layout.VARIABLES, layout.VARIABLES + len(self.variables))
        self.start = self._columns[:, self._rows].clone()

    def advance(
        self, state: Tensor, now: Tensor, until: Tensor, salt: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The new `state` [groups, particles, variables], and each particle's events, or -1 if it
        failed or ran away. Each group has indices of stops, and a whole number for its streams."""
        columns = self._columns.view(*state.shape[:2], -1)
        columns[..., self._rows] = state
        settings = {
            layout.NOW: self._stops[now], layout.OUTPUT: self._stops[until],
            layout.RECORDED: 2 * until, layout.STREAM: salt,
        }  # fmt: skip
        for row, values in settings.items():
            columns[..., row] = values[:, None]
        moved, total = state.clone(memory_format=torch.contiguous_format), len(self._events)
        out = moved.view(total, 1, -1)[..., 1:].expand(-1, 2, -1)
        wanted = min(self._last_events // _LEAST_EVENTS, total // _LEAST_SHARE)
        shares = (
            1 if state.is_cuda else max(1, min(resources.cores() * (1 + (total > 8_000)), wanted))
        )
        cuts = [total * share // shares for share in range(shares + 1)]
        blocks = [
            Block(part, out[part], self._events[part], starts=self._columns[part])
            for part in map(slice, cuts, cuts[1:])
        ]
        in_threads([functools.partial(self._engine.run, block) for block in blocks])
        if not state.is_cuda:
            self._last_events = int(self._events.numpy().sum()) + _EVENTS_TO_START * total
        return moved, self._events.view(state.shape[:2])
