"""`Cohort`: the simulated cells, and what it takes to simulate them again."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch

from torchssa.data.synthetic import Sample
from torchssa.model.errors import DataError, unknown
from torchssa.model.model import Model
from torchssa.model.variability import TorchPopulation

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

#: In tables and files: before a cell's own value, and before a species named like an axis.
EXTRINSIC, SPECIES = "extrinsic:", "species:"
RESERVED = ("cell", "time", "events")

T = TypeVar("T")


class MissingName(DataError, KeyError):
    """A `KeyError` too, so that a cohort can be used as a mapping is."""

    __str__ = DataError.__str__


class Stationary(dict[str, Any]):
    """As `initial`: a stationary start, reached from these counts, which set conserved totals."""


@dataclass(frozen=True)
class Shard:
    """Number `index`, from 1, of `count` equal shares of a cohort of `cells`."""

    index: int
    count: int
    cells: int
    #: A digest of all that fixes the cohort, which its shards share.
    key: str

    @property
    def span(self) -> range:
        return range(*(self.cells * i // self.count for i in (self.index - 1, self.index)))


@dataclass(frozen=True)
class Run:
    model: Model
    seed: int
    method: str
    device: str
    max_events: int
    #: The names given through `parameters=` and `initial=` -> whether it was a value for each cell.
    given: Mapping[str, bool]
    stationary: bool = False
    shard: Shard | None = None

    @property
    def first(self) -> int:
        """The number of the first cell."""
        return self.shard.span.start if self.shard else 0

    def recorded(self, name: str, values: Mapping[str, T]) -> T:
        if name not in values:
            if name in self.model.species:
                raise MissingName(f"{name!r} was not recorded. Add it to record=[...].")
            raise MissingName(unknown("species", name, values))
        return values[name]


class Simulated:
    """A result that keeps its `run`."""

    run: Run

    @property
    def model(self) -> Model:
        return self.run.model

    @property
    def seed(self) -> int:
        return self.run.seed


@dataclass(frozen=True, eq=False, repr=False)
class Cohort(Simulated):
    """Simulated cells. `cohort[name]` is a [cells, times] tensor: int64 for a species.

    Attributes:
        times: The output times, [times].
        events: The reactions that each cell fired up to the last time, [cells].
        extrinsic: Name -> each cell's own parameter or initial count, drawn or given, [cells].
    """

    times: torch.Tensor
    _values: Mapping[str, torch.Tensor]
    events: torch.Tensor
    extrinsic: Mapping[str, torch.Tensor]
    run: Run

    def __getitem__(self, name: str) -> torch.Tensor:
        return self.run.recorded(name, self._values)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __repr__(self) -> str:
        return (
            f"<Cohort of {self.cells:,} cells of {self.model.name!r} at {len(self.times):,} times, "
            f"seed {self.seed}: {', '.join(self.species):.200}>"
        )

    @property
    def species(self) -> list[str]:
        """The recorded names, derived quantities among them."""
        return list(self._values)

    @property
    def cells(self) -> int:
        return len(self.events)

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords of the run: `simulate(**cohort.arguments)` repeats it."""
        if self.run.shard:
            raise DataError("this is one shard of a run. Put the shards together with join().")
        given = dict(self.run.given)
        for population in self.model.variability:
            if isinstance(population, TorchPopulation):
                given = dict.fromkeys(population.names, True) | given
        values = {
            name: self.extrinsic[name][slice(None) if each else 0] for name, each in given.items()
        }
        counts = {name: value for name, value in values.items() if name in self.model.species}
        settled = Stationary(counts) if counts else "stationary"
        return {
            "model": self.model,
            "times": self.times,
            "cells": self.cells,
            "seed": self.seed,
            "device": self.run.device,
            "parameters": {n: v for n, v in values.items() if n in self.model.parameters},
            "initial": settled if self.run.stationary else counts,
            "record": self.species,
            "method": self.run.method,
            "max_events": self.run.max_events,
        }

    @property
    def variables(self) -> dict[str, torch.Tensor]:
        """Every tensor with a row for each cell, by its name in a file."""
        values = {variable_of(name): values for name, values in self._values.items()}
        own = {EXTRINSIC + name: values for name, values in self.extrinsic.items()}
        return values | {"events": self.events} | own

    def to_xarray(self) -> xr.Dataset:
        """A variable (cell, time) for each species, `events`, and `extrinsic:NAME` by cell.

        On the CPU it shares memory with the cohort.
        """
        import xarray as xr

        variables = {
            name: (("cell", "time")[: values.ndim], values.cpu().numpy())
            for name, values in self.variables.items()
        }
        axes = {"cell": self.run.first + np.arange(self.cells), "time": self.times.cpu().numpy()}
        return xr.Dataset(variables, axes)

    def to_pandas(self) -> pd.DataFrame:
        """One row for each cell and time: `cell`, `time`, the species, and `extrinsic:NAME`."""
        return long_table(self.to_xarray())

    def observe(self, seed: int | None = None, snapshots: bool = False) -> pd.DataFrame:
        """Synthetic measurements, as a table for `read_traces` or `read_snapshots`.

        Its columns are `cell`, `time`, each observation (or, if the model has none, each recorded
        species), and each parameter that was given through `parameters=`.

        Args:
            seed: Fixes the measurement noise.
            snapshots: Measure each cell once, cell i at time i modulo the number of times, so
                that the rows are independent. By default every cell is measured at every time.
        """
        import pandas as pd

        sample = Sample(self, snapshots)
        table = {"cell": sample.cell, "time": sample.time}
        for prefix, part in (SPECIES, sample.measurements(seed)), (EXTRINSIC, sample.conditions()):
            table |= {prefix * (name in table) + name: values for name, values in part.items()}
        return pd.DataFrame(table)

    def plot(self, species: str | Sequence[str] | None = None) -> Figure:
        """Sample paths, the mean with a band, and the final histogram, a row for each species."""
        from torchssa.plots.cohort import plot_cohort

        return plot_cohort(self, species)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write netCDF (`.nc`), which `load` reads back whole, or a `.csv` table."""
        from torchssa.formats.results import save

        save(self, path)


def variable_of(species: str) -> str:
    return SPECIES + species if species in RESERVED else species


def sorted_out(variables: Mapping[str, T]) -> tuple[dict[str, T], T, dict[str, T]]:
    """A cohort's `variables` as its recorded values, its events and its extrinsic values."""
    own = {n.removeprefix(EXTRINSIC): v for n, v in variables.items() if n.startswith(EXTRINSIC)}
    values = {
        name.removeprefix(SPECIES): value
        for name, value in variables.items()
        if name not in RESERVED and not name.startswith(EXTRINSIC)
    }
    return values, variables["events"], own


def long_table(cells: xr.Dataset) -> pd.DataFrame:
    return cells.drop_vars("events").to_dataframe(["cell", "time"]).reset_index()
