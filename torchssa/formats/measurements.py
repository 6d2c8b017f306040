"""`read_snapshots` and `read_traces`: measurements of single cells from a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchssa.data.measurements import Snapshots, Traces
from torchssa.data.origin import Origin
from torchssa.formats.cells import replicate_labels
from torchssa.formats.columns import Choice, by_cell_and_time, is_label, measured
from torchssa.formats.layouts import Layout, Request, read_layout
from torchssa.formats.sources import Source, name_of, positive
from torchssa.model.errors import DataError, within


def read_snapshots(
    source: Source,
    *,
    time: str | None = None,
    time_scale: float = 1,
    columns: Choice = None,
    where: Mapping[str, Any] | None = None,
    wide: str | None = None,
    sheet: str | int | None = None,
) -> Snapshots:
    """Read a table with a row for each cell: its time, and a column for each thing measured.

    Args:
        time: That column, if it has another name.
        time_scale: Multiplies the table's times.
        columns: The columns to keep, or column -> the model's name for it. By default all.
        where: Column -> the value, or a list of the values, that a row must have to be kept.
        wide: The name of what was measured, if the table has a column for each time.
        sheet: A workbook's sheet, by name or by position from 0.
    """
    time_scale = positive(time_scale, "time_scale")
    with within(name_of(source)):
        layout = read_layout(source, Request(False, time, None, columns, where, wide, sheet))
        return Snapshots(**_fields(layout, name_of(source), time_scale))


def read_traces(
    source: Source,
    *,
    time: str | None = None,
    cell: str | None = None,
    time_scale: float = 1,
    columns: Choice = None,
    where: Mapping[str, Any] | None = None,
    wide: str | None = None,
    sheet: str | int | None = None,
) -> Traces:
    """Read a table with a row for each cell and time, and a column for each thing measured.

    Args:
        time, cell: Those columns, if they have other names. With no cell column there is one cell.
        time_scale: Multiplies the table's times.
        columns: The columns to keep, or column -> the model's name for it. By default all.
        where: Column -> the value, or a list of the values, that a row must have to be kept.
        wide: The name of what was measured, if the table has a column for each cell.
        sheet: A workbook's sheet, by name or by position from 0.
    """
    time_scale = positive(time_scale, "time_scale")
    with within(name_of(source)):
        layout = read_layout(source, Request(True, time, cell, columns, where, wide, sheet))
        fields = _fields(layout, name_of(source), time_scale)
        index, names = _cells(layout, fields["labels"].get("replicate"))
        order = by_cell_and_time(index, layout.times)
        _refuse_repeats(layout, index, names, order)
    ordered = Snapshots(**fields).take(order)
    return Traces(**vars(ordered), cell_names=names, cell=torch.from_numpy(index[order]))


def _fields(layout: Layout, source: str, time_scale: float) -> dict[str, Any]:
    """What snapshots and traces share, in the table's order."""
    table, rows, stack = layout.table, layout.rows, layout.stack
    numbers = {layout.wide: stack.values} if stack else {}
    labels = {} if layout.replicates is None else {"replicate": layout.replicates}
    for name, j in layout.columns.items():
        if name == "replicate":
            labels[name] = replicate_labels(table.labels(j))[rows]
        elif is_label(table, j):
            labels[name] = table.texts(j)[rows]
        else:
            numbers[name] = measured(table, j)[rows]
    if all(np.isnan(values).all() for values in numbers.values()):
        raise DataError("it has no measurements: no column beside the time holds numbers.")
    times = torch.from_numpy(layout.times) * time_scale + 0.0
    if not times.isfinite().all():
        raise DataError(f"time_scale = {time_scale:g} makes a time infinite.")
    columns = {name: torch.from_numpy(values) for name, values in numbers.items()}
    return {"times": times, "columns": columns, "labels": labels, "origin": _origin(layout, source)}


def _origin(layout: Layout, source: str) -> Origin:
    table, stack = layout.table, layout.stack
    positions = layout.columns | {"time": layout.time, "cell": layout.cell}
    headers = {name: table.header[j] for name, j in positions.items() if j is not None}
    about = source, table.word, table.lines[layout.rows], headers
    if not stack:
        return Origin(*about)
    spread = tuple(n for n in (layout.wide, "time", "cell", "replicate") if n not in headers)
    return Origin(*about, spread, stack.headers, stack.column)


def _cells(layout: Layout, replicates: np.ndarray | None) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's cell, and their names: "replicate/cell" if replicates share a name."""
    if layout.stack:
        index, present = pd.factorize(layout.stack.column)
        names = np.array(layout.cell_names, object)[present]
    elif layout.cell is not None:
        index, names = pd.factorize(layout.table.labels(layout.cell))
    else:
        index, names = np.zeros(len(layout.rows), np.int64), np.array(["0"], object)
    if replicates is not None:
        codes, labels = pd.factorize(replicates)
        distinct, pairs = pd.factorize(codes * len(names) + index)
        if len(pairs) > len(names):
            index, names = distinct, labels[pairs // len(names)] + "/" + names[pairs % len(names)]
    return index, tuple(names)


def _refuse_repeats(
    layout: Layout, index: np.ndarray, names: tuple[str, ...], order: np.ndarray
) -> None:
    repeats = (np.diff(index[order]) == 0) & (np.diff(layout.times[order]) == 0)
    if not repeats.any():
        return
    table, pair = layout.table, order[repeats.argmax() :][:2]
    first, second = layout.rows[pair]
    places = np.empty(len(order), np.int64)
    places[order] = np.append(0, ~repeats).cumsum()
    taken = [layout.time, layout.cell, *layout.spread]
    column = table.take(layout.rows).telling_apart(table.others(taken), places, *pair)
    remedy = 'Remove one, or tell them apart in a column called "cell" or "replicate".'
    if column is not None:
        name = table.header[column]
        remedy = (
            f"The column {name!r} tells them apart. Keep one series with "
            f"{table.filter_for(column, first)}, or call the column 'replicate'"
            + ("." if layout.stack else f", or name the cells by it with cell={name!r}.")
        )
    one = layout.cell is None and not layout.stack
    raise DataError(
        f"{table.place(first, second)} both hold "
        f"{'the one cell' if one else f'cell {names[index[pair[0]]]!r}'} "
        f"at time {layout.times[pair[0]]:g}. {remedy}"
    )
