"""Where a table of snapshots or traces, long or wide, keeps its times, cells and measurements."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from torchssa.formats import wide
from torchssa.formats.cells import are_missing
from torchssa.formats.columns import (
    Choice,
    by_name,
    cell_column,
    chosen_columns,
    replicate_columns,
    without_totals,
)
from torchssa.formats.headers import Headers
from torchssa.formats.samples import header_samples
from torchssa.formats.sources import Source, read_table
from torchssa.formats.tables import TIME_NAMES, Table
from torchssa.formats.wide import Stack
from torchssa.model.errors import DataError

_UNITS = ("sec", "seconds", "min", "mins", "minutes", "h", "hr", "hrs", "hours", "d", "days")
_TIME_HEADERS = (*TIME_NAMES, *(f"time_{unit}" for unit in _UNITS))
_NEGATIVE = "is a negative time, and a model starts at 0. Shift the times, or leave it out."


@dataclass(frozen=True)
class Request:
    """The keywords of `read_snapshots` or, with `traces`, of `read_traces`."""

    traces: bool
    time: str | None
    cell: str | None
    columns: Choice
    where: Mapping[str, Any] | None
    wide: str | None
    sheet: str | int | None


@dataclass(frozen=True)
class Layout:
    """A table as one row for each cell and time. Columns are given by their position.

    Attributes:
        rows: The table's row behind each of those, [rows].
        times: In the table's unit, [rows].
        columns: Name -> a column that is kept as it stands.
        wide, spread, stack: A wide table's measurement: its name, its columns and their values.
        cell_names: The cell in each of those columns, for traces.
        replicates: [rows], if the headers give them.
    """

    table: Table
    rows: np.ndarray
    times: np.ndarray
    columns: dict[str, int]
    time: int | None = None
    cell: int | None = None
    wide: str = ""
    spread: list[int] = field(default_factory=list)
    stack: Stack | None = None
    cell_names: tuple[str, ...] = ()
    replicates: np.ndarray | None = None


def read_layout(source: Source, request: Request) -> Layout:
    if request.wide is None:
        layout = _long(source, request)
    elif not isinstance(request.wide, str) or request.wide in ("", "time", "cell", "replicate"):
        raise DataError(f'wide names what was measured, as wide="gfp", not {request.wide!r:.60}.')
    elif request.traces:
        layout = _by_cell(_table(source, request, "optional"), request, request.wide)
    else:
        layout = _by_time(_table(source, request, "times"), request, request.wide)
    for name in layout.columns.keys() & {"time", "cell", layout.wide}:
        raise DataError(f"two columns would be called {name!r}. Rename or drop one with columns=.")
    return layout


def _table(source: Source, request: Request, headers: Headers) -> Table:
    expected = [str(request.time or ""), *_TIME_HEADERS]
    table = read_table(source, expected, sheet=request.sheet, headers=headers)
    if not len(table):
        raise DataError("it has no measurements.")
    for j, name in enumerate(table.header):
        # Before the first name stand the numbers or names of the rows.
        if not name and any(table.header[:j]) and request.columns is None and table.has_numbers(j):
            raise DataError(f"column {j + 1} holds numbers, but has no name. Name it or remove it.")
    return table.where(request.where)


def _long(source: Source, request: Request) -> Layout:
    try:
        table = _table(source, request, "names")
        time = table.find(request.time) if request.time else table.time_column(table.others([]))
    except DataError:
        _refuse_wide(source, request)
        raise
    cell = cell_column(table, request.cell)
    table = without_totals(table, cell)
    rest = table.others([time, cell])
    if cell is None and request.columns is None:
        wide.refuse_numbered_cells(table, rest)
    columns = by_name(_kept(table, rest, request.columns))
    return Layout(table, np.arange(len(table)), _times(table, time), columns, time, cell)


def _refuse_wide(source: Source, request: Request) -> None:
    """Say so if a table has no column of times because its first row is times or numbers."""
    top = None
    with suppress(DataError):
        top = read_table(source, _TIME_HEADERS, sheet=request.sheet, headers="times")
    if top is None or top.time_columns(named := top.others([])):
        return
    if 2 * len(timed := wide.time_headed(top, named)) > max(len(named), 2):
        raise DataError(
            f"the table looks wide: it starts {top.listed(timed[:3])}, ... {wide.BY_TIME}, naming "
            f"what was measured. {wide.BY_CELL}. Otherwise give it a header with a column 'time'."
        ) from None


def _by_time(table: Table, request: Request, name: str) -> Layout:
    cell = cell_column(table, None)
    table, named = without_totals(table, cell), table.others([cell])
    spread = wide.time_headed(table, named)
    if request.time or not spread:
        raise DataError(
            "with wide=, the headers give the times, as '0min', '10min', and there is no time "
            f"column. Leave out {'time or ' * bool(spread)}wide. {wide.BY_CELL}."
        )
    timed = set(spread)
    rest = [j for j in named if j not in timed and _is_filled(table, j)]
    if found := table.time_columns(rest):
        raise DataError(f"it has a column of times, {table.listed(found)}. {wide.BY_CELL}.")
    if request.columns is None:
        wide.refuse_unread_times(table, rest)
    kept = _kept(table, rest, request.columns)
    columns = by_name((own, j) for own, j in kept if j not in timed)
    spread = [j for _, j in kept if j in timed] or spread
    stack = wide.stack(table, spread)
    times, _, replicates = header_samples(stack.headers)
    if request.columns is None:
        wide.check_headed(stack, times)
    for position in np.flatnonzero(times < 0)[:1]:
        raise DataError(f"the header {stack.headers[position]!r} {_NEGATIVE}")
    if replicates is not None:
        if "replicate" in columns:
            raise DataError("both a column and the headers give the replicate. Keep one of them.")
        replicates = replicates[stack.column]
    return Layout(
        table, stack.row, times[stack.column], columns,
        wide=name, spread=spread, stack=stack, replicates=replicates,
    )  # fmt: skip


def _by_cell(table: Table, request: Request, name: str) -> Layout:
    if request.cell:
        raise DataError("with wide=, each column is a cell. Leave out cell or wide.")
    table = without_totals(table, None)
    time = table.find(request.time) if request.time else wide.shared_time(table)
    rest = table.others([time])
    beside = {*replicate_columns(table, rest), *map(table.find, request.where or {})} - {time}
    if request.columns is None:
        found = wide.cell_headed(table, [j for j in rest if j not in beside])
        chosen, beside = [(table.header[j], j) for j in found], set(rest) - set(found)
    else:
        chosen = [pair for pair in chosen_columns(table, request.columns) if pair[1] != time]
    cells = by_name((own, j) for own, j in chosen if j not in beside)
    spread = list(cells.values())
    stack = wide.stack(table, spread)
    columns = by_name(_kept(table, sorted(beside), None))
    return Layout(
        table, stack.row, _times(table, time)[stack.row], columns, time,
        wide=name, spread=spread, stack=stack, cell_names=tuple(cells),
    )  # fmt: skip


def _kept(table: Table, rest: list[int], choice: Choice) -> list[tuple[str, int]]:
    """The columns chosen, with their names, and the replicate whether chosen or not."""
    replicates = replicate_columns(table, rest)
    pairs = (
        [(table.header[j], j) for j in rest] if choice is None else chosen_columns(table, choice)
    )
    pairs = [(name, j) for name, j in pairs if j not in replicates]
    return [("replicate", j) for j in replicates] + pairs


def _times(table: Table, column: int) -> np.ndarray:
    times, _ = table.times(column)
    table.refuse(column, times < 0, f"{{}} {_NEGATIVE}")
    return times


def _is_filled(table: Table, column: int) -> bool:
    return table.has_numbers(column) or not are_missing(table.texts(column)).all()
