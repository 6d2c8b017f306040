"""What every engine is given: the job as a whole, and one block of its cells at a time."""

import threading
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch

from torchssa.model.expression import Expr, symbols
from torchssa.simulation.dynamics import Dynamics
from torchssa.simulation.population import Value, placed
from torchssa.simulation.streams import key_of


@dataclass(frozen=True)
class Job:
    dynamics: Dynamics
    times: np.ndarray
    #: Every species and parameter at time 0: a scalar, or one value for each cell.
    values: Mapping[Expr, Value]
    #: The variables to record, one to a column.
    columns: list[Expr]
    seed: int
    max_events: int
    device: torch.device
    #: Log every step, in place of recording at the output times.
    traced: bool = False
    stop: threading.Event = field(default_factory=threading.Event)
    #: The number, in the whole cohort, of the first cell of `values`. Blocks use those numbers.
    first: int = 0

    @property
    def key(self) -> int:
        return key_of(self.seed)

    def rows(self, cells: slice) -> slice:
        """Where these cells are among the job's own."""
        return slice(cells.start - self.first, cells.stop - self.first) if self.first else cells

    def values_of(
        self,
        cells: slice | int,
        device: torch.device | None = None,
        needed_by: Iterable[Expr] | None = None,
    ) -> dict[Expr, Any]:
        """The values of these cells: tensors on `device`, or else arrays."""
        names = self.values if needed_by is None else set(symbols(*needed_by))
        rows = self.rows(cells) if isinstance(cells, slice) else cells - self.first
        return {
            name: placed(value[rows] if value.ndim else value, device)
            for name, value in self.values.items()
            if name in names
        }


@dataclass
class Block:
    """Consecutive cells. An engine fills `out` and `events`, and keeps `done` current."""

    cells: slice
    out: torch.Tensor  # [cells, times, columns], int64 or float64
    events: torch.Tensor  # [cells]
    #: In a traced job `out` is the log, [rows, 1, time and species]. Each cell writes from its
    #: first row on, and `events` gets the row after its last.
    first_rows: np.ndarray | None = None
    #: For particles: every cell's whole starting column, [cells, rows]. One that fails is then
    #: given -1 events, and raises no error.
    starts: torch.Tensor | None = None
    done: float = 0.0  # in cells


class Sink(Protocol):
    """Where a job's results go."""

    events: torch.Tensor  # [cells]
    #: Working memory for each cell of a block.
    bytes_per_cell: int

    def block(self, job: Job, cells: slice) -> AbstractContextManager[Block]: ...


class Engine(Protocol):
    #: Working memory for each cell of a block, and the most cells worth putting in one.
    bytes_per_cell: int
    block_cells: int

    def run(self, block: Block) -> None:
        """Simulate the block, returning early once the job's `stop` is set."""
