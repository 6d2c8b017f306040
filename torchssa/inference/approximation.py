"""Checking the linear-noise likelihood against the exact filter, on a few cells."""

import math
from dataclasses import dataclass

import torch

from torchssa.inference.particle_count import repeated
from torchssa.likelihoods.protocol import Values
from torchssa.likelihoods.traces.linear_noise import LinearNoiseFilter
from torchssa.likelihoods.traces.particle import ParticleFilter

#: The most that the two may differ, in log likelihood for each reading, beyond the filter's noise.
TOLERANCE = 0.03
_CELLS, _PARTICLES, _MOST_EVENTS, _MOST_NOISE = 12, 1_000, 2e9, 3.0


@dataclass(frozen=True)
class Check:
    """`gap` is the difference for each reading that three in four checked cells are within."""

    gap: float
    checked: int
    tried: int

    @property
    def passed(self) -> bool:
        return self.checked >= self.tried * 2 / 3 and self.gap <= TOLERANCE

    def __str__(self) -> str:
        rest = (
            f"the exact filter is too noisy on {self.tried - self.checked} of {self.tried} cell(s)"
        )
        if not self.checked:
            return rest
        found = f"it differs from the exact filter by {self.gap:.2g} a reading"
        found += f" on {self.checked} cell(s)"
        return found if self.checked == self.tried else f"{found}, and {rest}"


def check(
    rough: LinearNoiseFilter, exact: ParticleFilter, values: Values, generator: torch.Generator
) -> Check:
    cells, before = exact.spaced_cells(_CELLS), exact.particles
    exact.particles = 16
    repeated(exact, values, cells, generator)
    affordable = _MOST_EVENTS / (8 * max(exact.events, 1) * len(cells) / exact.units)
    exact.particles = int(min(max(affordable, 100), _PARTICLES))
    estimates, exact.particles = repeated(exact, values, cells, generator), before
    found = rough.log_density({name: own[:1] for name, own in values.items()})[0, cells]
    noise, count = estimates.std(0), (~exact.readings.isnan()).sum((0, 1))[cells].clamp(min=1)
    gaps = (estimates.logsumexp(0) - math.log(len(estimates)) - found).abs()
    gaps = (gaps - 2 * noise / len(estimates) ** 0.5).clamp(min=0) / count
    usable = noise < _MOST_NOISE
    return Check(
        float(gaps.masked_fill(~usable, torch.nan).clamp(max=1e9).nanquantile(0.75)),
        int(usable.sum()),
        len(cells),
    )
