"""Choosing the number of particles from the variance of the filter's estimate."""

import torch
from torch import Tensor

from torchssa.inference.state import Block, State
from torchssa.likelihoods.protocol import SEEDS, Values, fresh_seeds
from torchssa.likelihoods.traces.particle import MOST_PARTICLES, ParticleFilter

LEAST_PARTICLES = 32
_REPEATS, _CELLS, _FAILED = 8, 40, 25.0
#: A cell whose estimate has more than this variance gets four times the particles, up to twice.
_HARD = 1.5


def repeated(
    likelihood: ParticleFilter, values: Values, cells: Tensor, generator: torch.Generator
) -> Tensor:
    """Independent estimates [repeats, cells] at the first chain's values."""
    own = {n: (v[:1] if v.shape[1] == 1 else v[:1, cells]) for n, v in values.items()}
    part = likelihood.of_cells(cells)
    found = part.estimate(
        own | {SEEDS: fresh_seeds((max(_REPEATS, 32 // len(cells)), len(cells)), generator)}
    )
    likelihood.max_events, likelihood.events = (
        part.max_events,
        part.events * likelihood.units / len(cells),
    )
    return found


def tune(
    likelihood: ParticleFilter, values: Values, generator: torch.Generator, rounds: int = 1
) -> float:
    """Aim at a variance of 1 in all for a few cells, and of 1/3 each for many. Returns the variance
    that three cells in four were within, over that aim."""
    for _ in range(rounds):
        variances = repeated(likelihood, values, likelihood.spaced_cells(_CELLS), generator).var(0)
        excess = float(variances.nan_to_num(_FAILED).quantile(0.75)) * min(likelihood.units, 3)
        wanted = likelihood.particles * min(max(excess, 0.4), 3)
        if 0.7 < excess < 1.4:
            break
        likelihood.particles = int(min(max(wanted, LEAST_PARTICLES), MOST_PARTICLES))
    return excess


def favour_hard_cells(
    likelihood: ParticleFilter, values: Values, generator: torch.Generator
) -> None:
    """A rare turn in a trace can make its estimate a thousand times noisier than the rest."""
    cells = torch.arange(likelihood.units, device=likelihood.device)
    likelihood.effort = torch.ones_like(cells)
    for effort in (4, 16):
        if len(cells):
            cells = cells[~(repeated(likelihood, values, cells, generator).var(0) < _HARD)]
            likelihood.effort = likelihood.effort.index_fill(0, cells, effort)


class Particles(Block):
    """Renews the cells' estimates, and tunes their number in warm-up unless it is `fixed`.

    Early in warm-up a new estimate is always taken, so that a lucky one cannot hold a chain still.
    """

    def __init__(self, state: State, likelihood: ParticleFilter, fixed: bool) -> None:
        self._state, self._likelihood, self._fixed, self._windows = state, likelihood, fixed, 0

    def step(self, state: State, gain: float) -> None:
        if gain and self._windows < 2:
            state.try_cells(state.cells, torch.full_like(state.fit, 1e300))
        elif state.likelihood.units > 1 and not state.likelihood.cells.names:
            state.try_cells(state.cells)

    def retune(self) -> None:
        self._windows += 1
        if self._fixed or self._windows < 2:
            return
        state, likelihood = self._state, self._likelihood
        if self._windows < 4 or likelihood.units <= _REPEATS:
            tune(likelihood, state.values(), state.generator)
        else:
            favour_hard_cells(likelihood, state.values(), state.generator)
        state.review()
