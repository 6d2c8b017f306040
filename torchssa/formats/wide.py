"""Tables that spread one measurement over many columns: one for each time, or for each cell."""

import re
import warnings
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from torchssa.formats.cells import is_number
from torchssa.formats.columns import cell_column, is_label, measured
from torchssa.formats.samples import parse_sample
from torchssa.formats.tables import Table
from torchssa.model.errors import DataError

BY_TIME = 'If it has a column for each time, read it with read_snapshots(..., wide="NAME")'
BY_CELL = 'If it has a column for each cell, read it with read_traces(..., wide="NAME")'

_CELL_STEMS = ("", "cell", "roi", "track", "trace")
#: So many numbered columns are cells whatever they are called, and not species.
_MANY_COLUMNS = 50

_has_digit = re.compile(r"\d").search


class Stack(NamedTuple):
    """The values of several columns, one column after another, without the missing ones."""

    values: np.ndarray
    row: np.ndarray
    column: np.ndarray  # an index into `headers`
    headers: tuple[str, ...]


def stack(table: Table, columns: list[int]) -> Stack:
    values = np.array([measured(table, j) for j in columns]).reshape(len(columns), len(table))
    column, row = np.nonzero(~np.isnan(values))
    return Stack(values[column, row], row, column, tuple(table.header[j] for j in columns))


def time_headed(table: Table, among: list[int]) -> list[int]:
    """The columns whose header gives a time."""
    return [j for j in among if parse_sample(table.header[j])]


def refuse_unread_times(table: Table, others: Collection[int]) -> None:
    for j in others:
        if _has_digit(table.header[j]) and table.has_numbers(j):
            raise DataError(
                f"column {table.header[j]!r} holds numbers, but its header does not give a time. "
                "Rename it as in '10min' or 'r1_t10', or pick the columns with columns=."
            )


def shared_time(table: Table) -> int:
    """The column of times beside the cells' columns: the first, if the table has no header."""
    named = table.others([])
    numbered = [table.header[j] for j in named]
    if not any(numbered == [str(n + first) for n in range(len(named))] for first in (0, 1)):
        return table.time_column(named)
    if named[0] > 0:
        raise DataError(
            "its index or its first column could be the times. Call the index 'time', or name "
            f"the column with time={numbered[0]!r}."
        )
    if not _is_ordered(table.numbers(0)):
        raise DataError(
            "it has no header, so its first column must be the times, but that is not in order. "
            'Name the column of times by its number, as time="1".'
        )
    return 0


def check_headed(stack: Stack, times: np.ndarray) -> None:
    """Bare numbers may be a first row of measurements, and out of order they more likely are."""
    if not all(map(is_number, stack.headers)):
        return
    first = f"first row, {', '.join(stack.headers[:4]):.80}{', ...' * (len(times) > 4)},"
    remedy = "Head each column with its time and unit, as '10min'"
    if not _is_ordered(times):
        raise DataError(f"its {first} is not times in order. {remedy}. {BY_CELL}.")
    if _is_like_the_rows(times, stack):
        warnings.warn(
            f"The table's {first} is read as the times, but it could as well be measurements in a "
            f"table with no header. {remedy}.",
            stacklevel=5,
        )


def _is_like_the_rows(first: np.ndarray, stack: Stack) -> bool:
    """Whether each value is near the range of its column, and other rows could be in order too."""
    values = pd.Series(stack.values).groupby(stack.column).agg(["min", "max", "size"])
    low, high, count = values.reindex(range(len(first))).to_numpy(float).T
    # A few rows show little of the range.
    slack = (high - low + 1) * (0.5 + 10 / count)
    if not ((low - slack <= first) & (first <= high + slack)).all():
        return False
    if (stack.values % 1 > 0).mean() > 0.9 and not (first % 1).any():
        return False
    rows = np.full((stack.row.max() + 1, len(first)), np.nan)
    rows[stack.row, stack.column] = stack.values
    in_order = (np.diff(rows) * np.sign(np.diff(first)) > 0).all(1)
    return bool(in_order.any() or len(rows) < 100)


def _is_ordered(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def cell_headed(table: Table, among: list[int]) -> list[int]:
    """The columns that are cells. Beside numbered cells, `mean` or `dose` is not one."""
    if (cell := cell_column(table, None)) in among and len(among) < _MANY_COLUMNS:
        raise DataError(f"it has a column {table.header[cell]!r}, so is long. Leave out wide.")
    numeric = [j for j in among if not is_label(table, j)]
    numbered = [j for j in among if _has_digit(table.header[j])]
    if 2 * len(numbered) <= len(numeric):
        return numeric
    if odd := sorted(set(numeric) - set(numbered)):
        warnings.warn(
            f"Not read as cells, as they are not numbered like the rest: {table.listed(odd)}. "
            "To choose the cells, use columns=.",
            stacklevel=5,
        )
    return numbered


def refuse_numbered_cells(table: Table, among: list[int]) -> None:
    """Stop at a table that would otherwise be read as a great many measurements of one cell."""
    numbered = (re.fullmatch(r"(\D*?)[\W_]*\d+\W?", table.header[j]) for j in among)
    for stem, count in Counter(found[1].casefold() for found in numbered if found).items():
        if count >= (2 if stem in _CELL_STEMS else _MANY_COLUMNS):
            raise DataError(
                f"the table looks wide: {table.listed(among[:3])}, ... {BY_CELL}, naming what "
                "was measured. If they are different measurements, list them in columns=."
            )
