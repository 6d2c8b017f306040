"""Data sets laid out for fitting as a batch, in units that the data themselves set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from torchssa.data.expression import Expression
from torchssa.gp.basis import LEAST_TERMS, MOST_TERMS


@dataclass(frozen=True)
class Units:
    """Time counts from `start` in multiples of `span`, and expression in multiples of `level`."""

    start: float
    span: float
    level: float

    @staticmethod
    def of(data: Expression) -> "Units":
        times = data.times[~data.values.isnan().all(0)]
        level = data.values.square().nanmean(1).log().mean().div(2).exp()
        return Units(float(times.min()), float(times.max() - times.min()), float(level))

    def restore(self, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Named values from these units to the data's own."""
        rate = 1 / self.span
        factors = {"decay": rate, "warped_sensitivity": rate, "length": self.span}
        factors |= {
            "baseline": self.level,
            "additive": self.level,
            "sensitivity": self.level * rate,
        }
        return {name: value * factors.get(name, 1) for name, value in values.items()}


@dataclass(frozen=True)
class Design:
    """`values`, `present` and `variances` are [sets, replicates, genes, times], with zeros in the
    gaps, and `times` broadcasts to that. `known_decay` is [sets, genes], and NaN where unknown."""

    times: Tensor
    values: Tensor
    present: Tensor
    variances: Tensor
    known_decay: Tensor
    terms: int

    def __getitem__(self, sets: Tensor | slice) -> "Design":
        return Design(*(tensor[sets] for tensor in self._tensors()), self.terms)  # type: ignore[call-arg, arg-type]

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> tuple[object, ...]:
        """Designs of one shape can be joined."""
        return self.times.shape[1:], self.values.shape[1:], self.terms

    def gene_mean(self, values: Tensor) -> Tensor:
        """[sets, genes]: the mean of something over each gene's readings."""
        return (values * self.present).sum((1, 3)) / self.present.sum((1, 3))

    def gene_first(self, values: Tensor) -> Tensor:
        """[sets, genes]: the mean of something over each replicate's first reading of a gene."""
        first = self.present * (self.present.cumsum(-1) == 1)
        return (values * first).sum((1, 3)) / first.sum((1, 3))

    def _tensors(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)[:-1]]


def joined(designs: Sequence[Design], device: torch.device) -> Design:
    columns = zip(*(design._tensors() for design in designs), strict=True)
    return Design(*(torch.cat(column).to(device) for column in columns), designs[0].terms)  # type: ignore[call-arg, arg-type]


def lay_out(data: Expression, known_decay: Mapping[str, float]) -> Design:
    units = Units.of(data)
    gene, sample = (~data.values.isnan()).nonzero().T
    replicate, time = data.series_index[sample], (data.times[sample] - units.start) / units.span
    grid, slot = _rounded(time).unique(return_inverse=True)
    # Each reading's place in its own gene's series in its replicate.
    _, series, lengths = (replicate * len(data.genes) + gene).unique(False, True, True)
    spot = series * len(grid) + slot
    order = spot.argsort()
    place = order.argsort() - (lengths.cumsum(0) - lengths)[series]
    # On one grid, all series share their waves. It does not pay where the grid is mostly gaps.
    on_grid = len(grid) <= 1.5 * lengths.max() and spot[order].diff().all()

    def scattered(values: Tensor) -> Tensor:
        column = slot if on_grid else place
        dense = values.new_zeros(1, len(data.series), len(data.genes), int(column.max()) + 1)
        dense[0, replicate, gene, column] = _rounded(values)
        return dense

    variances = torch.zeros_like(data.values) if data.variances is None else data.variances
    gap = float(_rounded(time.unique().diff().median()))
    if len(gaps := time[order].diff()[place[order][1:] > 0]):
        gap = float(_rounded(gaps.median()))
    decay = [known_decay.get(name, torch.nan) * units.span for name in data.genes]
    return Design(
        grid.view(1, 1, 1, -1) if on_grid else scattered(time),
        scattered(data.values[gene, sample] / units.level),
        scattered(torch.ones_like(time)),
        scattered(variances[gene, sample].nan_to_num(0) / units.level**2),
        _rounded(time.new_tensor([decay])),
        # Enough waves to follow the fastest change that the usual gap between readings can show.
        min(max(round(2 / max(gap, 1e-9)), LEAST_TERMS), MOST_TERMS),
    )


def _rounded(values: Tensor) -> Tensor:
    """To seven digits. Data in other units then give the same numbers, and so the same draws."""
    return values.float().double()
