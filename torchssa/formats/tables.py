"""`Table`: named columns, read as labels, numbers or times, with errors that name the cell."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from torchssa.data.measurements import choices
from torchssa.formats import cells
from torchssa.formats.grids import Written
from torchssa.formats.samples import common_times, parse_sample
from torchssa.model.errors import DataError, unknown

TIME_NAMES = ("time", "times", "t")


@dataclass(frozen=True, eq=False)
class Table:
    """Every cell can be had as it was written, so a label is never altered.

    Attributes:
        header: Each column's name, "" where it has none.
        columns: Each [rows]: text, or numbers with NaN for a missing one.
        lines: Where each row stands in its source, from 1.
        separator: "" for a workbook or DataFrame.
        written: The text behind those numbers, unless a DataFrame held them.
    """

    header: list[str]
    columns: list[np.ndarray]
    lines: np.ndarray
    separator: str = ""
    written: Written | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, name: object) -> int:
        """The column with this name, in any letter case."""
        found = self.called(name)
        if not found:
            raise DataError(unknown("column", name, filter(None, self.header)))
        if len(found) > 1:
            raise DataError(f"{len(found)} columns are called {name!r}. Rename all but one.")
        return found[0]

    def called(self, name: object) -> list[int]:
        text = cells.text_of(name)
        alike = self._by_name.get(text.casefold(), [])
        return [j for j in alike if self.header[j] == text] or alike

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for j, own in enumerate(self.header):
            found.setdefault(own.casefold(), []).append(j)
        return found

    def others(self, taken: Iterable[int | None]) -> list[int]:
        """The columns that have a name and are not among `taken`."""
        skipped = set(taken)
        return [j for j, own in enumerate(self.header) if own and j not in skipped]

    def time_columns(self, among: list[int]) -> list[int]:
        """`T` may be a species or the temperature, so it ranks no higher than `time_min`."""
        names = {j: self.header[j].casefold() for j in among}
        return [j for j, name in names.items() if name in TIME_NAMES and self.header[j] != "T"] or [
            j
            for j, name in names.items()
            if name == "t" or name.startswith(("time", "t_", "t (", "t ["))
        ]

    def time_column(self, among: list[int]) -> int:
        return self.only(self.time_columns(among), "time")

    def only(self, found: list[int], key: str) -> int:
        if len(found) != 1:
            raise DataError(
                f'cannot tell which column is the {key}. Name it with {key} = "...", '
                f"among {self.listed(self.others([]))}."
            )
        return found[0]

    def listed(self, columns: list[int]) -> str:
        shown = ", ".join(f"{self.header[j]!r:.60}" for j in columns[:12])
        return shown + (", ..." if len(columns) > 12 else "")

    @property
    def word(self) -> str:
        return "line" if self.separator else "row"

    def place(self, *rows: int) -> str:
        """Rows as a message names them: "line 3", or "rows 2 and 5"."""
        word = self.word + ("s" if len(rows) > 1 else "")
        return f"{word} {' and '.join(str(self.lines[row]) for row in rows)}"

    def refuse(self, column: int, faulty: np.ndarray, problem: str) -> None:
        """Stop at the first `faulty` row, if any. `{}` in `problem` stands for the cell."""
        for row in np.flatnonzero(faulty)[:1]:
            name = repr(self.header[column]) if self.header[column] else column + 1
            text = f"{self.texts(column)[row]!r:.40}"
            raise DataError(f"{self.place(row)}, column {name}: {problem.replace('{}', text)}")

    def where(self, filters: Mapping[str, Any] | None) -> "Table":
        """The rows that have, in each of these columns, the value or one of the values given."""
        if not isinstance(filters or {}, Mapping):
            raise DataError(f"where must map columns to values, not be {filters!r:.60}.")
        table = self
        for name, wanted in (filters or {}).items():
            column, keep = table.find(name), np.zeros(len(table), bool)
            for value in choices(wanted) or [wanted]:
                if not (found := table._matches(column, cells.text_of(value))).any():
                    present = ", ".join(pd.unique(table.texts(column))[:10])
                    raise DataError(f"no row has {name} = {value!r}. The column holds {present}.")
                keep |= found
            table = table.take(keep)
        return table

    def filter_for(self, column: int, row: int) -> str:
        """The keyword that keeps the rows which agree with this one in that column."""
        text = self.texts(column)[row]
        return f"where={{{self.header[column]!r}: {text if cells.is_number(text) else repr(text)}}}"

    def telling_apart(
        self, among: list[int], places: np.ndarray, first: int, second: int
    ) -> int | None:
        """Of the columns in which two rows differ, the best at separating equal `places`."""
        merits = {}
        for j in among:
            codes, labels = pd.factorize(self.texts(j))
            if codes[first] != codes[second]:
                separated = len(pd.unique(places * len(labels) + codes))
                merits[j] = (2 * len(labels) > len(self), -separated, len(labels))
        return min(merits, key=merits.__getitem__, default=None)

    def take(self, rows: np.ndarray | slice) -> "Table":
        return replace(self, columns=[own[rows] for own in self.columns], lines=self.lines[rows])

    def _matches(self, column: int, wanted: str) -> np.ndarray:
        codes, labels = pd.factorize(self.texts(column))
        number = cells.to_floats(np.array([wanted], object))
        if number is not None and cells.to_floats(labels[~cells.are_missing(labels)]) is not None:
            return np.asarray(self.numbers(column, missing=True) == number)
        return np.asarray(np.array([own.casefold() == wanted.casefold() for own in labels])[codes])

    def texts(self, column: int) -> np.ndarray:
        """The cells as they were written, "" where empty."""
        values = self.columns[column]
        if values.dtype == object:
            return values
        if self.written:
            return self.written(column, self.lines)
        return cells.texts_of(pd.Series(values))

    def labels(self, column: int) -> np.ndarray:
        """The same, where no cell may be empty."""
        texts = self.texts(column)
        self.refuse(column, ~texts.astype(bool), "the cell is empty. Fill it, or remove the row.")
        return texts

    def has_numbers(self, column: int) -> bool:
        values = self.columns[column]
        if values.dtype == object:
            return any(map(cells.is_number, values))
        return not np.isnan(values).all()

    def numbers(self, column: int, missing: bool = False) -> np.ndarray:
        """Finite numbers; with `missing`, also NaN for empty cells, NA and the like."""
        values = self.columns[column]
        if values.dtype == object or (self.written and not missing and np.isnan(values).any()):
            numbers = self._converted(column, missing)
        else:
            numbers = values.astype(np.float64)
        if not missing and np.isnan(numbers).any():
            self.labels(column)
        self.refuse(column, np.isinf(numbers), "{} is not finite. Correct it, or remove the row.")
        return numbers

    def times(self, column: int, unit: str | None = None) -> tuple[np.ndarray, str | None]:
        """A column of numbers, or of times written as in a header, and their unit if any."""
        if self.columns[column].dtype == object:
            codes, names = pd.factorize(self.texts(column))
            if cells.to_floats(names) is None:
                samples = [own for own in map(parse_sample, names) if own and not own.replicate]
                if len(samples) == len(names):
                    times, unit = common_times(names, samples, unit)
                    return times[codes], unit
        return self.numbers(column), None

    def _converted(self, column: int, missing: bool) -> np.ndarray:
        texts = self.texts(column)
        numbers = cells.to_floats(texts)
        if numbers is None:
            absent = cells.are_missing(texts) if missing else ~texts.astype(bool)
            numbers, present = np.full(len(texts), np.nan), cells.to_floats(texts[~absent])
            if present is None:
                faulty = ~absent & np.array([not cells.is_number(text) for text in texts])
                self.refuse(column, faulty, "{} is not a number. Correct it, or remove the row.")
            numbers[~absent] = present
        for mark in ",.":
            self._refuse_grouping(column, mark)
        return numbers

    def _refuse_grouping(self, column: int, mark: str) -> None:
        """Stop where `mark` could as well separate thousands as decimals."""
        texts = self.texts(column)
        if mark not in "".join(texts.tolist()):
            return
        marked = (row for row, text in enumerate(texts) if mark in text and cells.is_number(text))
        first = next(marked, None)
        if first is None or not cells.may_be_thousands(texts[first]):
            return
        if all(cells.may_be_thousands(texts[row]) for row in marked) and self._decimal != {mark}:
            text = texts[first]
            self.refuse(
                column,
                np.arange(len(self)) == first,
                f"{{}} could be {text.replace(mark, '.')} or {text.replace(mark, '')}. Save the "
                "table with commas between columns, a decimal point, and no thousands separator.",
            )

    @cached_property
    def _decimal(self) -> set[str]:
        """The decimal marks that the table shows, or else the usual one for its separator."""
        shown = cells.decimal_marks(column for column in self.columns if column.dtype == object)
        return shown or (set() if self.separator == ";" else {"."})
