"""An input's measured points, read from the table that a model file names."""

from pathlib import Path
from typing import Any

import numpy as np

from torchssa.formats.sources import read_table
from torchssa.formats.tables import TIME_NAMES, Table
from torchssa.model import checks, inputs
from torchssa.model.errors import DataError, ModelError, within

_FILE_KEYS = ("file", "time", "value", "where", "time_scale", "sheet")


def with_points(name: str, entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The input's entry with `times` and `values` in place of the keys about its file."""
    checks.table(entry, (*_FILE_KEYS, *inputs.KEYS))
    for key in entry.keys() & {"times", "values", "formula"}:
        raise ModelError(f"{key!r} has no meaning beside 'file'.")
    scale = checks.positive(entry.get("time_scale", 1), "time_scale")
    filters = checks.table(entry.get("where", {}))
    named = {key: str(entry[key]) for key in ("time", "value") if key in entry}
    with within(str(entry["file"])):
        path, expected = folder / str(entry["file"]), [*named.values(), *TIME_NAMES]
        table = read_table(path, expected, sheet=entry.get("sheet")).where(filters)
        free = table.others(map(table.find, [*filters, *named.values()]))
        time = table.find(named["time"]) if "time" in named else table.time_column(free)
        free = [j for j in free if j != time]
        value = table.find(named["value"]) if "value" in named else _value_column(table, free, name)
        times, values = table.numbers(time) * scale, table.numbers(value)
        order = np.argsort(times, kind="stable")
        if entry.get("interpolate") != "rbf":
            for index in np.flatnonzero(np.diff(times[order]) == 0)[:1]:
                raise DataError(
                    f"{table.place(*order[index : index + 2])} have the same time. "
                    "Keep one series with where = { column = value }."
                )
        else:
            _refuse_mixed_series(table, [j for j in free if j != value], times)
    rest = {key: item for key, item in entry.items() if key not in _FILE_KEYS}
    return rest | {"times": times[order].tolist(), "values": values[order].tolist()}


def _value_column(table: Table, free: list[int], name: str) -> int:
    usual = (name.casefold(), "value", "values")
    return table.only([j for j in free if table.header[j].casefold() in usual] or free, "value")


def _refuse_mixed_series(table: Table, others: list[int], times: np.ndarray) -> None:
    """Replicates may be smoothed together, but conditions may not."""
    distinct = len(np.unique(times))
    for column in others if distinct < len(times) else []:
        name, labels = table.header[column], table.texts(column)
        separates = len(set(zip(times, labels, strict=True))) > distinct
        if separates and len(set(labels)) <= len(labels) / 3 and not name.lower().startswith("rep"):
            raise DataError(
                f"times repeat, and the column {name!r} tells the series apart. Keep one with "
                f"where = {{ {name} = ... }}, or call the column 'replicate' to pool them."
            )
