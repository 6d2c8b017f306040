"""Result files: netCDF, which holds a whole result, and CSV, which holds its table."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from torchssa.data.cohort import Cohort, Run, long_table
from torchssa.data.cohort_summary import Summary
from torchssa.data.measurements import Measurements
from torchssa.data.paths import Paths
from torchssa.formats.datasets import FORMAT_VERSION, READERS, WRITERS, model_of, run_of, stamp
from torchssa.formats.files import RESULT_SUFFIXES, check_destination, replacing
from torchssa.formats.stored import StoredCohort
from torchssa.formats.transactions import Transaction
from torchssa.formats.writing import as_text
from torchssa.model.errors import DataError
from torchssa.model.model import Model

_CSV_ROWS_AT_ONCE = 200_000


def save(result: Any, destination: str | os.PathLike[str]) -> None:
    path = Path(destination).expanduser()
    write = write_netcdf if check_destination(path, RESULT_SUFFIXES) == ".nc" else _write_csv
    if isinstance(result, StoredCohort):
        result.check()
        if path.resolve() == result.path:
            return
    with replacing(path) as partial:
        write(result, partial)


def write_netcdf(result: Any, path: Path) -> None:
    """To a new file."""
    if isinstance(result, StoredCohort):
        shutil.copyfile(result.path, path)
        return
    kind = type(result).__name__.lower()
    tree = WRITERS[kind](result)
    tree.attrs.update(stamp(kind))
    with Transaction(path) as file:
        tree.to_netcdf(file, engine="h5netcdf")


def _write_csv(result: Any, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for index, part in enumerate(_tables(result)):
            as_text(part).to_csv(file, header=not index, index=False, lineterminator="\n")


def _tables(result: Any) -> Iterator[pd.DataFrame]:
    if isinstance(result, Cohort):
        step = max(1, _CSV_ROWS_AT_ONCE // len(result.times))
        with result.to_xarray() as dataset:
            for first in range(0, result.cells, step):
                yield long_table(dataset.isel(cell=slice(first, first + step)))
    elif isinstance(result, Paths | Measurements | Summary):
        yield result.to_pandas()
    else:
        yield result.summary().reset_index()


def load(source: str | os.PathLike[str], lazy: bool = False) -> Any:
    """Read any result that was saved as netCDF, onto the CPU.

    A `lazy` cohort stays in its file, and reads only what it is asked for.
    """
    path = Path(source).expanduser()
    with _opened(path) as tree:
        if tree.attrs["kind"] != "cohort":
            return READERS[tree.attrs["kind"]](tree)
        cohort = StoredCohort(path, run_of(tree))
    return cohort if lazy else cohort.load()


def saved_run(path: Path) -> Run:
    with _opened(path) as tree:
        if tree.attrs["kind"] not in ("cohort", "summary"):
            raise DataError(f"{path} is neither a cohort nor a summary of one.")
        return run_of(tree)


def saved_model(path: Path) -> Model:
    with _opened(path) as tree:
        if "model" not in tree.attrs:
            raise DataError(f"{path} holds no reaction model.")
        return model_of(tree)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        begun = Path(f"{path}.partial").is_dir()
        hint = " Its run has not finished: if it was stopped, repeat the call." * begun
        raise DataError(f"cannot read {path}: there is no such file.{hint}")
    if path.suffix.lower() == ".csv":
        raise DataError(
            f"{path} is only a table; read it with pandas, read_snapshots(), read_traces() or "
            "read_paths()."
        )
    try:
        with xr.open_datatree(path, engine="h5netcdf", create_default_indexes=False) as tree:
            if "torchssa_version" not in tree.attrs:
                raise DataError(f"{path} is a netCDF file, but not a result saved by torchssa.")
            if tree.attrs["format_version"] > FORMAT_VERSION:
                raise DataError(
                    f"{path} has format version {tree.attrs['format_version']}, and this "
                    f"torchssa reads up to {FORMAT_VERSION}. Upgrade torchssa."
                )
            if tree.attrs["kind"] not in WRITERS:
                raise DataError(f"{path} holds a kind of result that is new. Upgrade torchssa.")
            yield tree
    except (OSError, ValueError, KeyError) as error:
        raise DataError(f"cannot read {path}: it is damaged or not netCDF ({error}).") from None
