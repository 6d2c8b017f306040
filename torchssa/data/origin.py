"""Where each measurement stood in the table that it was read from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Origin:
    """What a message needs to point at a value in its source.

    Attributes:
        word: What the source's rows are called: "line" in text, or else "row".
        lines: Each row's number in the source, [rows].
        headers: A column's name -> its header in the source.
        spread: The columns that a wide table held in its many columns, or in their headers.
        wide_headers: The headers of those many columns.
        wide_index: Which of them each row came from, [rows], or None for a long table.
    """

    source: str
    word: str
    lines: np.ndarray
    headers: Mapping[str, str] = field(default_factory=dict)
    spread: tuple[str, ...] = ()
    wide_headers: tuple[str, ...] = ()
    wide_index: np.ndarray | None = None

    def place(self, row: int, column: str) -> str:
        header = self.headers.get(column, column)
        if self.wide_index is not None and column in self.spread:
            header = self.wide_headers[self.wide_index[row]]
        return f"{self.source}, {self.word} {self.lines[row]}, column {header!r}"

    def take(self, rows: np.ndarray) -> Self:
        index = None if self.wide_index is None else self.wide_index[rows]
        return replace(self, lines=self.lines[rows], wide_index=index)
