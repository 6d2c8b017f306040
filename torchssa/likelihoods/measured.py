"""A table's columns as a model sees them: measurements, conditions, and what is left out."""

import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd

from torchssa.data.measurements import Measurements
from torchssa.likelihoods.densities import COUNTING
from torchssa.model.errors import DataError, ModelError
from torchssa.model.expression import symbol
from torchssa.model.initial import MAX_CHANGING_COUNT, Initial
from torchssa.model.model import Model


class Measured:
    """`laws` gives each measured column its distribution, or none for an exact count.

    `values` is [rows, measured columns]; `conditions` is parameter -> [conditions], and
    `condition` each row's.
    """

    def __init__(self, model: Model, data: Measurements, given: Collection[str] = ()) -> None:
        self.data = data
        exact = {name: Initial((symbol(name),)) for name in model.species}
        known = exact | dict(model.observations)
        self.laws = {name: known[name] for name in data.columns if name in known}
        settings = [name for name in data.columns if name in model.parameters]
        left = [n for n in data.columns if n not in (*self.laws, *settings, "cell")]
        for name in data.labels.keys() & (known.keys() | model.parameters.keys()):
            raise DataError(f"{data.place(0, name)} holds text, where the model needs numbers.")
        if not self.laws:
            raise DataError(
                f"none of the columns ({', '.join(data.columns):.200}) is a species or an "
                f"observation of the model ({', '.join(known):.200}). Rename them with columns=."
            )
        if left:
            message = f"Columns that the model does not know are left out: {', '.join(left):.300}."
            warnings.warn(message, stacklevel=4)
        for name in set(settings) & set(given):
            raise ModelError(
                f"{name!r} is set by a column of the data, and cannot also be given or fitted."
            )

        self.values = np.column_stack([data[name].numpy() for name in self.laws])
        for (name, law), values in zip(self.laws.items(), self.values.T, strict=True):
            if law.distribution in (None, *COUNTING):
                wrong = (values < 0) | (values % 1 > 0) | (values > MAX_CHANGING_COUNT)
                self._refuse(
                    name,
                    wrong,
                    "a count is a whole number from 0. An intensity needs an observation model",
                )
            elif law.distribution == "LogNormal":
                self._refuse(name, values <= 0, "a LogNormal observation must be above 0")
        if np.isnan(self.values).all():
            raise DataError(f"every value of {', '.join(self.laws)} is missing.")
        for name in settings:
            self._refuse(name, data[name].isnan().numpy(), "each row needs its condition")
        table = np.column_stack([np.zeros(len(data)), *(data[name].numpy() for name in settings)])
        distinct, self.condition = distinct_rows(table)
        self.conditions, self.count = (
            dict(zip(settings, distinct.T[1:], strict=True)),
            len(distinct),
        )

    def _refuse(self, name: str, wrong: np.ndarray, reason: str) -> None:
        for row in np.flatnonzero(wrong)[:1]:
            more = f" So are {wrong.sum() - 1:,} more." * int(wrong.sum() > 1)
            value = float(self.data[name][row])
            raise DataError(f"{self.data.place(row, name)} is {value:.15g}, but {reason}.{more}")

    def impossible(self, rows: np.ndarray) -> DataError:
        """The error for rows that the model cannot produce."""
        row = int(rows[0])
        seen = {n: v for n, v in zip(self.laws, self.values[row], strict=True) if not np.isnan(v)}
        time, shown = (
            float(self.data.times[row]),
            ", ".join(f"{n} = {v:g}" for n, v in seen.items()),
        )
        remedy = "Check the model's reactions and values, or allow for noise with an observation."
        if time == 0:
            remedy = 'Give the model a random start, use initial="stationary", or leave time 0 out.'
        return DataError(
            f"{len(rows):,} row(s) are impossible under the model. First, "
            f"{self.data.place(row, next(iter(seen)))}: {shown} at time {time:g}. {remedy}"
        )


def rows_of(kind: np.ndarray) -> list[np.ndarray]:
    """The rows of kind 0, of kind 1, and so on."""
    return list(pd.Series(kind).groupby(kind).indices.values())


def distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As np.unique by rows with its inverse, but by hashing, and with NaN as a value."""
    index = np.zeros(len(table), np.int64)
    for column in table.T:
        codes, values = pd.factorize(column, sort=True, use_na_sentinel=False)
        index = pd.factorize(index * len(values) + codes, sort=True)[0]
    distinct = np.empty((index.max(initial=-1) + 1, table.shape[1]), table.dtype)
    distinct[index] = table
    return distinct, index
