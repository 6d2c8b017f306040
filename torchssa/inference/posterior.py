"""`Posterior`: the draws of a fit, and what can be predicted from them."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from torchssa.data.cohort import Cohort, MissingName
from torchssa.data.measurements import Measurements, Traces
from torchssa.inference import diagnostics, prediction
from torchssa.inference.hidden import hidden_table
from torchssa.inference.report import Report
from torchssa.likelihoods.log_likelihood import Data, log_likelihood
from torchssa.model.errors import unknown
from torchssa.model.model import Model

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Observed:
    """The fitted data on an even grid of times, for the predictive check."""

    times: torch.Tensor
    counts: Mapping[str, torch.Tensor]  # [cells, times]
    conditions: Mapping[str, torch.Tensor]  # [cells]
    labels: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """`posterior[name]` is [chains, draws], for a parameter, `mu[a]` or `Sigma[a,b]`.

    Attributes:
        cells: Varying name -> each cell's own value, [chains, kept draws, cells]. For a species it
            is its conserved total: its draw plus the model's other initial counts in that law.
    """

    model: Model
    draws: Mapping[str, torch.Tensor]
    cells: Mapping[str, torch.Tensor]
    observed: Observed | Measurements
    seed: int
    sampler: str
    warmup: int
    thin: int
    report: Report = field(default_factory=Report)

    def __getitem__(self, name: str) -> torch.Tensor:
        first, _, second = name.removeprefix("Sigma[").removesuffix("]").partition(",")
        for key in (name, f"Sigma[{second.strip()},{first}]", name.replace(" ", "")):
            if key in self.draws:
                return self.draws[key]
        if name in self.cells:
            raise MissingName(
                f"{name!r} varies between cells: see 'mu[{name}]' and cells[{name!r}]."
            )
        raise MissingName(unknown("name", name, self.draws))

    def __iter__(self) -> Iterator[str]:
        return iter(self.draws)

    def __repr__(self) -> str:
        chains, draws = next(iter(self.draws.values())).shape
        title = f"{self.model.name}: {chains} chains of {draws:,} draws, seed {self.seed}"
        formats = {"ess": "{:.0f}".format, "r_hat": "{:.3f}".format}
        table = self._summary.rename_axis(None)
        if self.sampler == "map":
            title = f"{self.model.name}: the optimum, with Laplace intervals"
            table = table.drop(columns=[*formats])
        notes = [f"likelihood {self.method!r}: {note}" for note in self.report.notes]
        text = table.to_string(float_format="{:.4g}".format, formatters=formats)
        return "\n".join([title, *notes, text, *self.warnings])

    @property
    def method(self) -> str:
        """The likelihood that was used."""
        return self.report.method

    @property
    def approximate(self) -> bool:
        return self.report.approximate

    @property
    def optimum(self) -> dict[str, float]:
        """Name -> its value at the posterior's highest point, if the fit looked for that."""
        return dict(self.report.optimum)

    @property
    def undetermined(self) -> tuple[str, ...]:
        """The unknowns, and combinations of them, that the data leave open."""
        return self.report.undetermined

    @property
    def warnings(self) -> list[str]:
        return [*filter(None, [self._complaint]), *self.report.warnings]

    @property
    def _complaint(self) -> str | None:
        return None if self.sampler == "map" else diagnostics.complaint(self._summary, self.sampler)

    @functools.cached_property
    def _summary(self) -> pd.DataFrame:
        summary = diagnostics.summarise(self.draws)
        if self.sampler == "map":
            summary[["ess", "r_hat"]] = np.nan
            summary["optimum"] = pd.Series(self.optimum)
        return summary

    def summary(self) -> pd.DataFrame:
        """By name: mean, sd, q05, q95, bulk effective sample size, and rank-normalised R-hat."""
        return self._summary.copy()

    @property
    def converged(self) -> bool:
        return not (self.report.doubts if self.sampler == "map" else self._complaint)

    @property
    def predictive_draws(self) -> Mapping[str, torch.Tensor]:
        """A Gaussian's draws fall off any curved ridge, so such a fit predicts from its optimum."""
        if self.sampler != "map" and self.method != "simulation":
            return self.draws
        return {
            name: torch.tensor([[value]], dtype=torch.float64)
            for name, value in self.optimum.items()
        }

    def predict(
        self, times: Any, cells: int | None = None, *, homogenise: bool = False, **options: Any
    ) -> Cohort:
        """Simulate new cells, each under its own draw from the posterior.

        With `homogenise`, every cell has its population's mean values: there is no extrinsic
        variability. The other keywords are those of `simulate`.
        """
        return prediction.predict(
            self.model, self.predictive_draws, times, cells, homogenise, self._started(options)
        )

    def variance(self, times: Any, cells: int = 20_000, **options: Any) -> pd.DataFrame:
        """By species and time: the mean, and the variance split into intrinsic and extrinsic.

        Each observation has rows too, as `measured:NAME`, with the part that `measurement` adds.
        `record` picks among species and observations.
        """
        return prediction.split_variance(
            self.model, self.predictive_draws, times, cells, self._started(options)
        )

    def hidden(self, cells: Sequence[str] | None = None, level: float = 0.9) -> pd.DataFrame:
        """For traces, rows of cell, time, name, median, lower, upper: each species' count, and
        as `fitted:NAME` each measurement without its noise."""
        return hidden_table(self, cells, level)

    def log_likelihood(self, data: Data, draws: int = 100, **options: Any) -> torch.Tensor:
        """The log predictive density of new cells, each averaged over evenly spaced `draws`."""
        flat = {name: values.flatten() for name, values in self.predictive_draws.items()}
        total = len(next(iter(flat.values())))
        picks = np.linspace(0, total - 1, min(draws, total)).astype(int)
        points = [{name: values[pick] for name, values in flat.items()} for pick in picks]
        if type(data) is type(self.observed):
            exact = isinstance(data, Traces) and self.method == "simulation"
            options = {"method": "particle" if exact else self.method, "seed": self.seed} | options
        found = [
            log_likelihood(self.model, data, point, per_cell=True, **self._started(options))
            for point in points
        ]
        return (torch.stack(found).logsumexp(0) - math.log(len(points))).sum()

    def _started(self, options: dict[str, Any]) -> dict[str, Any]:
        return {"initial": "stationary"} | options if self.report.stationary else options

    def to_xarray(self) -> xr.Dataset:
        """A variable (chain, draw) for each name."""
        import xarray as xr

        variables = {
            f"parameter:{name}" if name in ("chain", "draw") else name: (
                ("chain", "draw"),
                v.cpu().numpy(),
            )
            for name, v in self.draws.items()
        }
        dataset = xr.Dataset(variables)
        return dataset.assign_coords(
            {axis: np.arange(size) for axis, size in dataset.sizes.items()}
        )

    def plot(self, kind: str = "marginals", names: str | Sequence[str] | None = None) -> Figure:
        """The "marginals" or "traces" of unknowns, the "predictive" check, or fitted "cells"."""
        from torchssa.plots.posterior import plot_posterior

        return plot_posterior(self, kind, names)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write netCDF (`.nc`), which `load` and ArviZ open, or the summary as `.csv`."""
        from torchssa.formats.results import save

        save(self, path)
