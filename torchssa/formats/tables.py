"""Tables of text as people save them: any common separator, titles, empty rows, decimal commas."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from torchssa.formats.files import read_text
from torchssa.model.errors import DataError, unknown

TIME_NAMES = ("time", "times", "t")

_SEPARATORS = "\t;|, "
_LINES_TO_INSPECT = 200
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")

Row = tuple[int, list[str]]  # the line number, and the cells


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[Row]
    separator: str

    def find(self, name: str) -> int:
        """The column with this name, in any letter case."""
        found = [j for j, own in enumerate(self.header) if own == name.strip()] or [
            j for j, own in enumerate(self.header) if own.casefold() == name.strip().casefold()
        ]
        if not found:
            raise DataError(unknown("column", name, filter(None, self.header)))
        if len(found) > 1:
            raise DataError(f"{len(found)} columns are called {name!r}. Rename all but one.")
        return found[0]

    def time_column(self, among: list[int]) -> int:
        names = {j: self.header[j].casefold() for j in among}
        found = [j for j, name in names.items() if name in TIME_NAMES] or [
            j for j, name in names.items() if name.startswith(("time", "t_", "t (", "t ["))
        ]
        return self.only(found, "time")

    def only(self, found: list[int], key: str) -> int:
        if len(found) != 1:
            columns = ", ".join(repr(name) for name in self.header if name)
            raise DataError(
                f'cannot tell which column is the {key}. Name it with {key} = "...", '
                f"among {columns}."
            )
        return found[0]

    def has_numbers(self, column: int) -> bool:
        return any(_NUMBER.fullmatch(cells[column]) for _, cells in self.rows)

    def where(self, name: str, wanted: object) -> "Table":
        """The rows that have `wanted` in a column."""
        column = self.find(name)
        if isinstance(wanted, str) and _NUMBER.fullmatch(wanted) and self.has_numbers(column):
            wanted = float(wanted.replace(",", "."))
        if isinstance(wanted, str):
            keep = [cells[column].casefold() == wanted.casefold() for _, cells in self.rows]
        else:
            keep = (self.numbers(column) == wanted).tolist()
        if not any(keep):
            present = ", ".join(list(dict.fromkeys(cells[column] for _, cells in self.rows))[:10])
            raise DataError(f"no row has {name} = {wanted!r}. The column holds {present}.")
        return Table(self.header, list(itertools.compress(self.rows, keep)), self.separator)

    def numbers(self, column: int) -> np.ndarray:
        texts = [cells[column].replace("\N{MINUS SIGN}", "-") for _, cells in self.rows]
        if not all(map(_NUMBER.fullmatch, set(texts))):
            row = next(row for row, text in enumerate(texts) if not _NUMBER.fullmatch(text))
            found = f"{texts[row]!r:.40} is not a number" if texts[row] else "the cell is empty"
            raise DataError(
                f"line {self.rows[row][0]}, column {self.header[column]!r}: {found}. "
                "Correct it, or remove the row."
            )
        for mark in ",.":
            self._refuse_grouping(column, texts, mark)
        return np.array([float(text.replace(",", ".")) for text in texts])

    def _refuse_grouping(self, column: int, texts: list[str], mark: str) -> None:
        """Stop where `mark` could as well separate thousands as decimals."""
        marked = [index for index, text in enumerate(texts) if mark in text]
        if not marked or not all(_MAY_BE_THOUSANDS.fullmatch(texts[index]) for index in marked):
            return
        numbers = [cell for _, cells in self.rows for cell in cells if _NUMBER.fullmatch(cell)]
        decimal = {
            sign
            for cell in numbers
            for sign in ",."
            if sign in cell and not _MAY_BE_THOUSANDS.fullmatch(cell)
        }
        usual = set() if self.separator == ";" else {"."}
        if (decimal or usual) != {mark}:
            text = texts[marked[0]]
            raise DataError(
                f"line {self.rows[marked[0]][0]}, column {self.header[column]!r}: {text!r} could "
                f"be {text.replace(mark, '.')} or {text.replace(mark, '')}. Save the table with "
                "commas between columns, a decimal point, and no thousands separator."
            )


def table_of(frame: Any) -> Table:
    """A DataFrame, whose rows count as lines from 1."""
    frame = frame.reset_index() if any(frame.index.names) else frame
    texts = frame.astype(str).where(frame.notna(), "").to_numpy().tolist()
    rows = [(line, cells) for line, cells in enumerate(texts, 1) if any(cells)]
    return Table([str(name).strip() for name in frame.columns], rows, ",")


def read_table(path: Path, expected: Collection[str] = ()) -> Table:
    """Read a table. A row that holds one of the `expected` names is preferred as its header."""
    text = read_text(path, DataError)
    wanted = {name.strip().casefold() for name in expected}
    try:
        headers = [_header(text, separator, wanted) for separator in _SEPARATORS]
        if not any(headers):
            raise DataError(
                "found no row of two or more column names with rows of numbers under it."
            )
        _, line, header, separator = max(filter(None, headers), key=lambda found: found[0])
        rows = [
            (own, cells)
            for own, cells in _rows(text, separator)
            if own > line and cells != header and cells[0].partition(" ")[0] != "#"
        ]
    except csv.Error as error:
        raise DataError(f"the table cannot be read: {error}.") from None
    for line, cells in rows:
        if len(cells) > len(header):
            raise DataError(
                f"line {line} has {len(cells)} cells, but the header has {len(header)}. "
                f"Quote any value that holds {separator!r}."
            )
        cells += [""] * (len(header) - len(cells))
    return Table(header, rows, separator)


def _rows(text: str, separator: str) -> Iterator[Row]:
    """The rows that are not empty, without their empty last cells."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _header(
    text: str, separator: str, wanted: set[str]
) -> tuple[tuple[bool, bool], int, list[str], str] | None:
    """The likeliest header under this separator: its merit, line and cells, and the separator."""
    rows = list(itertools.islice(_rows(text, separator), _LINES_TO_INSPECT))
    numbers = [sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) for _, cells in rows]
    candidates = []
    for index, (line, cells) in enumerate(rows[:-1]):
        # NumPy writes its header as a comment.
        cells = (
            cells[1:]
            if cells[0] == "#" and separator == " "
            else [cells[0].removeprefix("# "), *cells[1:]]
        )
        if sum(map(bool, cells)) >= 2 and not numbers[index] and max(numbers[index:]) >= 2:
            named = not wanted.isdisjoint(cell.casefold() for cell in cells)
            fits = len(rows[index + 1][1]) == len(cells) and numbers[index + 1] >= 2
            candidates.append(((named, fits), line, cells, separator))
    return max(candidates, key=lambda found: found[0], default=None)
