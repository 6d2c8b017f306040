"""Result files: netCDF, which holds a whole result, and CSV, which holds its table."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from torchssa.data.cohort import Cohort, long_table
from torchssa.data.measurements import Measurements
from torchssa.data.paths import Paths
from torchssa.formats.datasets import KINDS, model_of
from torchssa.formats.files import RESULT_SUFFIXES, check_destination, replacing
from torchssa.formats.writing import as_text
from torchssa.model.errors import DataError
from torchssa.model.model import Model
from torchssa.version import __version__

FORMAT_VERSION = 1

_CSV_ROWS_AT_ONCE = 200_000


def save(result: Any, destination: str | os.PathLike[str]) -> None:
    path = Path(destination).expanduser()
    write = _write_netcdf if check_destination(path, RESULT_SUFFIXES) == ".nc" else _write_csv
    with replacing(path) as partial:
        write(result, partial)


def _write_netcdf(result: Any, path: Path) -> None:
    kind = type(result).__name__.lower()
    tree = KINDS[kind][0](result)
    tree.attrs.update(kind=kind, format_version=FORMAT_VERSION, torchssa_version=__version__)
    with _UnfailingFile(path, "w+") as file:
        tree.to_netcdf(file, engine="h5netcdf")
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


def _write_csv(result: Any, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for index, part in enumerate(_tables(result)):
            as_text(part).to_csv(file, header=not index, index=False, lineterminator="\n")


def _tables(result: Any) -> Iterator[pd.DataFrame]:
    if isinstance(result, Cohort):
        dataset, step = result.to_xarray(), max(1, _CSV_ROWS_AT_ONCE // len(result.times))
        for first in range(0, result.cells, step):
            yield long_table(dataset.isel(cell=slice(first, first + step)))
    elif isinstance(result, Paths | Measurements):
        yield result.to_pandas()
    else:
        yield result.summary().reset_index()


def load(source: str | os.PathLike[str]) -> Any:
    """Read any result that was saved as netCDF, onto the CPU."""
    with _opened(Path(source).expanduser()) as tree:
        return KINDS[tree.attrs["kind"]][1](tree)


def saved_model(path: Path) -> Model:
    with _opened(path) as tree:
        if "model" not in tree.attrs:
            raise DataError(f"{path} holds no reaction model.")
        return model_of(tree)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise DataError(f"cannot read {path}: there is no such file.")
    if path.suffix.lower() == ".csv":
        raise DataError(
            f"{path} is only a table; read it with pandas, read_snapshots(), read_traces() or "
            "read_paths()."
        )
    try:
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            if "torchssa_version" not in tree.attrs:
                raise DataError(f"{path} is a netCDF file, but not a result saved by torchssa.")
            if tree.attrs["format_version"] > FORMAT_VERSION:
                raise DataError(
                    f"{path} has format version {tree.attrs['format_version']}, and this "
                    f"torchssa reads up to {FORMAT_VERSION}. Upgrade torchssa."
                )
            yield tree
    except (OSError, ValueError, KeyError) as error:
        raise DataError(f"cannot read {path}: it is damaged or not netCDF ({error}).") from None
