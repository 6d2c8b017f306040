"""A cohort that stays in its file, and is read when it is asked for."""

import functools
import zlib
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
import xarray as xr

from torchssa.data.cohort import EXTRINSIC, Cohort, Run, sorted_out, variable_of
from torchssa.data.cohort_summary import Summary, default_bins, pooled
from torchssa.data.tally import tally_of
from torchssa.formats.chunks import chunk_of, chunk_shape
from torchssa.model.errors import DataError
from torchssa.simulation import resources
from torchssa.simulation.parts import Rows, full_width

_CPU = torch.device("cpu")


class StoredCohort(Cohort):
    """A `Cohort` whose every tensor is read from the file at `path`, each time it is used."""

    path: Path
    _signature: tuple[int, ...]
    _shapes: dict[str, tuple[int, ...]]

    def __init__(self, path: Path, run: Run) -> None:
        vars(self).update(path=path.resolve(), run=run, _signature=_signature(path))
        with self._opened() as file:
            shapes = {
                name: dataset.shape
                for name, dataset in file.items()
                if dataset.ndim == 2 or name == "events" or name.startswith(EXTRINSIC)
            }
            if any({"scale_factor", "add_offset"} & {*file[name].attrs} for name in shapes):
                raise DataError(f"{path} was rescaled by another program. Open it with xarray.")
            vars(self).update(times=torch.from_numpy(file["time"][:]), _shapes=shapes)
        values, _, own = sorted_out({name: name for name in shapes})
        vars(self).update(_values=_Unread(self, values), extrinsic=_Unread(self, own))

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}; in {self.path}>"

    @property
    def events(self) -> torch.Tensor:
        return self._read("events")

    @property
    def cells(self) -> int:
        return self._shapes["events"][0]

    def read(
        self, name: str, cells: slice = slice(None), times: slice = slice(None)
    ) -> torch.Tensor:
        """`cohort[name][cells, times]`, without the memory for the rest."""
        self.run.recorded(name, dict.fromkeys(self))
        return self._read(variable_of(name), cells, times)

    def load(self) -> Cohort:
        """The whole cohort, in memory."""
        self._require_memory(sum(map(np.prod, self._shapes.values())), "all of it")
        tensors = {name: self._read(name) for name in self._shapes}
        return Cohort(self.times, *sorted_out(tensors), self.run)

    def summarise(self, species: str | Sequence[str] | None = None) -> Summary:
        """What `summarise` gives for the same run, from one pass over the file."""
        names = [species] if isinstance(species, str) else list(species or self)
        for name in names:
            self.run.recorded(name, dict.fromkeys(self))
        bins = default_bins(len(self.times), len(names))

        def summary(rows: Rows) -> Summary:
            tallies = {name: tally_of(rows[variable_of(name)], bins) for name in names}
            events = rows["events"]
            return Summary(self.times, tallies, len(events), int(events.sum()), self.run)

        parts = self.rows(0, ["events", *map(variable_of, names)])
        return functools.reduce(pooled, map(summary, parts))

    def to_xarray(self) -> xr.Dataset:
        """The file as xarray opens it, lazily."""
        self.check()
        return xr.open_dataset(self.path, engine="h5netcdf", cache=False)

    def to_pandas(self) -> Any:
        return self.load().to_pandas()

    def observe(self, seed: int | None = None, snapshots: bool = False) -> Any:
        return self.load().observe(seed, snapshots)

    def check(self) -> None:
        """Refuse a file that is no longer the one that was opened."""
        if not self.path.exists() or _signature(self.path) != self._signature:
            raise DataError(f"{self.path} was changed or removed after it was opened.")

    def rows(self, done: int = 0, names: Sequence[str] = ()) -> Generator[Rows, None, None]:
        """The variables of the cells after the first `done`, a few chunks at a time."""
        with self._opened() as file:
            datasets = {name: file[name] for name in names or self._shapes}
            step = 4 * chunk_shape((self.cells, len(self.times)), len(self._shapes))[0]
            readers = {name: _Reader(dataset) for name, dataset in datasets.items()}
            for first in range(done, self.cells, step):
                last = min(first + step, self.cells)
                yield {n: np.concatenate([*r.between(first, last)]) for n, r in readers.items()}

    def _read(self, name: str, cells: slice = slice(None), *times: slice) -> torch.Tensor:
        span, columns = range(self.cells)[cells], (slice(None), *times)
        if span.step != 1:
            raise DataError("cells must be consecutive. For any others, use to_xarray().")
        with self._opened() as file:
            dataset, done = file[name], 0
            width = np.empty((0, *dataset.shape[1:]))[columns].shape[1:]
            self._require_memory(len(span) * np.prod(width), repr(name))
            values = np.empty((len(span), *width), full_width(dataset))
            for rows in _Reader(dataset).between(span.start, span.stop):
                values[done : done + len(rows)] = rows[columns]
                done += len(rows)
        return torch.from_numpy(values)

    def _require_memory(self, numbers: Any, what: str) -> None:
        if (size := 8 * float(numbers)) > 2**24 and size > (free := resources.free_memory(_CPU)):
            raise DataError(
                f"{self.path}: reading {what} needs {size / 1e9:,.1f} GB of memory, and "
                f"{free / 1e9:,.1f} GB is free. Open it with load(path, lazy=True), and use its "
                "read(), summarise() or to_xarray()."
            )

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with h5py.File(self.path) as file:
                self.check()
                yield file
        except (OSError, KeyError, RuntimeError, zlib.error) as error:
            self.check()
            raise DataError(f"cannot read {self.path}: it is damaged ({error}).") from None


def _signature(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


class _Reader:
    """A dataset's rows, a chunk at a time. The last chunk is kept for the next call."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._chunked = dataset.chunks and dataset.chunks[1:] == dataset.shape[1:]
        self._step = (dataset.chunks if self._chunked else chunk_shape(dataset.shape, 1))[0]
        self._start, self._rows = -1, np.empty(0)

    def between(self, first: int, last: int) -> Iterator[np.ndarray]:
        for start in range(first - first % self._step, last, self._step) if first < last else ():
            if start != self._start:
                self._start, self._rows = start, self._chunk(start)
            yield self._rows[max(0, first - start) : last - start]

    def _chunk(self, start: int) -> np.ndarray:
        if self._chunked:
            return chunk_of(self._dataset, start)
        return np.asarray(self._dataset[start : start + self._step])


class _Unread(Mapping[str, torch.Tensor]):
    def __init__(self, cohort: StoredCohort, variables: Mapping[str, str]) -> None:
        self._cohort, self._variables = cohort, variables

    def __getitem__(self, name: str) -> torch.Tensor:
        return self._cohort._read(self._variables[name])

    def __contains__(self, name: object) -> bool:
        return name in self._variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)
