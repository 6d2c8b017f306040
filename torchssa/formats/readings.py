"""Which columns of an expression table hold the genes, samples and readings."""

import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from torchssa.formats.arrangement import GENE_NAMES, Entries, Readings, arrange
from torchssa.formats.cells import is_number, is_total, plain
from torchssa.formats.samples import Sample, header_samples, parse_sample
from torchssa.formats.sources import Source, read_table
from torchssa.formats.tables import TIME_NAMES, Table
from torchssa.model.errors import DataError

_VALUE_NAMES = ("value", "values", "expression", "expr", "level", "signal", "intensity")
_REPLICATE_NAMES = ("replicate", "replicates", "rep", "repl", "replicateid")
_VARIANCE_NAMES = ("variance", "variances", "var")
_SD_NAMES = ("sd", "sds", "std", "stdev", "stddev", "standarddeviation")


@dataclass(frozen=True)
class Columns:
    """The keywords of `read_expression` that name columns."""

    gene: str | None
    time: str | None
    value: str | None
    where: Mapping[str, Any] | None


def read_readings(
    source: Source,
    columns: Columns,
    sheet: str | int | None = None,
    beside: Readings | None = None,
) -> Readings:
    """With `beside`, the table holds its standard deviations, and may lack some of `columns`."""
    given = [columns.gene, columns.time, columns.value]
    expected = [*filter(None, given), *GENE_NAMES, *TIME_NAMES]
    table = read_table(source, expected, sheet=sheet, headers="times")
    where = columns.where or {}
    if beside:
        given = [name if name and table.called(name) else None for name in given]
        where = {name: wanted for name, wanted in where.items() if table.called(name)}
    if not len(table):
        raise DataError("it has no readings.")
    table = table.where(where)
    gene, time, value = (None if name is None else table.find(name) for name in given)
    gene = _gene_column(table) if gene is None else gene
    table = _without_footer(table, gene)
    replicate = _column(table, table.others([gene, time, value]), _REPLICATE_NAMES)
    free = table.others([gene, time, value, replicate])
    samples = {j: own for j in free if (own := parse_sample(table.header[j]))}
    times = table.time_columns([j for j in free if j not in samples])
    filtered = set(map(table.find, where))
    free = [j for j in free if j not in filtered or j in times]
    unit = beside.unit if beside else None
    if time is None and value is None and len(samples) > len(times):
        entries = _wide(table, gene, samples, free, unit)
    else:
        time = table.only(times, "time") if time is None else time
        entries = _long(table, time, value, [j for j in free if j != time], unit, bool(beside))
    if replicate is not None:
        if entries.replicates is not None:
            raise DataError("both a column and the headers give the replicate. Keep one of them.")
        entries = entries._replace(replicates=table.labels(replicate)[:, None])
    read = _spreads if beside else _values
    values = np.stack([read(table, j) for j in entries.columns], axis=1)
    if np.isnan(values).all():
        raise DataError("it has no readings.")
    readings = arrange(table, gene, entries, values)
    _list_unused(table, entries)
    return readings


def _column(table: Table, among: list[int], names: Collection[str]) -> int | None:
    found = [j for j in among if plain(table.header[j]) in names]
    if len(found) > 1:
        raise DataError(f"the columns {table.listed(found)} mean the same. Remove all but one.")
    return found[0] if found else None


def _gene_column(table: Table) -> int:
    names = [plain(name) for name in table.header]
    for name in (name for name in GENE_NAMES if name in names):
        return table.only([j for j, own in enumerate(names) if own == name], "gene")
    for j, name in enumerate(table.header[:2]):
        rest = table.header[j + 1 :]
        if name:
            # A table with no header at all starts with a name and numbers too.
            headless = all(map(is_number, rest)) and rest[:1] != ["0"]
            other = parse_sample(name) or names[j] in _REPLICATE_NAMES or table.time_columns([j])
            return table.only([] if headless or other or table.has_numbers(j) else [j], "gene")
        # Row names that are numbers are genes only beside samples, and if they count no rows.
        labels = table.texts(j)
        if not all(map(str.isdigit, labels)) or (
            rest and parse_sample(rest[0]) and not {"0", "1"} & set(labels)
        ):
            return j
    return table.only([], "gene")


def _without_footer(table: Table, gene: int) -> Table:
    """Without the totals and notes that a spreadsheet has under its last gene."""
    labels, end = table.texts(gene), len(table)
    for row in range(end - 1, max(0, end - 6), -1):
        last = table.take(slice(row, row + 1))
        is_note = re.search(r"\s|^\W+$", labels[row]) and not any(
            last.texts(j)[0] for j in table.others([gene])
        )
        if not is_note and not is_total(labels, row):
            break
        end = row
        warnings.warn(
            f"Left out {table.place(row)}, as {labels[row]!r:.40} is no gene.", stacklevel=4
        )
    return table.take(slice(end))


def _wide(
    table: Table, gene: int, samples: dict[int, Sample], free: list[int], unit: str | None
) -> Entries:
    unused = [j for j in free if j not in samples]
    for j, name in enumerate(table.header):
        unnamed = not name and j > gene
        if (unnamed or (re.search(r"\d", name) and j in unused)) and _holds_digits(table, j):
            raise DataError(
                f"column {repr(name) if name else j + 1} looks like a sample, but its header does "
                "not give a time. Rename it as in '4h', 't4' or 'r1_t4', or remove it."
            )
    times, unit, replicates = header_samples([table.header[j] for j in samples], unit)
    return Entries(list(samples), times, unit, replicates, None, unused)


def _holds_digits(table: Table, column: int) -> bool:
    """Whether it has numbers, even ones spelled in a way that is not read."""
    spelled = re.compile(r"[-+]?\d[\d.,'\s]*").fullmatch
    return table.has_numbers(column) or any(map(spelled, table.texts(column)))


def _long(
    table: Table, time: int, value: int | None, free: list[int], unit: str | None, is_sd: bool
) -> Entries:
    spread = _column(table, free, _VARIANCE_NAMES + _SD_NAMES)
    is_variance = spread is not None and plain(table.header[spread]) in _VARIANCE_NAMES
    if is_sd and is_variance:
        raise DataError("it holds variances, and not standard deviations.")
    if is_sd and spread is not None:
        value, spread = spread, None
    if value is None:
        named = [j for j in free if plain(table.header[j]) in _VALUE_NAMES]
        numeric = (j for j in free if j != spread and table.has_numbers(j))
        value = table.only(named or list(numeric), "value")
    variances = None
    if spread is not None:
        variances = _spreads(table, spread)[:, None] ** (1 if is_variance else 2)
    times, unit = table.times(time, unit)
    unused = [j for j in free if j not in (value, spread)]
    return Entries([value], times[:, None], unit, None, variances, unused)


def _values(table: Table, column: int) -> np.ndarray:
    return table.numbers(column, missing=True)


def _spreads(table: Table, column: int) -> np.ndarray:
    spreads = _values(table, column)
    table.refuse(column, spreads < 0, "{} is negative, which a variance or sd cannot be.")
    return spreads


def _list_unused(table: Table, entries: Entries) -> None:
    """Such numbers could be a sample or, if they vary in a long table, a condition."""
    numeric = [
        j
        for j in entries.unused
        if plain(table.header[j]) not in GENE_NAMES
        and table.has_numbers(j)
        and (len(entries.columns) > 1 or len(pd.unique(table.columns[j])) > 1)
    ]
    if numeric:
        warnings.warn(f"Left out, though they hold numbers: {table.listed(numeric)}.", stacklevel=4)
