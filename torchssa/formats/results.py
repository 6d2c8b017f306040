"""Result files: netCDF, which holds a whole cohort, and CSV, which holds its table."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import xarray as xr

from torchssa.data.cohort import EXTRINSIC, SPECIES, Cohort, Run, long_table
from torchssa.formats.files import check_destination, replacing
from torchssa.model.errors import DataError
from torchssa.model.model import Model
from torchssa.version import __version__

FORMAT_VERSION = 1
SUFFIXES = (".nc", ".csv")

_CSV_ROWS_AT_ONCE = 200_000


def save(cohort: Cohort, destination: str | os.PathLike[str]) -> None:
    path = Path(destination).expanduser()
    write = _write_netcdf if check_destination(path, SUFFIXES) == ".nc" else _write_csv
    with replacing(path) as partial:
        write(cohort, partial)


def _write_netcdf(cohort: Cohort, path: Path) -> None:
    run = cohort.run
    dataset = cohort.to_xarray().assign_attrs(
        kind="cohort",
        format_version=FORMAT_VERSION,
        torchssa_version=__version__,
        model=json.dumps(run.model.sections, default=lambda other: {"not_saved": repr(other)}),
        seed=run.seed,
        method=run.method,
        device=run.device,
        max_events=run.max_events,
        given=json.dumps(run.given),
    )
    with _UnfailingFile(path, "w+") as file:
        dataset.to_netcdf(file, engine="h5netcdf")
    if file.error:
        raise file.error


class _UnfailingFile(io.FileIO):
    """Keeps its first write error for later: HDF5 crashes the process when a disk fills up."""

    error: OSError | None = None

    def write(self, data: Any, /) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None, /) -> int:
        return (size or 0) if self.error else super().truncate(size)


def _write_csv(cohort: Cohort, path: Path) -> None:
    dataset, step = cohort.to_xarray(), max(1, _CSV_ROWS_AT_ONCE // len(cohort.times))
    with path.open("w", encoding="utf-8", newline="") as file:
        for first in range(0, cohort.cells, step):
            part = long_table(dataset.isel(cell=slice(first, first + step)))
            part.to_csv(file, header=not first, index=False, lineterminator="\n")


def load(source: str | os.PathLike[str]) -> Cohort:
    """Read a cohort that was saved as netCDF. Its tensors are on the CPU."""
    with _opened(Path(source).expanduser()) as dataset:
        about = dataset.attrs
        run = Run(
            model=Model(**json.loads(about["model"])),
            seed=int(about["seed"]),
            method=about["method"],
            device=about["device"],
            max_events=int(about["max_events"]),
            given=json.loads(about["given"]),
        )
        tensors = {str(name): torch.from_numpy(v.values) for name, v in dataset.data_vars.items()}
        events = tensors.pop("events")
        return Cohort(
            torch.tensor(dataset["time"].values),
            {name.removeprefix(SPECIES): v for name, v in tensors.items() if v.ndim == 2},
            events,
            {name.removeprefix(EXTRINSIC): v for name, v in tensors.items() if v.ndim == 1},
            run,
        )


def saved_model(path: Path) -> Model:
    with _opened(path) as dataset:
        return Model(**json.loads(dataset.attrs["model"]))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise DataError(f"cannot read {path}: there is no such file.")
    if path.suffix.lower() == ".csv":
        raise DataError(f"{path} is only a table; read it with pandas. load() takes a .nc file.")
    try:
        with xr.open_dataset(path, engine="h5netcdf") as dataset:
            if dataset.attrs.get("kind") != "cohort":
                raise DataError(f"{path} is a netCDF file, but not a cohort saved by torchssa.")
            if dataset.attrs["format_version"] > FORMAT_VERSION:
                raise DataError(
                    f"{path} has format version {dataset.attrs['format_version']}, and this "
                    f"torchssa reads up to {FORMAT_VERSION}. Upgrade torchssa."
                )
            yield dataset
    except (OSError, ValueError, KeyError) as error:
        raise DataError(f"cannot read {path}: it is damaged or not netCDF ({error}).") from None
