"""Finding the header among a table's first rows, and with it the separator."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from torchssa.formats.cells import MISSING, is_number, plain
from torchssa.formats.samples import parse_sample
from torchssa.model.errors import DataError

ROWS_TO_INSPECT, _CHARACTERS_TO_INSPECT = 200, 50_000

Row = tuple[int, list[str]]  # the line number, and the cells up to the last filled one
Headers = Literal["names", "times", "optional"]


@dataclass(frozen=True)
class Expected:
    """What a header looks like: `plain` names that it may hold, and its kind."""

    names: Collection[str]
    kind: Headers

    def named_in(self, cells: Sequence[str]) -> bool:
        return any(plain(cell) in self.names for cell in cells)


class Header(NamedTuple):
    merit: tuple[int, ...]
    line: int  # the rows start after it
    cells: list[str] | None


def find_header(rows: Mapping[str, Iterator[Row]], expected: Expected) -> tuple[Header, str]:
    """The likeliest header, and its separator, from the rows as each separator splits them."""
    headers = {separator: _header(_top(own), expected) for separator, own in rows.items()}
    found = [(header, separator) for separator, header in headers.items() if header]
    if not found:
        raise DataError("found no row of two or more column names with rows of numbers under it.")
    return max(found, key=lambda pair: pair[0].merit)


def _top(rows: Iterator[Row]) -> list[Row]:
    """The first rows that are not empty: fewer of them if they are long."""
    top: list[Row] = []
    size = 0
    for line, raw in itertools.islice(rows, 50 * ROWS_TO_INSPECT):
        cells = [cell.strip() for cell in raw]
        size += sum(map(len, cells)) + len(cells)
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            top.append((line, cells))
        if len(top) == ROWS_TO_INSPECT or (size > _CHARACTERS_TO_INSPECT and len(top) >= 20):
            break
    return top


def _header(rows: list[Row], expected: Expected) -> Header | None:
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
        if numbers[index] and not early:
            continue
        named = (early or expected.kind == "names") and expected.named_in(cells)
        if expected.kind == "times" and early:
            named = named or _spells_times(cells)
        elif numbers[index] and not (expected.kind == "optional" and named):
            continue
        if sum(cell.lower() not in MISSING for cell in cells) >= 2:
            # R's header is one cell short.
            fit = (len(cells) >= width - 1) + (len(cells) >= width)
            merit = (named, min(most, 2), numbers[index + 1] > 0, fit)
            candidates.append(Header(merit, line, cells))
    if expected.kind == "optional" and most >= 2:
        candidates.append(Header((False, 2, True, 1), rows[first][0] - 1, None))
    return max(candidates, key=lambda header: header.merit, default=None)


def _spells_times(cells: list[str]) -> bool:
    return sum(1 for cell in cells if not is_number(cell) and parse_sample(cell)) >= 2
