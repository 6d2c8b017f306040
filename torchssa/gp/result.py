"""A regulator's fitted activity, and its targets' kinetics."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchssa.data.expression import Expression
from torchssa.gp import ranking
from torchssa.gp.anchors import Anchor, scale_gene
from torchssa.gp.bands import AtOptimum, Averaged
from torchssa.gp.design import Units
from torchssa.gp.models import LatentForceGP, WarpedGP
from torchssa.gp.rebuild import fitted_model
from torchssa.gp.requirements import check_expression
from torchssa.gp.sampling import undetermined
from torchssa.model import checks
from torchssa.model.errors import DataError, unknown
from torchssa.simulation.arguments import numbers
from torchssa.simulation.resources import usable_device

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_REVERSED = 0.1
_POINTS, _TIMES_AT_ONCE, _MOST_ROWS = 101, 128, 5_000_000

_Band = Callable[[Tensor, float | None], Tensor]


@dataclass(frozen=True, eq=False, repr=False)
class RegulatorFit:
    """`optimum` and `draws` hold the parameters before anchoring, where the activity's prior has
    unit variance. `ess` is the least effective number of draws of any determined rate."""

    data: Expression
    method: str
    anchor: Anchor
    terms: int
    optimum: Mapping[str, Tensor]
    draws: Mapping[str, Tensor]
    ess: float
    converged: bool

    @cached_property
    def model(self) -> LatentForceGP | WarpedGP:
        """The gpytorch module at the optimum."""
        return fitted_model(self.data, self.method, self.terms, self.optimum)

    @cached_property
    def kinetics(self) -> pd.DataFrame:
        """By gene: B, S and D at the optimum, their 95% intervals, and which are undetermined."""
        columns: dict[str, Any] = self._rates(self.optimum)
        vague = {}
        for rate, draws in self._rates(self.draws or self.optimum).items():
            low, high = (
                np.quantile(draws, [0.025, 0.975], 0) if self.draws else [draws * np.nan] * 2
            )
            columns |= {f"{rate}_lower": low, f"{rate}_upper": high}
            vague[rate] = undetermined(low, high)
        columns["undetermined"] = [
            " ".join(rate for rate in vague if vague[rate][gene])
            for gene in range(len(self.data.genes))
        ]
        return pd.DataFrame(columns, pd.Index(self.data.genes, name="gene"))

    def summary(self) -> pd.DataFrame:
        return self.kinetics

    def activity(self, times: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Rows of replicate, time, median, lower, upper; by default at 101 times."""
        return self._table(self._activity, self._times(times), level)

    def predict(
        self,
        times: Any = None,
        level: float = 0.95,
        genes: Sequence[str] | None = None,
        noise: bool = False,
    ) -> pd.DataFrame:
        """The same of each gene's expression, or with `noise` of new readings of it."""
        chosen = self.data.select([genes] if isinstance(genes, str) else genes or self.data.genes)
        at, tables = self._times(times, len(chosen.genes)), {}
        for gene in chosen.genes:
            band = partial(self._bands.expression, self.data.genes.index(gene), noise)
            tables[gene] = self._table(band, at, level)
        return pd.concat(tables, names=["gene"]).reset_index(0).reset_index(drop=True)

    def rank(
        self, array: Expression, direction: str = "same", device: str | torch.device = "cpu"
    ) -> pd.DataFrame:
        """Every gene of `array` as a target, best first. `direction` asks for genes that respond in
        the "same" sense as one with positive S, the "opposite" sense, or "either"."""
        check_expression(array)
        checks.choice(direction, "direction", ranking.DIRECTIONS)
        series = torch.tensor([self._series(label) for label in array.replicates])
        grid = torch.cat([self._grid(), self._times(array.times)]).unique()
        activity = self._curves(self._activity, grid, None)[0]
        return ranking.rank(array, series, grid, activity, direction, usable_device(device))

    def as_input(self, replicate: int | str | None = None, time_scale: float = 1) -> dict[str, Any]:
        """The median activity as an entry of a model's inputs. `time_scale` turns the data's unit
        of time into the model's; B, S and D must then be divided by it."""
        if replicate is None and len(self.data.series) > 1:
            raise DataError(f"say which replicate: {', '.join(self.data.series)}.")
        row, grid = (
            self._series(self.data.series[0] if replicate is None else replicate),
            self._grid(),
        )
        values = self._curves(self._activity, grid, None)[0, row]
        times = grid * checks.positive(time_scale, "time_scale")
        return {"times": times.tolist(), "values": values.tolist(), "interpolate": "linear"}

    @cached_property
    def complaint(self) -> str | None:
        """Why the fit should not be trusted as it stands, if there is a reason."""
        if self._reversed_share() > _MOST_REVERSED:
            return (
                f"The anchor {scale_gene(self.anchor)!r} does not clearly respond, so the "
                "activity's scale and sign are not determined. Anchor a gene that does."
            )
        if not self.converged:
            draws = "" if np.isnan(self.ess) else f" (some rate has {self.ess:.0f} effective draws)"
            return (
                f"The fit has not converged{draws}. The data may allow several explanations: "
                "give a known decay rate in the anchor, or leave out genes that are not targets."
            )
        return None

    def plot(self, kind: str = "activity", genes: Sequence[str] | None = None) -> "Figure":
        """The "activity" with its band, the "genes" with their fits, or the "kinetics"."""
        from torchssa.plots.regulator import plot_regulator

        return plot_regulator(self, kind, genes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """The whole fit to .nc, or its kinetics to .csv."""
        from torchssa.formats.results import save

        save(self, path)

    def __repr__(self) -> str:
        known = "; ".join(
            f"{gene} has " + ", ".join(f"{rate} = {value:g}" for rate, value in entry.items())
            for gene, entry in self.anchor.items()
            if entry
        )
        lines = [f"{self.method} fit of {self.data!r}", f"anchor: {known}"]
        lines.append(self.kinetics.to_string(float_format="{:.3g}".format, max_rows=40))
        return "\n".join([*lines, self.complaint] if self.complaint else lines)

    @cached_property
    def _units(self) -> Units:
        return Units.of(self.data)

    @cached_property
    def _scale(self) -> tuple[int, float]:
        """The gene that sets the scale, and its S."""
        gene = scale_gene(self.anchor) or ""
        return self.data.genes.index(gene), self.anchor[gene]["S"]

    @cached_property
    def _bands(self) -> Averaged | AtOptimum:
        if self.method == "default":
            return Averaged(self.optimum, self.draws, self._units, self._scale[0])
        sensitivity = self.optimum["sensitivity"][self._scale[0]]
        return AtOptimum(self.model, len(self.data.series), sensitivity)

    def _rates(self, values: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
        (gene, given), decay = self._scale, values["decay"].clone()
        for name, known in self.anchor.items():
            if "D" in known:
                decay[..., self.data.genes.index(name)] = known["D"]
        relative = values["sensitivity"] / values["sensitivity"][..., gene, None]
        rates = {"B": values["baseline"] * decay, "S": given * relative, "D": decay}
        return {rate: value.numpy() for rate, value in rates.items()}

    def _reversed_share(self) -> float:
        """The share of draws in which the anchor responds in the opposite sense to the usual."""
        if not self.draws:
            return 0
        if isinstance(self._bands, Averaged):
            times = self._grid(25)
            usual = self._bands.activities(self.optimum, times)
            senses = (self._bands.activities(self.draws, times) * usual).sum((1, 2))
        else:
            senses = self.draws["sensitivity"][:, self._scale[0]]
        return float(min((senses > 0).double().mean(), (senses < 0).double().mean()))

    def _activity(self, times: Tensor, level: float | None) -> Tensor:
        band = self._bands.activity(times, level) / self._scale[1]
        return band if self._scale[1] > 0 else band[[0, 2, 1]]

    def _series(self, replicate: int | str) -> int:
        if str(replicate) not in self.data.series:
            raise DataError(
                "the fit has an " + unknown("replicate", str(replicate), self.data.series)
            )
        return self.data.series.index(str(replicate))

    def _grid(self, points: int | None = None) -> Tensor:
        start, span = self._units.start, self._units.span
        return torch.linspace(
            start, start + span, points or 12 * self.terms + 1, dtype=torch.float64
        )

    def _times(self, times: Any, copies: int = 1) -> Tensor:
        if times is None:
            return self._grid(_POINTS)
        start, end = self._grid(2).tolist()
        at, slack = torch.tensor(numbers(times, "times")).double().flatten(), 1e-6 * (end - start)
        if not 0 < len(at) * copies * len(self.data.series) <= _MOST_ROWS:
            raise DataError(f"ask for at least one time, and at most {_MOST_ROWS:,} rows.")
        if (outside := (at < start - slack) | (at > end + slack)).any():
            raise DataError(
                f"time {at[outside][0]:g} is outside the fitted data, which run from {start:g} to "
                f"{end:g}. The activity is not known there."
            )
        return at

    def _curves(self, band: _Band, times: Tensor, level: float | None) -> Tensor:
        parts = times.clamp(*self._grid(2)).split(_TIMES_AT_ONCE)
        return torch.cat([band(part, level) for part in parts], -1)

    def _table(self, band: _Band, times: Tensor, level: float) -> pd.DataFrame:
        if not 0 < checks.finite(level, "level") < 1:
            raise DataError(f"level is a probability, such as 0.95, not {level}.")
        values = self._curves(band, times, level)
        labels: Sequence[Any] = self.data.series
        if all(label.isdecimal() and str(int(label)) == label for label in labels):
            labels = [int(label) for label in labels]
        index = pd.MultiIndex.from_product([labels, times.numpy()], names=["replicate", "time"])
        return pd.DataFrame(
            values.flatten(1).T.numpy(), index, ["median", "lower", "upper"]
        ).reset_index()
