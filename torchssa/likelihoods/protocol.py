"""All that the sampler knows of a likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

#: Name -> [chains, 1] for a value that cells share, or [chains, units] for each cell's own.
Values = Mapping[str, torch.Tensor]

#: Among the values of a `noisy` likelihood: whole numbers [chains, units] that fix its estimate.
SEEDS = "#seeds"


def fresh_seeds(shape: Sequence[int], generator: torch.Generator) -> torch.Tensor:
    return torch.randint(2**62, tuple(shape), generator=generator, device=generator.device)


@dataclass(frozen=True)
class CellValues:
    """The values that differ between cells, for a sampler to draw.

    A `whole` one is a count: the likelihood sees only its rounded value.
    """

    names: tuple[str, ...]
    whole: tuple[bool, ...]
    #: Whole steps along these directions, [directions, names], reach all the counts that the data
    #: leave open. A count that no direction moves is fixed by the data.
    directions: torch.Tensor
    #: The counts from which to take those steps, [names, units]; zero for other names.
    least: torch.Tensor


class Likelihood(Protocol):
    units: int
    device: torch.device
    cells: CellValues
    #: Whether the density is an unbiased estimate, made from `SEEDS`.
    noisy: bool
    #: The names that the density depends on.
    used: set[str]
    #: Groups of shared names on which, given all else, the log density is a sum of terms
    #: `events * log(name) - name * exposure`.
    rates: list[list[str]]

    def log_density(self, values: Values) -> torch.Tensor:
        """[chains, units], differentiable; minus infinity where the values are impossible."""

    def statistics(self, values: Values, group: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Events [names] and exposure [chains, names] for one group of `rates`."""

    def review(self, values: Values) -> bool:
        """Adapt tables and grids to these values, and say whether densities may have changed.

        Called before the first evaluation and between iterations, it may wait for the device.
        """

    def fault(self, values: Values, unit: int) -> str:
        """Why this unit is impossible under the values of the first chain."""


class Integrated:
    """The base of a likelihood that leaves the sampler no cell's values and no conjugate rates.

    Among its values may be the moments of a population, which it integrates out.
    """

    used: set[str]
    noisy = False

    def __init__(self, units: int, device: torch.device) -> None:
        self.units, self.device = units, device
        self.rates: list[list[str]] = []
        nothing = torch.zeros(0, units, dtype=torch.float64, device=device)
        self.cells = CellValues((), (), nothing[:, :0], nothing)

    def log_density(self, values: Values) -> torch.Tensor:
        raise NotImplementedError

    def review(self, values: Values, roughly: bool = False) -> bool:
        """`roughly` asks for settings that suit a search from far away."""
        return False

    def statistics(self, values: Values, group: int) -> tuple[torch.Tensor, torch.Tensor]:
        raise IndexError(group)

    def fault(self, values: Values, unit: int) -> str:
        return "the likelihood is not finite."
