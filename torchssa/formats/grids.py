"""A table's cells as text, from delimited text or rows of a workbook, with its header found."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from torchssa.formats.cells import MISSING, is_number, plain
from torchssa.formats.samples import parse_sample
from torchssa.model.errors import DataError

MAX_CELLS, MAX_COLUMNS, MAX_LINE = 50_000_000, 100_000, 5_000_000

_SEPARATORS = "\t;|, "
_ROWS_TO_INSPECT, _CHARACTERS_TO_INSPECT = 200, 50_000

Row = tuple[int, list[str]]  # the line number, and the cells up to the last filled one
Headers = Literal["names", "times", "optional"]


@dataclass(frozen=True)
class Expected:
    """What a header looks like: `plain` names that it may hold, and its kind."""

    names: Collection[str]
    kind: Headers

    def named_in(self, cells: Sequence[str]) -> bool:
        return any(plain(cell) in self.names for cell in cells)


class Grid(NamedTuple):
    header: list[str]
    cells: np.ndarray  # stripped text, [rows, columns]
    lines: np.ndarray
    separator: str


class _Header(NamedTuple):
    merit: tuple[int, ...]
    line: int  # the rows start after it
    cells: list[str] | None


def check_shape(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise DataError(
            f"{rows:,} rows of {columns:,} columns pass the limit of {MAX_CELLS:,} cells "
            f"or {MAX_COLUMNS:,} columns. Split the table."
        )


def text_grid(text: str, expected: Expected) -> Grid:
    if "\0" in text:
        raise DataError("the file is not UTF-8 text. Save it again as UTF-8.")
    tops = {separator: _top(_split(text, separator)) for separator in _SEPARATORS}
    header, separator = _best({mark: _header(top, expected) for mark, top in tops.items()})
    body = "".join(text.split("\n", header.line)[header.line :])
    if "#" in body:
        body = re.sub(r"(?m)^#(?: .*)?$", "", body)
    first = itertools.islice(_split(body, separator), _ROWS_TO_INSPECT)
    # The spare column takes a stray separator at the end of a line.
    width = 1 + max(len(header.cells or []), *(len(cells) for _, cells in [(0, []), *first]))
    count = body.count("\n") + (not body.endswith("\n"))
    check_shape(count, width - 1)
    cells = _parse(body, separator, width, header.line)
    lines = header.line + 1 + np.arange(len(cells))
    if len(cells) < count:  # quoted cells span lines
        breaks = np.array(["".join(row).count("\n") for row in cells.tolist()], np.int64)
        lines += breaks.cumsum() - breaks
    stripped = np.fromiter(map(str.strip, cells.ravel("F").tolist()), object, cells.size)
    return _tidy(header, stripped.reshape(cells.shape, order="F"), lines, separator, expected)


def sheet_grid(rows: list[list[str]], expected: Expected) -> Grid:
    header, _ = _best({"": _header(_top(enumerate(rows, 1)), expected)})
    cells = np.full((len(rows) - header.line, max(map(len, rows))), "", object)
    for index, row in enumerate(rows[header.line :]):
        cells[index, : len(row)] = row
    return _tidy(header, cells, header.line + 1 + np.arange(len(cells)), "", expected)


def _split(text: str, separator: str) -> Iterator[Row]:
    """Rows one at a time, for as far as they can be read with this separator."""
    reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=True)
    try:
        for index, cells in enumerate(reader):
            check_shape(index + 1, len(cells) if separator != " " else 1)
            # NumPy writes its header as a comment.
            yield reader.line_num, cells[1:] if separator == " " and cells[:1] == ["#"] else cells
    except csv.Error:
        return


def _lines(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        if end - start > MAX_LINE:
            raise DataError(f"a line is longer than the limit of {MAX_LINE:,} characters.")
        yield text[start:end]
        start = end


def _parse(body: str, separator: str, width: int, skipped: int) -> np.ndarray:
    try:
        frame = pd.read_csv(
            io.BytesIO(body.encode()),
            sep=separator,
            names=range(width),
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        if found := re.search(r"line (\d+), saw (\d+)", str(error)):
            problem = f"line {skipped + int(found[1])} has {found[2]} cells, more than the header"
            raise DataError(f"{problem}. Quote any value that holds {separator!r}.") from None
        if found := re.search(r"inside string starting at row (\d+)", str(error)):
            line = skipped + int(found[1]) + 1
            raise DataError(f"line {line} opens a quotation that is never closed.") from None
        raise DataError(f"the table cannot be read: {str(error).strip()}") from None
    return np.asarray(frame.to_numpy())


def _top(rows: Iterator[Row]) -> list[Row]:
    """The first rows that are not empty: fewer of them if they are long."""
    top: list[Row] = []
    size = 0
    for line, raw in itertools.islice(rows, 50 * _ROWS_TO_INSPECT):
        cells = [cell.strip() for cell in raw]
        size += sum(map(len, cells)) + len(cells)
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            top.append((line, cells))
        if len(top) == _ROWS_TO_INSPECT or (size > _CHARACTERS_TO_INSPECT and len(top) >= 20):
            break
    return top


def _best(headers: dict[str, _Header | None]) -> tuple[_Header, str]:
    found = [(header, separator) for separator, header in headers.items() if header]
    if not found:
        raise DataError("found no row of two or more column names with rows of numbers under it.")
    return max(found, key=lambda pair: pair[0].merit)


def _header(rows: list[Row], expected: Expected) -> _Header | None:
    """The likeliest header among the top rows."""
    numbers = [sum(map(bool, map(is_number, cells))) for _, cells in rows]
    data = [index for index, count in enumerate(numbers) if count]
    if not data:
        return None
    width = max(len(rows[index][1]) for index in data)
    # A header of numbers looks like data, so only the first such row can be one.
    most = max(numbers)
    first = next(index for index in data if numbers[index] >= min(2, most))
    wide = next((index for index in data if 2 * numbers[index] > most), first)
    candidates = []
    for index, (line, cells) in enumerate(rows[: data[-1]]):
        cells = [cells[0].removeprefix("# "), *cells[1:]]
        early = index <= wide
        named = expected.named_in(cells) and (early or expected.kind == "names")
        if expected.kind == "times" and early:
            named = named or _spells_times(cells)
        elif numbers[index] and not (expected.kind == "optional" and named):
            continue
        if sum(cell.lower() not in MISSING for cell in cells) >= 2:
            # R's header is one cell short.
            fit = (len(cells) >= width - 1) + (len(cells) >= width)
            merit = (named, min(most, 2), numbers[index + 1] > 0, fit)
            candidates.append(_Header(merit, line, cells))
    if expected.kind == "optional" and most >= 2:
        candidates.append(_Header((False, 2, True, 1), rows[first][0] - 1, None))
    return max(candidates, key=lambda header: header.merit, default=None)


def _spells_times(cells: list[str]) -> bool:
    return sum(1 for cell in cells if not is_number(cell) and parse_sample(cell)) >= 2


def _tidy(
    found: _Header, cells: np.ndarray, lines: np.ndarray, separator: str, expected: Expected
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
        return Grid([str(j + 1) for j in range(len(used))], cells[:, used], lines, separator)
    names, cells = header[used].tolist(), cells[:, used]
    if used[-1] >= named:
        if used[-1] == named and filled[:, named].all() and _row_names(names, cells, expected):
            return Grid(["", *names[:-1]], cells, lines, separator)
        row = filled[:, named:].any(axis=1).argmax()
        remedy = f", or quote any value that holds {separator!r}" if separator else ""
        raise DataError(
            f"{'line' if separator else 'row'} {lines[row]} has "
            f"{np.flatnonzero(filled[row])[-1] + 1} cells, but the header has {named}. "
            f"Name every column{remedy}."
        )
    return Grid(names, cells, lines, separator)


def _row_names(header: list[str], cells: np.ndarray, expected: Expected) -> bool:
    """Whether the first column holds row names, over which R's write.table puts no header."""
    first = cells[:, 0].tolist()
    if not header[0] or len(set(first)) < len(first):
        return False
    if all(map(is_number, first)):
        return bool(first == [str(row + 1) for row in range(len(first))])
    return not expected.named_in(header[:1]) or not any(map(is_number, cells[:, 1]))
