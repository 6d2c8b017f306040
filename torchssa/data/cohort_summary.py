"""`Summary`: a cohort's means, variances and histograms, without its cells."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from torchssa.data.cohort import Run, Simulated
from torchssa.data.tally import Tally
from torchssa.model.errors import DataError

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

HISTOGRAM, BIN = "histogram:", "bin:"


def default_bins(times: int, names: int) -> int:
    """4,096, or fewer if all the histograms together could pass 32 MB."""
    return min(4096, max(16, 2**22 // (times * names)))


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Simulated):
    """Statistics over all cells at each time, on the CPU.

    Attributes:
        times: The output times, [times].
        events: The reactions that all cells fired, together.
    """

    times: torch.Tensor
    tallies: Mapping[str, Tally]
    cells: int
    events: int
    run: Run

    def __iter__(self) -> Iterator[str]:
        return iter(self.tallies)

    def __repr__(self) -> str:
        return (
            f"<Summary of {self.cells:,} cells of {self.model.name!r} at {len(self.times):,} "
            f"times, seed {self.seed}: {', '.join(self):.200}>"
        )

    @property
    def species(self) -> list[str]:
        """The recorded names, derived quantities among them."""
        return list(self.tallies)

    def mean(self, name: str) -> torch.Tensor:
        """[times]"""
        return torch.from_numpy(self.run.recorded(name, self.tallies).mean(self.cells))

    def variance(self, name: str) -> torch.Tensor:
        """The mean squared distance from the mean, [times]."""
        return torch.from_numpy(self.run.recorded(name, self.tallies).variance(self.cells))

    def histogram(self, name: str) -> tuple[torch.Tensor, torch.Tensor]:
        """The cells in each bin, [times, bins], and the edges, [bins + 1].

        A bin holds its lower edge and not its upper one. Values that are not finite are left out.
        """
        tally = self.run.recorded(name, self.tallies)
        return torch.tensor(tally.counts), torch.from_numpy(tally.edges)

    def quantile(self, name: str, levels: Any, times: slice = slice(None)) -> torch.Tensor:
        """[*levels, times], from the histogram: to within a bin, so exact if a bin is one count."""
        tally, levels = self.run.recorded(name, self.tallies), np.asarray(levels, float)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise DataError("a quantile's level must be from 0 to 1.")
        edges, found = tally.edges, np.full((*levels.shape, len(tally.counts[times])), np.nan)
        for column, counts in enumerate(tally.counts[times]):
            if total := counts.sum():
                ranks, ends = np.maximum(1, np.ceil(levels * total)), counts.cumsum()
                bins = np.searchsorted(ends, ranks)
                inside = np.diff(edges)[bins] * (1 - (ends[bins] - ranks + 0.5) / counts[bins])
                found[..., column] = edges[bins] + (np.floor(inside) if tally.whole else inside)
        return torch.from_numpy(found)

    def to_xarray(self) -> xr.Dataset:
        """`mean` and `variance` by (species, time), and `histogram:NAME` by (time, `bin:NAME`).

        A bin's coordinate is its lower edge.
        """
        import xarray as xr

        variables: dict[str, Any] = {
            moment.__name__: (("species", "time"), np.array([moment(n).numpy() for n in self]))
            for moment in (self.mean, self.variance)
        }
        axes: dict[str, Any] = {"species": self.species, "time": self.times.numpy()}
        for name, tally in self.tallies.items():
            variables[HISTOGRAM + name] = ("time", BIN + name), tally.counts
            axes[BIN + name] = tally.edges[:-1]
        return xr.Dataset(variables, axes, {"cells": self.cells, "events": self.events})

    def to_pandas(self) -> pd.DataFrame:
        """One row for each species and time: `species`, `time`, `mean` and `variance`."""
        moments = self.to_xarray()[["mean", "variance"]]
        return moments.to_dataframe(["species", "time"]).reset_index()

    def plot(self, species: str | Sequence[str] | None = None) -> Figure:
        """The mean with a band, and the final histogram, a row for each species."""
        from torchssa.plots.cohort import plot_summary

        return plot_summary(self, species)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write netCDF (`.nc`), which `load` reads back whole, or the moments as a `.csv` table."""
        from torchssa.formats.results import save

        save(self, path)


def pooled(first: Summary | None, second: Summary) -> Summary:
    """Of the cells of both, which are parts of one run."""
    if first is None:
        return second
    tallies = {name: tally + second.tallies[name] for name, tally in first.tallies.items()}
    cells, events = first.cells + second.cells, first.events + second.events
    return Summary(second.times, tallies, cells, events, second.run)
