"""A run's checked settings, its cells' values, and the engine that serves it."""

import functools
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from torchssa.data.cohort import Cohort, Run
from torchssa.model.expression import Expr, symbol
from torchssa.model.initial import MAX_CHANGING_COUNT
from torchssa.model.model import Model
from torchssa.simulation import arguments, resources, schedule
from torchssa.simulation.dynamics import Dynamics, dynamics_of
from torchssa.simulation.job import Job, Sink
from torchssa.simulation.methods import choose_method, engine_of
from torchssa.simulation.population import Value, cell_values, placed
from torchssa.simulation.recording import Recording
from torchssa.simulation.stationary import Values, burn_in_length, stationary_values
from torchssa.simulation.streams import key_of

DEFAULT_CELLS = 1_000
#: A pass of the tensor method takes thousands of times longer than a kernel's step.
DEFAULT_MAX_EVENTS, DEFAULT_MAX_EVENTS_TORCH = 10**8, 10**6
#: Sets a burn-in's random streams apart from the run's.
_BURN_IN = 0xB0121


class Plan:
    """The arguments are those of `simulate`.

    For a part of a larger cohort, the `cells` are numbered from `first`, which starts a page of
    draws, and the first `skip` of them are drawn but left out.
    """

    def __init__(
        self, model: Model, cells: Any, seed: Any, device: Any, parameters: Any, initial: Any,
        method: str, threads: Any, max_events: Any, first: int = 0, skip: int = 0,
    ) -> None:  # fmt: skip
        self.model = arguments.model(model)
        self.stationary, counts = arguments.stationary(initial)
        self.given = arguments.given_values(model, parameters, counts)
        self.cells = arguments.cohort_size(cells, self.given, DEFAULT_CELLS) - skip
        self.first, self._skip = first + skip, skip
        self.seed = arguments.seed(seed)
        self.device = resources.usable_device(device)
        self.method = choose_method(model, method, self.device)
        self.max_events = _event_limit(model, self.method, max_events)
        self.threads = arguments.threads(resources.cores() if threads is None else threads)
        self._own = set(model.varying)
        self._own |= {name for name, start in model.initial.items() if start.distribution}
        self._own |= self.given.keys()
        #: A part is told the whole cohort's burn-in, and how it may be stopped.
        self.known_burn_in: float | None = None
        self.halt: threading.Event | None = None
        #: What the cells start from: `values`, after any burn-in.
        self._starts: Values | None = None

    def require_memory(self, numbers: float, shape: str, remedy: str = "") -> None:
        """Refuse a result of this many `numbers` a cell if it cannot fit."""
        starts = len(self._own) + self.stationary * len(self.model.species)
        size = 8 * self.cells * (numbers + 1 + 2 * starts)
        resources.require_memory(size, f"{self.cells:,} cells x {shape}", self.device, remedy)

    @functools.cached_property
    def values(self) -> dict[Expr, Value]:
        card = self.device if self.device.type == "cuda" else None
        skip = self._skip
        drawn = cell_values(
            self.model, skip + self.cells, self.seed, self.given, card, self.first - skip
        )
        return {name: value[skip:] if value.ndim else value for name, value in drawn.items()}

    def cohort(
        self, times: np.ndarray, names: list[str], progress: bool | None,
        room: np.ndarray | None = None,
    ) -> Cohort:  # fmt: skip
        recording = Recording(self.model, names, self.cells, len(times), self.device, room)
        self.execute(times, recording.columns, recording, progress)
        axis = torch.tensor(times, device=self.device)
        return Cohort(axis, recording.values, recording.events, self.extrinsic(), self.run)

    @property
    def run(self) -> Run:
        per_cell = {name: bool(value.ndim) for name, value in self.given.items()}
        settings = self.seed, self.method, str(self.device), self.max_events
        return Run(self.model, *settings, per_cell, self.stationary)

    def execute(
        self,
        times: np.ndarray,
        columns: list[Expr],
        sink: Sink,
        progress: bool | None,
        traced: bool = False,
    ) -> None:
        if self._starts is None:
            self._starts = self.values
            if self.stationary:
                advance = functools.partial(self._advance, progress=progress)
                length = self.known_burn_in or burn_in_length(
                    self.model, self.cells, [self.values], advance
                )
                self._starts = stationary_values(self.model, self.values, advance, length)
        dynamics = dynamics_of(self.model, self.values, times[-1])
        job = Job(
            dynamics, times, self._starts, columns, self.seed, self.max_events, self.device, traced,
            first=self.first,
        )  # fmt: skip
        self._run(job, self.method, sink, progress)

    def burn_in(self, batches: Iterable[Values] | None = None) -> float:
        """How long these cells take to reach their stationary distribution.

        Their values may be given in consecutive `batches`, so that they are never all in memory.
        """
        return burn_in_length(self.model, self.cells, batches or [self.values], self._advance)

    def _run(self, job: Job, method: str, sink: Sink, progress: bool | None) -> None:
        threads = self.threads if job.device.type == "cpu" and method != "torch" else 1
        schedule.run(job, engine_of(job, method), sink, threads, progress, self.halt)

    def _advance(
        self, dynamics: Dynamics, values: Values, span: float, stream: int, trial: int = 0,
        progress: bool | None = None,
    ) -> tuple[Values, Value]:  # fmt: skip
        """A stretch of burn-in. A trial's few cells are quickest in a kernel on the CPU."""
        model, device, method = dynamics.model, self.device, self.method
        if trial:
            device, progress = torch.device("cpu"), progress and None
            method = choose_method(model, "auto" if method == "torch" else method, device)
        names = [name for name in model.species if name in model.changing]
        ends = Recording(model, names, trial or self.cells, 1, device)
        seed = key_of([self.seed, _BURN_IN, stream]) % 2**64
        job = Job(
            dynamics, np.array([span]), values, ends.columns, seed, self.max_events, device,
            first=0 if trial else self.first,
        )  # fmt: skip
        self._run(job, method, ends, progress)
        card = device if device.type == "cuda" else None
        counts = {symbol(n): placed(v[:, 0].double(), card) for n, v in ends.values.items()}
        return {**values, **counts}, ends.events

    def extrinsic(self) -> dict[str, torch.Tensor]:
        """Each value that was given, or that differs between cells, as [cells]."""
        model = self.model
        return {
            name: torch.as_tensor(self.values[symbol(name)])
            .to(self.device, torch.int64 if name in model.species else torch.float64)
            .expand(self.cells)
            for name in (*model.species, *model.parameters)
            if name in self._own or self.values[symbol(name)].ndim
        }


def _event_limit(model: Model, method: str, max_events: float | None) -> int:
    if max_events is None:
        return DEFAULT_MAX_EVENTS_TORCH if method == "torch" else DEFAULT_MAX_EVENTS
    # Within this many firings no count can leave the range that float64 holds exactly.
    burst = max((count for r in model.reactions for count in r.change.values()), default=1)
    return min(arguments.whole(max_events, "max_events"), int(MAX_CHANGING_COUNT) // max(burst, 1))
