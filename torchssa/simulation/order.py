"""A run that is done in parts: its checked settings, in a form that can be sent to a worker."""

import hashlib
import json
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from torchssa.data.cohort import Run, Shard, Stationary
from torchssa.model.model import Model
from torchssa.model.variability import TorchPopulation
from torchssa.simulation import arguments, resources
from torchssa.simulation.plan import DEFAULT_CELLS, Plan
from torchssa.simulation.population import PAGE, from_page_start, torch_draws
from torchssa.version import __version__

#: The most values that are drawn at once in a pass over the whole cohort.
_BATCH = 2**22


@dataclass(frozen=True, eq=False)
class Order:
    """Only a worker may have the device, so what depends on that waits for `settle`."""

    model: Model
    times: np.ndarray
    names: list[str]
    #: Of the whole cohort, as is each per-cell value in `given` until `only` cuts it.
    cells: int
    given: dict[str, np.ndarray]
    stationary: bool
    seed: int
    seeded: bool
    device: str
    method: str
    max_events: Any
    threads: int | None
    shard: tuple[int, int] | None
    #: For a summary, the most bins in a histogram. None keeps the cells.
    bins: int | None = None
    burn_in: float | None = None
    #: The number of the cell with which the values in `given` start.
    given_from: int = 0
    #: The bytes of the result that a worker holds at full width at any time.
    piece_bytes: int = 0
    #: Memory that this process's parts pass on to one another: fresh pages cost as much as writing.
    spare: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def of(
        cls, model: Any, times: Any, cells: Any, seed: Any, device: Any, parameters: Any,
        initial: Any, record: Any, method: str, threads: Any, max_events: Any, shard: Any,
    ) -> Self:  # fmt: skip
        """From the arguments of `simulate`."""
        grid, model = arguments.output_times(times), arguments.model(model)
        stationary, counts = arguments.stationary(initial)
        given = arguments.given_values(model, parameters, counts)
        size = arguments.cohort_size(cells, given, DEFAULT_CELLS)
        return cls(
            model, grid, arguments.recorded_names(model, record), size, given, stationary,
            arguments.seed(seed), seed is not None, str(resources.named_device(device)), method,
            max_events, None if threads is None else arguments.threads(threads),
            arguments.shard(shard, size, seed),
        )  # fmt: skip

    @property
    def on_cpu(self) -> bool:
        return self.device.startswith("cpu")

    @property
    def span(self) -> range:
        """The cells to simulate."""
        return Shard(*self.shard, self.cells, "").span if self.shard else range(self.cells)

    @property
    def bytes_per_cell(self) -> int:
        """Of the whole result of a cell, or a little more."""
        own = {*self.model.varying, *self.given}
        own |= {name for name, start in self.model.initial.items() if start.distribution}
        return 8 * (len(self.times) * len(self.names) + 1 + len(own))

    def run(self) -> Run:
        shard = Shard(*self.shard, self.cells, self.key()) if self.shard else None
        per_cell = {name: bool(value.ndim) for name, value in self.given.items()}
        settings = self.seed, self.method, self.device, self.max_events
        return Run(self.model, *settings, per_cell, self.stationary, shard)

    def key(self) -> str:
        """A digest of all that fixes the whole cohort's result."""
        sections = {name: part for name, part in self.model.sections.items() if name != "priors"}
        about = [__version__, sections, self.names, self.cells, self.stationary, self.seed]
        about += [self.device.partition(":")[0], self.method, self.bins, len(self.times)]
        about += sorted((name, value.ndim) for name, value in self.given.items())
        digest = hashlib.sha256(json.dumps(about, default=lambda o: type(o).__name__).encode())
        arrays = [self.times, *(self.given[name] for name in sorted(self.given))]
        # A torch distribution's text leaves out its parameters, so it is known by its draws.
        for population in self.model.variability:
            if isinstance(population, TorchPopulation) and set(population.names) - {*self.given}:
                arrays.append(torch_draws(population, range(PAGE), self.seed))
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def only(self, cells: range) -> Self:
        """With no more of the per-cell values than these cells need."""
        drawn = from_page_start(cells)
        rows = slice(drawn.start - self.given_from, drawn.stop - self.given_from)
        given = {name: value[rows] if value.ndim else value for name, value in self.given.items()}
        return replace(self, given=given, given_from=drawn.start)

    def plan(self, cells: range, halt: threading.Event | None = None) -> Plan:
        own = self.only(cells)
        counts = {name: value for name, value in own.given.items() if name in self.model.species}
        parameters = {name: value for name, value in own.given.items() if name not in counts}
        plan = Plan(
            self.model, cells.stop - own.given_from, self.seed, self.device, parameters,
            Stationary(counts) if self.stationary else counts, self.method, self.threads,
            self.max_events, own.given_from, cells.start - own.given_from,
        )  # fmt: skip
        plan.known_burn_in, plan.halt = self.burn_in, halt
        return plan

    def settle(self, halt: threading.Event | None = None) -> dict[str, Any]:
        """The fields that are decided where the device is, once for all parts."""
        with warnings.catch_warnings(action="ignore"):  # a worker's would go unseen
            plan = self.plan(range(self.cells), halt)
        settled = replace(self, method=plan.method)
        step = PAGE * max(1, _BATCH // (PAGE * len(self.model.initial)))
        batches = (settled.plan(part).values for part in pieces(range(self.cells), step))
        burn_in = plan.burn_in(batches) if self.stationary else None
        return {"method": plan.method, "max_events": plan.max_events, "burn_in": burn_in}


def pieces(cells: range, most: int) -> Iterator[range]:
    return (cells[first : first + most] for first in range(0, len(cells), most))
