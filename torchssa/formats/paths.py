"""`read_paths`: event paths from a table."""

import functools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchssa.data.paths import Paths
from torchssa.formats.columns import (
    Choice,
    by_cell_and_time,
    by_name,
    cell_column,
    chosen_columns,
    replicate_columns,
    without_totals,
)
from torchssa.formats.sources import Source, name_of, positive, read_table
from torchssa.formats.tables import TIME_NAMES, Table
from torchssa.model.errors import DataError, within


def read_paths(
    source: Source,
    t_end: float,
    *,
    time: str | None = None,
    cell: str | None = None,
    time_scale: float = 1,
    columns: Choice = None,
    where: Mapping[str, Any] | None = None,
    sheet: str | int | None = None,
) -> Paths:
    """Read a table with a row for each cell at time 0, and one after each of its jumps.

    Args:
        t_end: When observation stopped, in the model's unit of time.
        time, cell: Those columns, if they have other names. With no cell column there is one cell.
        time_scale: Multiplies the table's times.
        columns: The columns to keep, or column -> the model's name for it. By default all.
        where: Column -> the value that a row must have to be kept.
        sheet: A workbook's sheet, by name or by position from 0.
    """
    t_end, time_scale = positive(t_end, "t_end"), positive(time_scale, "time_scale")
    with within(name_of(source)):
        table = read_table(source, [time or "", *TIME_NAMES], sheet=sheet).where(where)
        named = table.others([])
        time_at = table.find(time) if time else table.time_column(named)
        cell_at = cell_column(table, cell)
        table, rest = without_totals(table, cell_at), table.others([time_at, cell_at])
        replicates = replicate_columns(table, rest)
        labels = _labels(table, replicates if cell_at is None else [*replicates, cell_at])
        values = _measurements(table, [j for j in rest if j not in replicates], columns)
        return _assemble(table, labels, table.numbers(time_at) * time_scale, values, t_end)


def _labels(table: Table, columns: list[int]) -> np.ndarray:
    labels = [table.labels(column) for column in columns]
    if not labels:
        return np.full(len(table), "0", dtype=object)
    return functools.reduce(lambda first, second: first + "/" + second, labels)


def _measurements(table: Table, rest: list[int], columns: Choice) -> dict[str, np.ndarray]:
    if columns is not None:
        pairs = chosen_columns(table, columns)
    else:
        pairs = [(table.header[j], j) for j in rest if table.has_numbers(j)]
        if text := [table.header[j] for j in rest if not table.has_numbers(j)]:
            warnings.warn(f"Left out, as they hold no numbers: {', '.join(text)}.", stacklevel=3)
    values = {name: table.numbers(column) for name, column in by_name(pairs).items()}
    if not values or not len(table):
        raise DataError("it has no counts.")
    return values


def _assemble(
    table: Table, labels: np.ndarray, times: np.ndarray, values: dict[str, np.ndarray], t_end: float
) -> Paths:
    index, names = pd.factorize(labels)
    # Rows of one instant keep their order, which is reversed in a table that runs backwards.
    backwards = len(times) > 1 and (np.diff(times)[np.diff(index) == 0] <= 0).all() and times[0] > 0
    order = np.arange(len(times))[:: -1 if backwards else 1]
    order = order[by_cell_and_time(index[order], times[order])]
    index, times = index[order], times[order]
    offsets = np.searchsorted(index, np.arange(len(names) + 1))

    def refuse(rows: np.ndarray, problem: str) -> None:
        for row in rows[:1]:
            place = table.place(int(order[row]))
            raise DataError(f"{place}: cell {names[index[row]]} at t = {times[row]:.9g} {problem}")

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
