"""`read_expression`: genes' readings over time, from a long or a genes-by-samples table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchssa.data.expression import Expression
from torchssa.formats.arrangement import Readings
from torchssa.formats.readings import Columns, read_readings
from torchssa.formats.sources import Source, name_of, positive
from torchssa.model.errors import DataError, within


def read_expression(
    source: Source,
    *,
    sd: "Source | None" = None,
    gene: str | None = None,
    time: str | None = None,
    value: str | None = None,
    time_scale: float = 1.0,
    where: Mapping[str, Any] | None = None,
    sheet: str | int | None = None,
) -> Expression:
    """Read a table with a row for each reading, or with a row for each gene.

    The first has the columns gene, time and value, and optionally replicate, and variance or sd.
    The second has a column of names, and headers that give each sample's time and optionally its
    replicate: `4h`, `r1_t4`.

    Args:
        sd: A second table, of standard deviations, which is matched by gene and sample.
        gene, time, value: Those columns, if they have other names.
        time_scale: Multiplies the table's times.
        where: Column -> the value that a row must have to be kept.
        sheet: The sheet of the workbook `source`, by name or by position from 0.
    """
    time_scale = positive(time_scale, "time_scale")
    columns = Columns(gene, time, value, where)
    with within(name_of(source)):
        readings = read_readings(source, columns, sheet)
        if sd is not None and readings.variances is not None:
            raise DataError("it has its own variances. Leave out sd, or remove that column.")
    variances = readings.variances
    if sd is not None:
        with within(f"sd, {name_of(sd)}"):
            deviations = read_readings(sd, replace(columns, gene=readings.gene), beside=readings)
            variances = _matched(deviations, readings)
    return Expression(
        tuple(readings.genes),
        tuple(replicate for replicate, _ in readings.samples),
        torch.tensor([own for _, own in readings.samples], dtype=torch.float64) * time_scale,
        torch.from_numpy(readings.values),
        None if variances is None else torch.from_numpy(variances),
    )


def _matched(deviations: Readings, readings: Readings) -> np.ndarray:
    """The variance of each of the `readings`, [genes, samples]."""
    rows = pd.Index(deviations.genes).get_indexer(readings.genes)
    places = {_key(sample): place for place, sample in enumerate(deviations.samples)}
    columns = np.array([places.get(_key(sample), -1) for sample in readings.samples])
    measured = ~np.isnan(readings.values)
    for row in np.flatnonzero((rows < 0) & measured.any(axis=1))[:1]:
        raise DataError(f"the gene {readings.genes[row]!r} is absent. Add it, even if empty.")
    for column in np.flatnonzero((columns < 0) & measured.any(axis=0))[:1]:
        replicate, time = readings.samples[column]
        raise DataError(f"replicate {replicate} at time {time:g} is absent. Add it, even if empty.")
    padded = np.pad(deviations.values, (0, 1), constant_values=np.nan)
    return np.asarray(padded[np.ix_(rows, columns)] ** 2)


def _key(sample: tuple[str, float]) -> tuple[str, str]:
    """Converting a time's unit may change its last digit."""
    return sample[0], f"{sample[1]:.12g}"
