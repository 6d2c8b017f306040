"""An expression table of either shape as a matrix of genes by samples."""

import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from torchssa.formats.cells import is_number, plain
from torchssa.formats.grids import MAX_CELLS
from torchssa.formats.samples import Sample, common_times, parse_sample
from torchssa.formats.tables import TIME_NAMES, Source, Table, read_table
from torchssa.model.errors import DataError

# In order of preference.
_GENE_NAMES = (
    *("gene", "genes", "genename", "genesymbol", "symbol", "geneid"),
    *("probe", "probes", "probeid", "probeset", "probesetid", "idref"),
    *("transcript", "transcriptid", "orf", "locus", "feature", "featureid", "name", "id", "target"),
)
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


class Readings(NamedTuple):
    gene: str | None  # the name of the genes' column
    genes: np.ndarray
    samples: list[tuple[str, float]]  # replicate and time, sorted
    unit: str | None
    values: np.ndarray  # [genes, samples]
    variances: np.ndarray | None


class _Entries(NamedTuple):
    """What a table's rows hold. The arrays broadcast to [rows, columns of readings]."""

    columns: list[int]
    times: np.ndarray
    unit: str | None
    replicates: np.ndarray | None
    variances: np.ndarray | None
    unused: list[int]


def read_readings(
    source: Source,
    columns: Columns,
    sheet: str | int | None = None,
    beside: Readings | None = None,
) -> Readings:
    """With `beside`, the table holds its standard deviations, and may lack some of `columns`."""
    given = [columns.gene, columns.time, columns.value]
    expected = [*filter(None, given), *_GENE_NAMES, *TIME_NAMES]
    table = read_table(source, expected, sheet=sheet, headers="times")
    where = columns.where or {}
    if beside:
        given = [name if name and table.called(name) else None for name in given]
        where = {name: wanted for name, wanted in where.items() if table.called(name)}
    table = table.where(where)
    gene, time, value = (None if name is None else table.find(name) for name in given)
    gene = _gene_column(table) if gene is None else gene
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
    readings = _arrange(table, gene, entries, values)
    _list_unused(table, entries.unused)
    return readings


def _column(table: Table, among: list[int], names: Collection[str]) -> int | None:
    found = [j for j in among if plain(table.header[j]) in names]
    if len(found) > 1:
        raise DataError(f"the columns {table.listed(found)} mean the same. Remove all but one.")
    return found[0] if found else None


def _gene_column(table: Table) -> int:
    names = [plain(name) for name in table.header]
    for name in (name for name in _GENE_NAMES if name in names):
        return table.only([j for j, own in enumerate(names) if own == name], "gene")
    # Otherwise the first column that does not just number the rows.
    first = int(bool(names) and not table.header[0] and _numbers_rows(table))
    if first < len(names) - 1:
        name, rest = table.header[first], table.header[first + 1 :]
        # A table with no header at all starts with a name and numbers too.
        headless = all(map(is_number, rest)) and rest[0] != "0"
        if not name or not (headless or parse_sample(name) or table.has_numbers(first)):
            return first
    return table.only([], "gene")


def _numbers_rows(table: Table) -> bool:
    texts = table.texts(0)
    return all(map(str.isdigit, texts)) and (
        not table.has_numbers(min(1, len(table.header) - 1)) or "0" in texts or texts[0] == "1"
    )


def _wide(
    table: Table, gene: int, samples: dict[int, Sample], free: list[int], unit: str | None
) -> _Entries:
    unused = [j for j in free if j not in samples]
    for j, name in enumerate(table.header):
        unnamed = not name and j > gene
        if (unnamed or (re.search(r"\d", name) and j in unused)) and _holds_digits(table, j):
            raise DataError(
                f"column {repr(name) if name else j + 1} looks like a sample, but its header does "
                "not give a time. Rename it as in '4h', 't4' or 'r1_t4', or remove it."
            )
    columns, names = list(samples), [table.header[j] for j in samples]
    times, unit = common_times(names, list(samples.values()), unit)
    labelled = {bool(own.replicate): j for j, own in samples.items()}
    if len(labelled) > 1:
        raise DataError(
            f"only one of {table.listed([*labelled.values()])} gives a replicate. "
            "Give every sample one, or none."
        )
    seen: dict[tuple[str | None, float], int] = {}
    for j, time in zip(columns, times, strict=True):
        if (first := seen.setdefault((samples[j].replicate, time), j)) != j:
            raise DataError(
                f"the columns {table.listed([first, j])} are the same sample. "
                "Give each its own replicate, as in 'r1_t4' and 'r2_t4'."
            )
    replicates = np.array([own.replicate for own in samples.values()], object)
    return _Entries(columns, times, unit, replicates if True in labelled else None, None, unused)


def _holds_digits(table: Table, column: int) -> bool:
    """Whether it has numbers, even ones spelled in a way that is not read."""
    spelled = re.compile(r"[-+]?\d[\d.,'\s]*").fullmatch
    return table.has_numbers(column) or any(map(spelled, table.texts(column)))


def _long(
    table: Table, time: int, value: int | None, free: list[int], unit: str | None, is_sd: bool
) -> _Entries:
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
    times, unit = _times(table, time, unit)
    unused = [j for j in free if j not in (value, spread)]
    return _Entries([value], times[:, None], unit, None, variances, unused)


def _times(table: Table, column: int, unit: str | None) -> tuple[np.ndarray, str | None]:
    """A column of numbers, or of times written as in a header."""
    if table.columns[column].dtype == object:
        codes, names = pd.factorize(table.texts(column))
        if not all(map(is_number, names)):
            samples = [own for own in map(parse_sample, names) if own and not own.replicate]
            if len(samples) == len(names):
                times, unit = common_times(names, samples, unit)
                return times[codes], unit
    return table.numbers(column), None


def _values(table: Table, column: int) -> np.ndarray:
    return table.numbers(column, missing=True)


def _spreads(table: Table, column: int) -> np.ndarray:
    spreads = _values(table, column)
    table.refuse(column, spreads < 0, "{} is negative, which a variance or sd cannot be.")
    return spreads


def _arrange(table: Table, gene: int, entries: _Entries, values: np.ndarray) -> Readings:
    gene_codes, genes = pd.factorize(table.labels(gene))
    replicate_codes, replicates = _ranked(entries.replicates)
    times, time_codes = np.unique(entries.times + 0.0, return_inverse=True)
    keys = replicate_codes * len(times) + time_codes.reshape(entries.times.shape)
    distinct, sample_codes = np.unique(keys, return_inverse=True)
    if len(genes) * len(distinct) > MAX_CELLS:
        raise DataError(
            f"{len(genes):,} genes by {len(distinct):,} samples pass the limit of {MAX_CELLS:,} "
            "readings. Check the time and replicate columns, or keep fewer rows."
        )
    samples = [(replicates[key // len(times)], float(times[key % len(times)])) for key in distinct]
    places = gene_codes[:, None] * len(samples) + sample_codes.reshape(keys.shape)
    if (repeats := np.flatnonzero(pd.Series(places[:, 0]).duplicated())).size:
        second = repeats[0]
        first = (places[:, 0] == places[second, 0]).argmax()
        what = f"the gene {genes[gene_codes[second]]!r}"
        if len(entries.columns) == 1:
            what += " in replicate {} at time {:g}".format(
                *samples[places[first, 0] % len(samples)]
            )
        remedy = _remedy(table, entries.unused, places[:, 0], first, second)
        raise DataError(f"{table.place(first, second)} both hold {what}. {remedy}")

    def matrix(numbers: np.ndarray) -> np.ndarray:
        filled = np.full((len(genes), len(samples)), np.nan)
        filled.ravel()[places] = numbers
        return filled

    variances = None if entries.variances is None else matrix(entries.variances)
    name = table.header[gene] or None
    return Readings(name, genes, samples, entries.unit, matrix(values), variances)


def _ranked(replicates: np.ndarray | None) -> tuple[np.ndarray, list[str]]:
    """Each label's place among the sorted labels, and those labels."""
    if replicates is None:
        return np.zeros(1, np.int64), ["1"]
    codes, written = pd.factorize(replicates.ravel())
    labels = [re.sub(r"^0{0,9}([0-9]+)(?:[.,]0*)?$", r"\1", label) for label in written]
    ranks = {label: rank for rank, label in enumerate(sorted(set(labels), key=_natural))}
    return np.array([ranks[label] for label in labels])[codes].reshape(replicates.shape), [*ranks]


def _natural(label: str) -> tuple[list[str | float], str]:
    """Sorts "2" before "10", and "rep2" before "rep10"."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?)", label.casefold())
    return [float(part) if index % 2 else part for index, part in enumerate(parts)], label


def _remedy(table: Table, unused: list[int], places: np.ndarray, first: int, second: int) -> str:
    """What to do about two rows in one place, by the column that best tells such rows apart."""
    merits = {}
    for j in unused:
        codes, labels = pd.factorize(table.texts(j))
        if codes[first] != codes[second]:
            merits[j] = (-len(pd.unique(places * len(labels) + codes)), len(labels))
    if not merits:
        return "Remove one, or tell them apart in a column called replicate."
    column = min(merits, key=lambda j: (2 * merits[j][1] > len(table), merits[j]))
    name, text = table.header[column], table.texts(column)[first]
    return (
        f"The column {name!r} tells them apart. Keep one series with "
        f"where={{{name!r}: {text if is_number(text) else repr(text)}}}, name genes by it with "
        f"gene={name!r}, or call it 'replicate'."
    )


def _list_unused(table: Table, unused: list[int]) -> None:
    """Numbers that vary could be samples, conditions or errors under a name that is not known."""
    numeric = [
        j
        for j in unused
        if plain(table.header[j]) not in _GENE_NAMES
        and table.has_numbers(j)
        and (len(table) == 1 or len(pd.unique(table.columns[j])) > 1)
    ]
    if numeric:
        warnings.warn(f"Left out, though they hold numbers: {table.listed(numeric)}.", stacklevel=4)
