"""A table's cells under its header, without the empty rows and columns around them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from torchssa.formats.cells import is_number
from torchssa.formats.headers import Expected, Header, find_header
from torchssa.model.errors import DataError

MAX_CELLS, MAX_COLUMNS = 50_000_000, 100_000

#: A column and some lines -> those cells as they were written.
Written = Callable[[int, np.ndarray], np.ndarray]


class Grid(NamedTuple):
    """Columns are stripped text. With `written`, those that are plain numbers are numbers."""

    header: list[str]
    columns: list[np.ndarray]
    lines: np.ndarray
    separator: str
    written: Written | None = None


def check_shape(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise DataError(
            f"{rows:,} row(s) of {columns:,} columns pass the limit of {MAX_CELLS:,} cells "
            f"or {MAX_COLUMNS:,} columns. Split the table."
        )


def sheet_grid(rows: list[list[str]], expected: Expected) -> Grid:
    header, _ = find_header({"": enumerate(rows, 1)}, expected)
    cells = np.full((len(rows) - header.line, max(map(len, rows))), "", object)
    for index, row in enumerate(rows[header.line :]):
        cells[index, : len(row)] = row
    return tidy(header, cells, header.line + 1 + np.arange(len(cells)), "", expected)


def tidy(
    found: Header, cells: np.ndarray, lines: np.ndarray, separator: str, expected: Expected
) -> Grid:
    """Without empty rows and columns, comments and repeats of the header."""
    named = len(found.cells or [])
    header = np.array((found.cells or []) + [""] * (cells.shape[1] - named), object)
    filled = cells.astype(bool)
    keep = np.asarray(filled.any(axis=1))
    if worded := [j for j, name in enumerate(header) if name and not is_number(name)]:
        repeats = np.flatnonzero(cells[:, worded[0]] == header[worded[0]])
        keep[repeats[(cells[repeats] == header).all(axis=1)]] = False
    if not keep.all():
        cells, lines, filled = cells[keep], lines[keep], filled[keep]
    used = np.flatnonzero(filled.any(axis=0) | header.astype(bool))
    if found.cells is None:
        names = [str(j + 1) for j in range(len(used))]
        return Grid(names, list(cells[:, used].T), lines, separator)
    names, cells = header[used].tolist(), cells[:, used]
    if used[-1] >= named:
        if used[-1] == named and filled[:, named].all() and _row_names(names, cells, expected):
            return Grid(["", *names[:-1]], list(cells.T), lines, separator)
        row = filled[:, named:].any(axis=1).argmax()
        remedy = f", or quote any value that holds {separator!r}" if separator else ""
        raise DataError(
            f"{'line' if separator else 'row'} {lines[row]} has "
            f"{np.flatnonzero(filled[row])[-1] + 1} cells, but the header has {named}. "
            f"Name every column{remedy}."
        )
    return Grid(names, list(cells.T), lines, separator)


def _row_names(header: list[str], cells: np.ndarray, expected: Expected) -> bool:
    """Whether the first column holds row names, over which R's write.table puts no header."""
    first = cells[:, 0].tolist()
    if not header[0] or len(set(first)) < len(first):
        return False
    if all(map(is_number, first)):
        return bool(first == [str(row + 1) for row in range(len(first))])
    return not expected.named_in(header[:1]) or not any(map(is_number, cells[:, 1]))
