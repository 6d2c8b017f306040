"""`Paths`: every jump of every cell, stored ragged."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from torchssa.data.cohort import RESERVED, SPECIES, MissingName
from torchssa.model.errors import unknown

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Paths:
    """Cell `i` has rows `offsets[i]:offsets[i + 1]`: one at time 0, and one after each jump.

    `paths[name]` is that column, [rows].

    Attributes:
        times: [rows].
        offsets: [cells + 1].
        t_end: The time up to which every cell was watched.
        labels: Each cell's name in messages and tables.
        conditions: Parameter -> its known value in each cell, [cells].
        extrinsic: For simulated paths, name -> each cell's true value. No fit looks at it.
    """

    times: torch.Tensor
    columns: Mapping[str, torch.Tensor]
    offsets: torch.Tensor
    t_end: float
    labels: tuple[str, ...]
    conditions: Mapping[str, torch.Tensor] = field(default_factory=dict)
    extrinsic: Mapping[str, torch.Tensor] = field(default_factory=dict)

    def __getitem__(self, name: str) -> torch.Tensor:
        if name not in self.columns:
            raise MissingName(unknown("species", name, self.columns))
        return self.columns[name]

    def __repr__(self) -> str:
        return (
            f"<Paths of {self.cells:,} cells to t = {self.t_end:g}, "
            f"{len(self.times) - self.cells:,} jumps: {', '.join(self.species):.200}>"
        )

    @property
    def species(self) -> list[str]:
        return list(self.columns)

    @property
    def cells(self) -> int:
        return len(self.labels)

    @property
    def cell(self) -> torch.Tensor:
        """The index of each row's cell, [rows]."""
        return torch.repeat_interleave(self.offsets.diff())

    def hide(self, *species: str | Iterable[str]) -> Paths:
        """The same paths without these species, or any jump that changed only them."""
        hidden = {name for one in species for name in ([one] if isinstance(one, str) else one)}
        for name in hidden - self.columns.keys():
            raise MissingName(unknown("species", name, self.columns))
        columns = {name: values for name, values in self.columns.items() if name not in hidden}
        return dataclasses.replace(self, columns=columns).jumps_only()

    def part(self, cells: slice) -> Paths:
        """The paths of a run of neighbouring cells."""
        first, end, _ = cells.indices(self.cells)
        offsets = self.offsets[first : end + 1]
        rows = slice(int(offsets[0]), int(offsets[-1]))
        columns, conditions, extrinsic = (
            {name: values[own] for name, values in named.items()}
            for named, own in (
                (self.columns, rows),
                (self.conditions, cells),
                (self.extrinsic, cells),
            )
        )
        return Paths(
            self.times[rows], columns, offsets - offsets[0], self.t_end, self.labels[cells],
            conditions, extrinsic,
        )  # fmt: skip

    def jumps_only(self) -> Paths:
        """The same paths without the rows in which nothing changed."""
        keep = torch.zeros_like(self.times, dtype=torch.bool)
        for values in self.columns.values():
            keep[1:] |= values[1:] != values[:-1]
        keep[self.offsets[:-1]] = True
        if keep.all():
            return self
        rows = keep.nonzero()[:, 0]
        return dataclasses.replace(
            self,
            times=self.times[rows],
            columns={name: values[rows] for name, values in self.columns.items()},
            offsets=torch.searchsorted(rows, self.offsets),
        )

    def at(self, times: Any) -> dict[str, torch.Tensor]:
        """Each column at these times, as [cells, times]."""
        own, ends = self.times.cpu().numpy(), self.offsets.tolist()
        rows = [
            first + np.searchsorted(own[first:end], np.asarray(times), side="right") - 1
            for first, end in itertools.pairwise(ends)
        ]
        index = torch.as_tensor(np.stack(rows), device=self.times.device)
        return {name: values[index] for name, values in self.columns.items()}

    def to_pandas(self) -> pd.DataFrame:
        """The table that `read_paths` takes: `cell`, `time`, the counts and any conditions."""
        import pandas as pd

        cell = self.cell
        columns = {**self.columns, **{name: v[cell] for name, v in self.conditions.items()}}
        labels = np.array(self.labels, dtype=object)
        if all(label.isdecimal() and label == str(int(label)) for label in self.labels):
            labels = np.array([int(label) for label in self.labels])
        return pd.DataFrame(
            {"cell": labels[cell.cpu().numpy()], "time": self.times.cpu().numpy()}
            | {SPECIES * (n in RESERVED) + n: v.cpu().numpy() for n, v in columns.items()}
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write netCDF (`.nc`), which `load` reads back whole, or a `.csv` table."""
        from torchssa.formats.results import save

        save(self, path)
