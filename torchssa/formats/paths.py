"""`read_paths`: event paths from a table."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchssa.data.paths import Paths
from torchssa.formats.tables import TIME_NAMES, Table, read_table, table_of
from torchssa.model import checks
from torchssa.model.errors import DataError, ModelError, within

_CELL_NAMES = ("cell", "cell_id", "cell id", "cellid")


def read_paths(
    source: str | os.PathLike[str] | pd.DataFrame,
    t_end: float,
    *,
    time: str | None = None,
    cell: str | None = None,
    time_scale: float = 1,
    columns: Mapping[str, str] | Iterable[str] | None = None,
    where: Mapping[str, Any] | None = None,
) -> Paths:
    """Read a table with a row for each cell at time 0, and one after each of its jumps.

    Args:
        t_end: When observation stopped, in the model's unit of time.
        time, cell: Those columns, if they have other names. With no cell column there is one cell.
        time_scale: Multiplies the table's times.
        columns: The columns to keep, or column -> the model's name for it. By default all.
        where: Column -> the value that a row must have to be kept.
    """
    try:
        t_end, time_scale = (
            checks.positive(t_end, "t_end"),
            checks.positive(time_scale, "time_scale"),
        )
    except ModelError as error:
        raise DataError(str(error)) from None
    is_frame = isinstance(source, pd.DataFrame)
    with within("the table" if is_frame else str(source)):
        table = (
            table_of(source)
            if is_frame
            else read_table(Path(source).expanduser(), [time or "", *TIME_NAMES])
        )
        for name, wanted in (where or {}).items():
            table = table.where(name, wanted)
        named = [j for j, own in enumerate(table.header) if own]
        time_at = table.find(time) if time else table.time_column(named)
        cells_at = (
            [table.find(cell)]
            if cell
            else [j for j in named if table.header[j].casefold() in _CELL_NAMES]
        )
        if len(cells_at) > 1:
            raise DataError('several columns could name the cell. Pick one with cell="...".')
        rest = [j for j in named if j not in (time_at, *cells_at)]
        replicates = [j for j in rest if table.header[j].casefold() == "replicate"]
        labels = _labels(table, [*replicates, *cells_at])
        values = _measurements(table, [j for j in rest if j not in replicates], columns)
        return _assemble(table, labels, table.numbers(time_at) * time_scale, values, t_end)


def _labels(table: Table, columns: list[int]) -> list[str]:
    for column in columns:
        for line, _ in (row for row in table.rows if not row[1][column]):
            raise DataError(f"line {line}, column {table.header[column]!r}: the cell is empty.")
    return ["/".join(cells[j] for j in columns) or "0" for _, cells in table.rows]


def _measurements(
    table: Table, rest: list[int], columns: Mapping[str, str] | Iterable[str] | None
) -> dict[str, np.ndarray]:
    if columns is not None:
        chosen = [columns] if isinstance(columns, str) else list(columns)
        names = [columns[name] for name in chosen] if isinstance(columns, Mapping) else chosen
        pairs = list(zip(names, map(table.find, chosen), strict=True))
    else:
        pairs = [(table.header[j], j) for j in rest if table.has_numbers(j)]
        if text := [table.header[j] for j in rest if not table.has_numbers(j)]:
            warnings.warn(f"Left out, as they hold no numbers: {', '.join(text)}.", stacklevel=3)
    values = {}
    for name, column in pairs:
        if name in values:
            raise DataError(f"two columns are called {name!r}. Rename or drop one.")
        if name.startswith(("=", "+", "-", "@")):
            raise DataError(f"{name!r} cannot be a column's name. Rename it with columns=.")
        values[name] = table.numbers(column)
    if not values or not table.rows:
        raise DataError("it has no counts.")
    return values


def _assemble(
    table: Table, labels: list[str], times: np.ndarray, values: dict[str, np.ndarray], t_end: float
) -> Paths:
    index, names = pd.factorize(np.array(labels, dtype=object))
    # Rows of one instant keep their order, which is reversed in a table that runs backwards.
    backwards = len(times) > 1 and (np.diff(times)[np.diff(index) == 0] <= 0).all() and times[0] > 0
    order = np.lexsort((np.arange(len(times)) * (-1 if backwards else 1), times, index))
    index, times = index[order], times[order]
    offsets = np.searchsorted(index, np.arange(len(names) + 1))

    def refuse(rows: np.ndarray, problem: str) -> None:
        for row in rows[:1]:
            line = table.rows[order[row]][0]
            raise DataError(
                f"line {line}: cell {names[index[row]]} at t = {times[row]:.9g} {problem}"
            )

    refuse(offsets[:-1][times[offsets[:-1]] != 0], "is its first row, but that must be at time 0.")
    refuse(np.flatnonzero(times > t_end), f"is after t_end = {t_end:g}.")
    refuse(
        np.flatnonzero((times[1:] == 0) & (np.diff(index) == 0)) + 1,
        'has a second row at time 0. Name the column that tells cells apart with cell="...", '
        "or keep one series with where=.",
    )
    columns = {}
    for name, own in values.items():
        whole = ((own == np.rint(own)) & (np.abs(own) < 2**53)).all()
        columns[name] = torch.from_numpy(own[order].astype(np.int64 if whole else np.float64))
    return Paths(
        torch.from_numpy(times), columns, torch.from_numpy(offsets), t_end, tuple(names)
    ).jumps_only()
