"""An expression table's readings, arranged as a matrix of genes by samples."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from torchssa.formats.cells import plain, replicate_labels
from torchssa.formats.grids import MAX_CELLS
from torchssa.formats.tables import Table
from torchssa.model.errors import DataError

# In order of preference.
GENE_NAMES = (
    *("gene", "genes", "genename", "genesymbol", "symbol", "geneid"),
    *("probe", "probes", "probeid", "probeset", "probesetid", "idref"),
    *("transcript", "transcriptid", "orf", "locus", "feature", "featureid", "name", "id", "target"),
)


class Readings(NamedTuple):
    gene: str | None  # the name of the genes' column
    genes: np.ndarray
    samples: list[tuple[str, float]]  # replicate and time, sorted
    unit: str | None
    values: np.ndarray  # [genes, samples]
    variances: np.ndarray | None


class Entries(NamedTuple):
    """What a table's rows hold. The arrays broadcast to [rows, columns of readings]."""

    columns: list[int]
    times: np.ndarray
    unit: str | None
    replicates: np.ndarray | None
    variances: np.ndarray | None
    unused: list[int]


def arrange(table: Table, gene: int, entries: Entries, values: np.ndarray) -> Readings:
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
    codes, labels = pd.factorize(replicate_labels(replicates.ravel()))
    ranks = {label: rank for rank, label in enumerate(sorted(labels, key=_natural))}
    return np.array([ranks[label] for label in labels])[codes].reshape(replicates.shape), [*ranks]


def _natural(label: str) -> tuple[list[str | float], str]:
    """Sorts "2" before "10", and "rep2" before "rep10"."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?)", label.casefold())
    return [float(part) if index % 2 else part for index, part in enumerate(parts)], label


def _remedy(table: Table, unused: list[int], places: np.ndarray, first: int, second: int) -> str:
    """What to do about two rows in one place, by the column that best tells such rows apart."""
    column = table.telling_apart(unused, places, first, second)
    if column is None:
        return "Remove one, or tell them apart in a column called replicate."
    name, keep = table.header[column], table.filter_for(column, first)
    remedy = (
        f"Name the genes by it, with gene={name!r}"
        if plain(name) in GENE_NAMES
        else f"Keep one series with {keep}, or call the column 'replicate'"
    )
    return f"The column {name!r} tells them apart. {remedy}."
