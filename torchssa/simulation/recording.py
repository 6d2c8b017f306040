"""The result's memory: the variables that an engine records, and what is derived from them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from torchssa.model.algebra import is_whole
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import TIME, symbol, symbols, walk
from torchssa.model.model import Model
from torchssa.simulation.job import Block, Job
from torchssa.simulation.population import placed


class Recording:
    """One buffer of 8-byte values, [cells, times, names], whose columns become the result.

    `room` is int64 memory on the CPU to use again, in which each column is then contiguous.
    """

    def __init__(
        self, model: Model, names: Sequence[str], cells: int, times: int, device: torch.device,
        room: np.ndarray | None = None,
    ) -> None:  # fmt: skip
        species = {symbol(name) for name in model.species}
        variables = species | {symbol(name) for e in model.events for name in e.assignments}
        self._formulas = [model.derived.get(name, symbol(name)) for name in names]
        self._direct = species.issuperset(self._formulas) and len(set(self._formulas)) == len(names)
        self.columns = [found for found in symbols(*self._formulas) if found in variables]
        #: Working memory for each cell of a block.
        self.bytes_per_cell = 0
        if not self._direct:
            terms = max(len(walk([formula])) for formula in self._formulas)
            self.bytes_per_cell = 8 * times * (len(self.columns) + terms)

        if room is not None:
            used = room[: len(names) * cells * times].reshape(-1, cells, times)
            buffer = torch.from_numpy(used).permute(1, 2, 0)
        else:
            buffer = _empty(cells, times, len(names), device)
        self.events = torch.zeros(cells, dtype=torch.int64, device=device)
        self.values: Mapping[str, torch.Tensor] = {
            name: (buffer if is_whole(formula, species) else buffer.view(torch.float64))[
                ..., column
            ]
            for column, (name, formula) in enumerate(zip(names, self._formulas, strict=True))
        }
        self._buffer = buffer

    @contextmanager
    def block(self, job: Job, cells: slice) -> Iterator[Block]:
        """A block for an engine to fill, which is then turned into its part of the result."""
        rows = job.rows(cells)
        if self._direct:
            yield Block(cells, self._buffer[rows], self.events[rows])
            return
        raw = _empty(cells.stop - cells.start, len(job.times), len(self.columns), job.device)
        block = Block(cells, raw.view(torch.float64), self.events[rows])
        yield block
        if not job.stop.is_set():
            self._derive(job, block)

    def _derive(self, job: Job, block: Block) -> None:
        # NumPy on the CPU, where torch would start threads of its own under each of ours.
        device = None if job.device.type == "cpu" else job.device
        fixed = job.values_of(block.cells, device, self._formulas)
        values = {name: value[..., None] for name, value in fixed.items()}
        values[TIME] = placed(job.times, device)
        values |= {name: placed(block.out, device)[..., j] for j, name in enumerate(self.columns)}
        for target, formula in zip(self.values.values(), self._formulas, strict=True):
            placed(target, device)[job.rows(block.cells)] = evaluate([formula], values, device)[0]


def _empty(cells: int, times: int, columns: int, device: torch.device) -> torch.Tensor:
    if device.type == "cpu":
        # NumPy asks for huge pages, which makes first writing the result several times faster.
        return torch.from_numpy(np.empty((cells, times, columns), np.int64))
    # Cells come first on a card too: neighbouring threads seldom record at the same moment.
    return torch.empty(cells, times, columns, dtype=torch.int64, device=device)
