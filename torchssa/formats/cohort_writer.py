"""Appending cells to a netCDF file in a workspace, in transactions.

A commit closes the HDF5 file, syncs it, records its length and the changes to its older bytes, and
only then makes those changes. Whenever the process dies, the last record gives a sound file.
"""

import shutil
from contextlib import ExitStack
from typing import Any

import h5netcdf
import h5py
import numpy as np
import torch

from torchssa.data.cohort import Run
from torchssa.formats import transactions
from torchssa.formats.chunks import Appender, chunk_shape
from torchssa.formats.datasets import run_attributes, stamp
from torchssa.formats.files import sync
from torchssa.formats.workspace import Workspace
from torchssa.model.errors import DataError
from torchssa.simulation.parts import Rows, full_width, narrowed


class CohortWriter:
    """`done` of the `cells` are in the file."""

    def __init__(self, space: Workspace, run: Run, times: np.ndarray, cells: int) -> None:
        self._space, self._run, self._times, self._cells = space, run, times, cells
        self.done: int = space.saved.get("done", 0)
        self._appenders: dict[str, Appender] = {}
        self._datasets: dict[str, Any] = {}
        self._open = ExitStack()
        if not space.saved:
            return
        if space.data.exists() and space.data.stat().st_size >= space.saved["length"]:
            self._apply()
        elif self.done < cells or not self._was_renamed():
            raise space.damaged()

    def require_room(self, names: int) -> None:
        need = (self._cells - self.done) * len(self._times) * names
        if need > (free := shutil.disk_usage(self._space.folder).free):
            raise DataError(
                f"cannot write {self._space.path}: it needs at least {need / 1e9:,.2f} GB more, "
                f"and the disk has {free / 1e9:,.2f} GB free. Make room, keep fewer species with "
                "record=[...] (--record), or keep only statistics with summarise() (--summary)."
            )

    def append(self, rows: Rows) -> None:
        count = len(rows["events"])
        rows = rows | {"cell": narrowed(self._run.first + self.done + np.arange(count))}
        if not self._datasets:
            self._begin(rows)
        for name, dataset in self._datasets.items():
            self._appenders[name].append(dataset, rows[name])
        self.done += count
        self._file.hurry()
        if self._file.failed:
            self.close()

    def commit(self) -> None:
        if not self._datasets:
            return
        for name, dataset in self._datasets.items():
            self._appenders[name].flush(dataset)
        if self.done == self._cells:
            # Last of all, so that nothing takes an unfinished file for a result.
            self._hdf5.close()
            with h5netcdf.File(self._file, "r+") as file:
                file.attrs.update(run_attributes(self._run) | stamp("cohort"))
        self.close()
        sync(self._space.data)
        patches = [(at, torch.tensor(np.frombuffer(p, np.uint8))) for at, p in self._file.patches]
        self._space.commit(done=self.done, length=self._space.data.stat().st_size, patches=patches)
        self._apply()

    def close(self) -> None:
        """What was appended since the last commit is given up. Raises any error in writing it."""
        self._datasets = {}
        self._open.close()

    def _begin(self, rows: Rows) -> None:
        self._file = self._open.enter_context(transactions.Transaction(self._space.data))
        if not self.done:
            self._declare(rows)
        self._hdf5 = self._open.enter_context(h5py.File(self._file, "r+"))
        self._datasets = {name: self._hdf5[name] for name in rows}
        self._appenders = self._appenders or {
            name: Appender(dataset, self.done) for name, dataset in self._datasets.items()
        }

    def _declare(self, rows: Rows) -> None:
        with h5netcdf.File(self._file, "w") as file:
            file.dimensions = {"cell": self._cells, "time": len(self._times)}
            file.create_variable("time", ("time",), data=self._times)
            for name in dict.fromkeys(["cell", *rows]):
                values = rows[name]
                file.create_variable(
                    name, ("cell", "time")[: values.ndim], full_width(values),
                    chunks=chunk_shape((self._cells, *values.shape[1:]), len(rows)),
                    shuffle=True, compression="gzip", compression_opts=1,
                )  # fmt: skip
        if self._file.failed:
            self.close()

    def _apply(self) -> None:
        saved = self._space.saved
        patches = [(offset, patch.numpy().tobytes()) for offset, patch in saved["patches"]]
        transactions.apply(self._space.data, saved["length"], patches)

    def _was_renamed(self) -> bool:
        target, length = self._space.target, self._space.saved["length"]
        if self._space.data.exists() or not target.exists() or target.stat().st_size != length:
            return False
        with h5py.File(target) as file:
            return bool(file.attrs.get("seed") == self._run.seed)
