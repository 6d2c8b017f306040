"""The one reader of tables: text as people save it, workbooks and DataFrames."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from torchssa.formats import cells, grids, workbooks
from torchssa.formats.delimited import text_grid
from torchssa.formats.files import read_text
from torchssa.formats.headers import Expected, Headers
from torchssa.formats.tables import Table
from torchssa.model import checks
from torchssa.model.errors import DataError, ModelError

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame"

_OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".zip", ".bz2", ".xz")


def read_table(
    source: Source,
    expected: Collection[str] = (),
    *,
    sheet: str | int | None = None,
    headers: Headers = "names",
) -> Table:
    """Read a table. Call it `within(name_of(source))`, so that errors name the file.

    Args:
        expected: A row that holds one of these names is preferred as the header.
        sheet: A workbook's sheet, by name or by position from 0.
        headers: With "times", a header may hold numbers. With "optional" a table may have no
            header, and its columns are then called "1", "2", ...
    """
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise DataError(f"expected a file's name or a DataFrame, not {type(source).__name__}.")
    path = None if isinstance(source, pd.DataFrame) else Path(source).expanduser()
    suffix = path.suffix.lower() if path else ""
    if sheet is not None and suffix not in workbooks.SUFFIXES:
        raise DataError("only an .xlsx workbook has sheets. Leave out sheet.")
    if suffix in _OTHER_FORMATS:
        raise DataError(f"{suffix} files are not read. Save it as .csv, .csv.gz or .xlsx.")
    if path is None:
        return _table_of(source)
    header = Expected({cells.plain(str(name)) for name in expected} - {""}, headers)
    if suffix in workbooks.SUFFIXES:
        grid = grids.sheet_grid(workbooks.read_sheet(path, sheet), header)
    else:
        grid = text_grid(read_text(path, DataError), header)
    return Table(_names(grid.header), *grid[1:])


def name_of(source: Source) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else "the table"


def positive(value: Any, keyword: str) -> float:
    """A reader's keyword that must be a number above zero."""
    try:
        return checks.positive(value, keyword)
    except ModelError as error:
        raise DataError(str(error)) from None


def _table_of(frame: Any) -> Table:
    """A DataFrame's rows count from 1. Its index comes first, unless it only counts the rows."""
    grids.check_shape(*frame.shape)
    if frame.columns.nlevels > 1:
        raise DataError("the columns have several levels. Join them into one name, as 'r1_t4'.")
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    levels = [own for own in levels if own.name or not isinstance(own, pd.RangeIndex)]
    levels = [own for own in levels if own.name is None or own.name not in frame.columns]
    columns = [_column(pd.Series(own)) for own in levels] + [
        _column(own) for _, own in frame.items()
    ]
    keep = np.zeros(len(frame), bool)
    for own in columns[sum(level.name is None for level in levels) :]:
        keep |= own.astype(bool) if own.dtype == object else ~np.isnan(own)
    names = _names(map(cells.text_of, [*(own.name for own in levels), *frame.columns]))
    return Table(names, [own[keep] for own in columns], np.flatnonzero(keep) + 1)


def _column(series: Any) -> np.ndarray:
    exact = isinstance(series.dtype, np.dtype) and (
        series.dtype.kind in "iu" or series.dtype == float
    )
    return np.asarray(series) if exact else cells.texts_of(series)


def _names(header: Iterable[str]) -> list[str]:
    """pandas calls a column without a name "Unnamed: 0"."""
    return ["" if re.fullmatch(r"Unnamed: \d+", name) else name for name in header]
