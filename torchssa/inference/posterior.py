"""`Posterior`: the draws of a fit, and what can be predicted from them."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from torchssa.data.cohort import Cohort, MissingName
from torchssa.data.paths import Paths
from torchssa.inference import diagnostics, prediction
from torchssa.likelihoods.log_likelihood import log_likelihood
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
    observed: Observed
    seed: int
    sampler: str
    warmup: int
    thin: int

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
        table = self._summary.rename_axis(None).to_string(
            float_format="{:.4g}".format, formatters=formats
        )
        return "\n".join(
            filter(None, [title, table, diagnostics.complaint(self._summary, self.sampler)])
        )

    @functools.cached_property
    def _summary(self) -> pd.DataFrame:
        return diagnostics.summarise(self.draws)

    def summary(self) -> pd.DataFrame:
        """By name: mean, sd, q05, q95, bulk effective sample size, and rank-normalised R-hat."""
        return self._summary.copy()

    @property
    def converged(self) -> bool:
        return diagnostics.complaint(self._summary, self.sampler) is None

    def predict(
        self, times: Any, cells: int | None = None, *, homogenise: bool = False, **options: Any
    ) -> Cohort:
        """Simulate new cells, each under its own draw from the posterior.

        With `homogenise`, every cell has its population's mean values: there is no extrinsic
        variability. The other keywords are those of `simulate`.
        """
        return prediction.predict(self.model, self.draws, times, cells, homogenise, options)

    def variance(self, times: Any, cells: int = 20_000, **options: Any) -> pd.DataFrame:
        """By species and time: the mean, and the variance split into intrinsic and extrinsic."""
        return prediction.split_variance(self.model, self.draws, times, cells, options)

    def log_likelihood(self, data: Paths, draws: int = 100) -> torch.Tensor:
        """The log predictive density of new cells, each averaged over evenly spaced `draws`."""
        flat = {name: values.flatten() for name, values in self.draws.items()}
        total = len(next(iter(flat.values())))
        picks = np.linspace(0, total - 1, min(draws, total)).astype(int)
        found = [
            log_likelihood(self.model, data, {n: v[pick] for n, v in flat.items()}, per_cell=True)
            for pick in picks
        ]
        return (torch.stack(found).logsumexp(0) - math.log(len(picks))).sum()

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
        """The "marginals" or "traces" of unknowns, or the "predictive" check of species."""
        from torchssa.plots.posterior import plot_posterior

        return plot_posterior(self, kind, names)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write netCDF (`.nc`), which `load` and ArviZ open, or the summary as `.csv`."""
        from torchssa.formats.results import save

        save(self, path)
