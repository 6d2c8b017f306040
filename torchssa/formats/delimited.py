"""Splitting delimited text into cells."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from torchssa.formats.cells import decimal_marks, is_number
from torchssa.formats.grids import Grid, check_shape, tidy
from torchssa.formats.headers import ROWS_TO_INSPECT, Expected, Header, Row, find_header
from torchssa.model.errors import DataError

MAX_LINE = 5_000_000

_SEPARATORS = "\t;|, "
_USUALLY_MISSING = ("", "NA", "NaN", "nan")
#: Up to this width, a column is quicker to read again by itself than with all the others.
_NARROW = 20
#: Converting a column of fewer rows saves less than pandas takes to set that up.
_SHORT = 100


def text_grid(text: str, expected: Expected) -> Grid:
    if "\0" in text:
        raise DataError("the file is not UTF-8 text. Save it again as UTF-8.")
    header, separator = find_header({mark: _split(text, mark) for mark in _SEPARATORS}, expected)
    body = "".join(text.split("\n", header.line)[header.line :]).rstrip("\n")
    if "#" in body:
        body = re.sub(r"(?m)^#(?: .*)?$", "", body)
    first = [cells for _, cells in itertools.islice(_split(body, separator), ROWS_TO_INSPECT)]
    width = max(map(len, [header.cells or [], *first]))
    lines = header.line + 1 + np.arange(count := body.count("\n") + (not body.endswith("\n")))
    check_shape(count, width)
    source = body.encode()
    if grid := _regular(source, separator, header, first, lines):
        return grid
    # The spare column takes a stray separator at the end of a line.
    cells = _texts(source, separator, width + 1, header.line)
    lines = lines[: len(cells)]
    if len(cells) < count:  # quoted cells span lines
        breaks = np.array(["".join(row).count("\n") for row in cells.tolist()], np.int64)
        lines += breaks.cumsum() - breaks
    return tidy(header, _stripped(cells), lines, separator, expected)


def _regular(
    source: bytes, separator: str, header: Header, first: list[list[str]], lines: np.ndarray
) -> Grid | None:
    """The same, several times as fast, if nothing needs tidying and a point is the decimal mark:
    pandas then converts the plain numbers, and their text is read only if it is asked for."""
    names = header.cells
    if not names or separator == ";" or max(map(len, first), default=0) != len(names):
        return None
    if len(names) > _NARROW and len(lines) < _SHORT:
        return None

    @functools.cache
    def texts(*only: int) -> np.ndarray:
        return _stripped(_texts(source, separator, len(names), header.line, usecols=only or None))

    def written(column: int, wanted: np.ndarray) -> np.ndarray:
        whole = texts(column)[:, 0] if len(names) <= _NARROW else texts()[:, column]
        return np.asarray(whole[wanted - lines[0]])

    top = itertools.zip_longest(*first[:3], fillvalue="")
    plain = [all(is_number(cell) or cell in _USUALLY_MISSING for cell in own) for own in top]
    plain += [True] * (len(names) - len(plain))
    try:
        frame = _parse(
            source, separator, len(names), keep_default_na=False, **_exactly(),
            dtype={j: object for j, numeric in enumerate(plain) if not numeric},
            na_values={j: _USUALLY_MISSING for j, numeric in enumerate(plain) if numeric},
        )  # fmt: skip
    except (ValueError, OverflowError):
        return None
    if len(frame) != len(lines):
        return None
    columns, filled = [], np.zeros(len(lines), bool)
    for j, (name, (_, series)) in enumerate(zip(names, frame.items(), strict=True)):
        column = np.asarray(series)
        if column.dtype.kind in "if" and not np.isinf(column).any():
            own = ~np.isnan(column)
        else:
            column = written(j, lines) if plain[j] else _stripped(column)
            own = column.astype(bool)
            if (name and (column == name).any()) or "," in decimal_marks([column]):
                return None
        if not name and not own.any():
            return None
        filled |= own
        columns.append(column)
    return Grid(names, columns, lines, separator, written) if filled.all() else None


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


def _parse(source: bytes, separator: str, width: int, **options: Any) -> Any:
    return pd.read_csv(
        io.BytesIO(source), sep=separator, names=range(width), skipinitialspace=True,
        skip_blank_lines=False, low_memory=False, **options,
    )  # fmt: skip


@functools.cache
def _exactly() -> dict[str, str]:
    """Older pandas needs an option to get the last digit right; newer warns of it."""
    numbers = np.random.default_rng(0).lognormal(0, 10, 100)
    found = _parse("\n".join(map(repr, numbers.tolist())).encode(), ",", 1)[0]
    return {} if (found == numbers).all() else {"float_precision": "round_trip"}


def _texts(source: bytes, separator: str, width: int, skipped: int, **options: Any) -> np.ndarray:
    try:
        frame = _parse(source, separator, width, dtype=object, na_filter=False, **options)
    except pd.errors.ParserError as error:
        if found := re.search(r"line (\d+), saw (\d+)", str(error)):
            problem = f"line {skipped + int(found[1])} has {found[2]} cells, more than the header"
            raise DataError(f"{problem}. Quote any value that holds {separator!r}.") from None
        if found := re.search(r"inside string starting at row (\d+)", str(error)):
            line = skipped + int(found[1]) + 1
            raise DataError(f"line {line} opens a quotation that is never closed.") from None
        raise DataError(f"the table cannot be read: {str(error).strip()}") from None
    return np.asarray(frame.to_numpy(object))


def _stripped(cells: np.ndarray) -> np.ndarray:
    stripped = np.fromiter(map(str.strip, cells.ravel("F").tolist()), object, cells.size)
    return stripped.reshape(cells.shape, order="F")
