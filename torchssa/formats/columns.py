"""What the columns of a table of cells are: the cell, the replicate, numbers or labels."""

import re
import warnings
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from torchssa.formats import cells
from torchssa.formats.tables import Table
from torchssa.model.errors import DataError

#: The columns to keep, or column -> the model's name for it.
Choice: TypeAlias = Mapping[str, str] | Iterable[str] | None

_CELL_NAMES = ("cell", "cell_id", "cell id", "cellid")

#: Of a measurement these may mean "not detected", and leaving out zeros would bias a fit.
_ZERO_OR_MISSING = frozenset(["nd", "n.d.", "none"])

#: A column with mostly numbers in so many first rows is numbers, whatever follows.
_TOP = 1000

_is_grouped = re.compile(r"[-+]?\d{1,3}(?:[,.'\u2019\s]\d{3})+(?:[.,]\d+)?").fullmatch
_starts_as_number = re.compile(r"\W{0,2}\d").match


def cell_column(table: Table, cell: str | None) -> int | None:
    if cell:
        return table.find(cell)
    found = [j for j, name in enumerate(table.header) if name.casefold() in _CELL_NAMES]
    if len(found) > 1:
        raise DataError('several columns could name the cell. Pick one with cell="...".')
    return found[0] if found else None


def replicate_columns(table: Table, among: list[int]) -> list[int]:
    return [j for j in among if table.header[j].casefold() == "replicate"]


def chosen_columns(
    table: Table, choice: Mapping[str, str] | Iterable[str]
) -> list[tuple[str, int]]:
    """Each one's new name and its position."""
    chosen = [choice] if isinstance(choice, str) else list(choice)
    names = [choice[name] for name in chosen] if isinstance(choice, Mapping) else chosen
    return list(zip(map(cells.text_of, names), map(table.find, chosen), strict=True))


def by_name(pairs: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Name -> position, for names that are distinct and can be written to a table again."""
    columns: dict[str, int] = {}
    for name, column in pairs:
        if name in columns:
            raise DataError(f"two columns are called {name!r}. Rename or drop one.")
        if name.startswith(("=", "+", "-", "@")):
            raise DataError(f"{name!r} cannot be a column's name. Rename it with columns=.")
        columns[name] = column
    return columns


def without_totals(table: Table, cell: int | None) -> Table:
    """Less a cell that is called Mean or the like, and last rows that start with such a word."""
    dropped = np.zeros(len(table), bool)
    if cell is not None and table.columns[cell].dtype == object:
        codes, names = pd.factorize(table.columns[cell])
        dropped = np.array([name.casefold() in cells.TOTALS for name in names], bool)[codes]
    if (first := table.columns[0]).dtype == object:
        for row in range(len(table) - 1, 0, -1):
            if not cells.is_total(first, row):
                break
            dropped[row] = True
    if dropped.all() or not dropped.any():
        return table
    rows = f"{dropped.sum():,} row(s), from {table.place(int(dropped.argmax()))}"
    warnings.warn(f"Left out {rows}, that sum up the others.", stacklevel=5)
    return table.take(~dropped)


def by_cell_and_time(cell: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The rows in that order, with ties as they stand. Most tables have their times in order."""
    order = cell.argsort(kind="stable")
    late = (np.diff(times[order]) < 0) & (np.diff(cell[order]) == 0)
    return np.lexsort((times, cell)) if late.any() else order


def is_label(table: Table, column: int) -> bool:
    """Whether it is text with no numbers, or mostly words. Any other column must be numbers."""
    texts = table.columns[column]
    top = texts[:_TOP]
    if texts.dtype != object or 2 * sum(map(bool, map(cells.is_number, top))) > len(top):
        return False
    codes, distinct = pd.factorize(texts)
    present = ~cells.are_missing(distinct)
    if not any(cells.is_number(text) or _is_grouped(text) for text in distinct):
        return bool(present.any()) or any(text.lower() in _ZERO_OR_MISSING for text in distinct)
    words = present & np.array([not _starts_as_number(text) for text in distinct])
    return bool(2 * words[codes].sum() > present[codes].sum())


def measured(table: Table, column: int) -> np.ndarray:
    """A column's numbers, NaN where missing."""
    numbers = table.numbers(column, missing=True)
    doubtful, texts = np.isnan(numbers), table.columns[column]
    if texts.dtype == object:
        doubtful[doubtful] = [text.lower() in _ZERO_OR_MISSING for text in texts[doubtful]]
        table.refuse(
            column, doubtful, "{} could mean zero or not measured. Write 0, or leave it empty."
        )
    return numbers
