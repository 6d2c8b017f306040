"""`Snapshots` and `Traces`: measurements of single cells, a row for each cell and time."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from torchssa.data.cohort import MissingName
from torchssa.data.origin import Origin
from torchssa.model.errors import DataError, unknown

if TYPE_CHECKING:
    import pandas as pd

#: Converting a time's unit may change its last digits.
_SAME_NUMBER = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class Measurements:
    """Rows of measurements. `data[name]` is that column of numbers.

    Attributes:
        times: [rows], float64, in the model's unit of time.
        columns: Every column of numbers, whether a measurement or a condition: [rows], float64,
            NaN where missing.
        labels: `replicate` and any column of text, [rows] of str.
        origin: Where the rows stood in their table.
    """

    times: torch.Tensor
    columns: Mapping[str, torch.Tensor]
    labels: Mapping[str, np.ndarray]
    origin: Origin | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, name: str) -> torch.Tensor:
        if name not in self.columns:
            raise MissingName(unknown("column", name, self.columns))
        return self.columns[name]

    def __repr__(self) -> str:
        names = ", ".join([*self.columns, *self.labels])
        return (
            f"<{type(self).__name__} of {self.cells:,} cells at {len(self.times.unique()):,} "
            f"times, {len(self):,} rows: {names:.200}>"
        )

    @property
    def cells(self) -> int:
        return len(self)

    def place(self, row: int, column: str) -> str:
        """A value as a message names it: "counts.csv, line 17, column 'STL1'"."""
        if self.origin is None:
            return f"row {int(row) + 1}, column {column!r}"
        return self.origin.place(int(row), column)

    def where(self, /, **values: Any) -> Self:
        """The rows that have, in each named column, the value given or one of a list of them."""
        return self._keep(self._matching(values), "has", values)

    def without(self, /, **values: Any) -> Self:
        """The rows that `where` would leave out."""
        return self._keep(~self._matching(values), "is left without", values)

    def take(self, rows: Any) -> Self:
        """These rows: indices, a mask or a slice."""
        index = self._indices(rows)
        return replace(
            self,
            times=self.times[index],
            columns={name: values[index] for name, values in self.columns.items()},
            labels={name: texts[index] for name, texts in self.labels.items()},
            origin=self.origin and self.origin.take(index),
        )

    def to_pandas(self) -> pd.DataFrame:
        """The long table that the readers take."""
        import pandas as pd

        return pd.DataFrame(self._table())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write netCDF (`.nc`), which `load` reads back whole, or a `.csv` table."""
        from torchssa.formats.results import save

        save(self, path)

    def _table(self) -> dict[str, np.ndarray]:
        numbers = {name: values.numpy() for name, values in self.columns.items()}
        return {"time": self.times.numpy(), **self.labels, **numbers}

    def _indices(self, rows: Any) -> np.ndarray:
        chosen = rows.cpu().numpy() if isinstance(rows, torch.Tensor) else rows
        return np.array(np.arange(len(self))[chosen], ndmin=1)

    def _matching(self, values: Mapping[str, Any]) -> np.ndarray:
        table, keep = self._table(), np.ones(len(self), bool)
        for name, wanted in values.items():
            if name not in table:
                raise DataError(unknown("column", name, table))
            among = np.zeros(len(self), bool)
            for value in choices(wanted):
                if not (found := _equal(table[name], value)).any():
                    held = ", ".join(map(_text, np.unique(table[name])[:20].tolist()))
                    raise DataError(f"no row has {name} = {value!r}. The column holds {held}.")
                among |= found
            keep &= among
        return keep

    def _keep(self, rows: np.ndarray, verb: str, values: Mapping[str, Any]) -> Self:
        if not rows.any():
            asked = " and ".join(f"{name} = {value!r}" for name, value in values.items())
            raise DataError(f"no row {verb} {asked or 'every row'}.")
        return self.take(rows)


@dataclass(frozen=True, eq=False, repr=False)
class Snapshots(Measurements):
    """Cells that were each measured once: a row is a cell."""


@dataclass(frozen=True, eq=False, repr=False)
class Traces(Measurements):
    """Cells followed over time. The rows are sorted by cell, then time.

    Attributes:
        cell: Each row's index into `cell_names`, [rows].
    """

    cell_names: tuple[str, ...]
    cell: torch.Tensor

    @property
    def cells(self) -> int:
        return len(self.cell_names)

    def take(self, rows: Any) -> Self:
        """These rows, once each and in their own order. A cell that has none left is dropped."""
        index = np.unique(self._indices(rows))
        kept, cell = self.cell[index].unique(return_inverse=True)
        names = tuple(self.cell_names[i] for i in kept.tolist())
        return replace(super().take(index), cell_names=names, cell=cell)

    def _table(self) -> dict[str, np.ndarray]:
        return {"cell": np.array(self.cell_names, object)[self.cell.numpy()]} | super()._table()


def choices(wanted: Any) -> list[Any]:
    """A filter's value, or its several values, as a list."""
    wanted = wanted.tolist() if hasattr(wanted, "tolist") else wanted
    return (
        list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    )


def _equal(column: np.ndarray, value: Any) -> np.ndarray:
    if column.dtype.kind != "f":
        return np.asarray(column == _text(value))
    try:
        return np.isclose(column, float(value), rtol=_SAME_NUMBER, atol=0, equal_nan=True)
    except (TypeError, ValueError):
        return np.zeros(len(column), bool)


def _text(value: Any) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
