"""What the CPU and CUDA launchers share: a kernel's arguments, and reading a failed cell."""

import time
from typing import Any, NoReturn

import numpy as np
import torch

from torchssa.model.evaluation import evaluate
from torchssa.simulation import faults, layout
from torchssa.simulation.job import Block, Job
from torchssa.simulation.population import placed
from torchssa.simulation.program import Program

#: How long one call into a kernel should last, in seconds: Ctrl-C waits for it.
SLICE = 0.05


class Launcher:
    def __init__(self, job: Job, program: Program) -> None:
        self.job, self.program = job, program
        self.bytes_per_cell = 8 * program.kept
        self.reals = np.concatenate([job.times, [np.inf], program.curves])
        self.shared, self._differing = program.starts(job.values)
        self.shared[layout.OUTPUT] = job.times[0]

        variables = program.rows.variables[1:]
        column_of = {variable: column for column, variable in enumerate(job.columns)}
        columns = [column_of.get(variable, -1) for variable in variables]
        self._ints = np.concatenate([[0] * layout.COLUMNS, columns, [0], program.tables])
        self._ints[layout.SEED] = job.key
        self._ints[layout.MAX_EVENTS] = job.max_events
        self._ints[layout.ROWS] = program.kept
        recorded = [place for place, column in enumerate(columns, 1) if column >= 0]
        self._ints[layout.RECORDABLE] = max(recorded, default=len(variables))
        self._ints[layout.CURVES] = len(job.times) + 1
        self._ints[layout.TABLES] = len(self._ints) - len(program.tables)

    def ints(self, block: Block) -> np.ndarray:
        ints = self._ints.copy()
        ints[layout.FIRST_CELL], ints[layout.CELLS] = block.cells.start, len(block.events)
        ints[layout.CELL_STRIDE : layout.COLUMN_STRIDE + 1] = block.out.stride()
        ints[layout.LENIENT] = block.starts is not None
        ints[layout.AS_FLOATS] = block.out.is_floating_point()
        return ints

    def own_rows(self, block: Block, device: torch.device | None = None) -> dict[int, Any]:
        """The starting rows in which the block's cells differ: on `device`, or else as arrays."""
        starts = self._differing.values()
        values = evaluate(starts, self.job.values_of(block.cells, device, starts), device)
        rows = dict(zip(self._differing, values, strict=True))
        if block.first_rows is not None:
            rows[layout.LOGGED] = placed(block.first_rows, device)
        return rows

    def fail(self, cell: int, column: np.ndarray) -> NoReturn:
        """Raise the error for a cell that stopped in the state `column`."""
        rows = self.program.rows
        state = {variable: column[rows.of[variable].value] for variable in rows.variables}
        faults.fail(
            self.job,
            cell,
            time=column[layout.LATER if column[layout.EXACT] else layout.NOW],
            state=state,
            events=int(column[layout.COUNT]),
            last_reaction=int(column[layout.CHOSEN]),
        )


def paced(steps: int, since: float) -> int:
    """The steps for the next call, after `steps` of them took from `since` until now."""
    return max(1, int(steps * min(4.0, SLICE / max(time.perf_counter() - since, 1e-6))))
