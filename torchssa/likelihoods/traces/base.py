"""What the filters share: the traces side by side, and the values that each cell runs under."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from torchssa.data.measurements import Traces
from torchssa.likelihoods.measured import Measured
from torchssa.likelihoods.protocol import CellValues, Integrated, Values
from torchssa.likelihoods.traces.burn_in import Delayed
from torchssa.likelihoods.values import Resolver, needed_names
from torchssa.model.errors import DataError, ModelError
from torchssa.model.expression import Expr
from torchssa.model.model import Model


class TraceLikelihood(Integrated):
    """A unit is a cell. Its values will hold the names `shared`, and `varying` for each cell.

    `times` is [steps, cells] and `readings` [steps, columns, cells]. A short trace repeats its last
    time, with NaN for readings. With a `burn_in`, all times are that much later.
    """

    def __init__(
        self, model: Model, measured: Measured, shared: Sequence[str], varying: Sequence[str],
        device: torch.device, burn_in: float = 0,
    ) -> None:  # fmt: skip
        data = measured.data
        assert isinstance(data, Traces)
        super().__init__(data.cells, device)
        self.model, self.labels = Delayed(model, burn_in) if burn_in else model, data.cell_names
        self.laws = {n: self.model.observations.get(n, law) for n, law in measured.laws.items()}
        cell = data.cell.numpy()
        lengths = np.bincount(cell)
        first = lengths.cumsum() - lengths
        rows = first + np.minimum(np.arange(lengths.max())[:, None], lengths - 1)
        readings = np.where(
            (np.arange(lengths.max())[:, None] < lengths)[..., None], measured.values[rows], np.nan
        )
        self.times = torch.as_tensor(data.times.numpy()[rows] + burn_in, device=device)
        self.readings = torch.as_tensor(readings.swapaxes(1, 2).copy(), device=device)
        for row in np.flatnonzero(measured.condition != measured.condition[first][cell])[:1]:
            name = next(n for n in measured.conditions if data[n][row] != data[n][first[cell[row]]])
            raise DataError(
                f"{data.place(row, name)} changes within cell {data.cell_names[cell[row]]}. A "
                "condition is fixed for a cell; give one that changes with time as an input."
            )
        self.conditions = {n: data[n][first].to(device)[None] for n in measured.conditions}
        names = tuple(varying)
        nothing = torch.zeros(len(names), data.cells, dtype=torch.float64, device=device)
        self.cells = CellValues(names, (False,) * len(names), nothing.T[:0], nothing)
        self.given = [*shared, *varying, *self.conditions]
        self._resolve = Resolver(model, self.given, device)
        observed = [arg for law in self.laws.values() for arg in law.args]
        self.used = needed_names(model, [*observed, *model.formulas], self.conditions)
        for name in self._resolve.random & self.model.parameters.keys() & self.used:
            raise ModelError(
                f"parameter {name!r} follows from a random count, which a filter cannot take."
            )

    def resolved(self, values: Values) -> dict[Expr, Tensor]:
        """Each as a scalar, or as a matrix that broadcasts to [chains, cells]."""
        known = {**values, **self.conditions}
        return self._resolve({name: known[name] for name in self.given})

    def chains_of(self, values: Values) -> int:
        return max((len(own) for own in values.values()), default=1)

    def spaced_cells(self, most: int) -> Tensor:
        return torch.linspace(0, self.units - 1, most, device=self.device).round().long().unique()

    def of_cells(self, cells: Tensor) -> Self:
        """The same likelihood of only these cells."""
        part = copy.copy(self)
        part.units, part.labels = len(cells), tuple(self.labels[cell] for cell in cells.tolist())
        part.times, part.readings = self.times[:, cells], self.readings[..., cells]
        part.conditions = {name: own[:, cells] for name, own in self.conditions.items()}
        return part

    def fault(self, values: Values, unit: int) -> str:
        return (
            f"cell {self.labels[unit]}: the model does not come near its readings. Check the "
            "values, allow for more noise in the observations, or use more particles."
        )

    def hidden(self, values: Values, draws: int, generator: torch.Generator) -> Tensor:
        """Draws of the counts at each step, given all readings: [draws, species, steps, cells]."""
        raise NotImplementedError
