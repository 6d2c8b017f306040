"""Blocks that update every cell of every chain in one batched step."""

import itertools
import math

import torch

from torchssa.inference.adaptation import Scale
from torchssa.inference.state import Block, State

_FARTHEST = 100_000


class CountSteps(Block):
    """Whole steps along one direction of the counts that the data leave open.

    Every third is a leap to a place drawn evenly in the logarithm of the distance from the least
    possible count, which brings a far-off chain back in a few tries.
    """

    def __init__(self, state: State, direction: torch.Tensor) -> None:
        self._direction, self._index = direction[:, None], int(direction.nonzero()[-1])
        self._scale = Scale(state.fit.new_ones(state.likelihood.units), 0.3, least=0.7)
        self._leaps = itertools.cycle([True, False, False])

    def step(self, state: State, gain: float) -> None:
        draw = state.uniform(*state.fit.shape)
        if next(self._leaps):
            now = (
                state.cells[:, self._index].round() - state.likelihood.cells.least[self._index] + 1
            )
            new = (draw * math.log(_FARTHEST)).exp().floor()
            correction = ((1 / now).log1p() * (now < _FARTHEST) / (1 / new).log1p()).log()
            state.try_cells(state.cells + (new - now)[:, None] * self._direction, correction)
            return
        steps = self._scale.size * (3.0 * (draw - 0.5)).tan()
        steps = steps.abs().ceil().copysign(steps)
        self._scale.learn(state.try_cells(state.cells + steps[:, None] * self._direction), gain)


class WithinBins(Block):
    """Redraws the real number behind each count, which the likelihood does not see."""

    def __init__(self, state: State, which: list[bool]) -> None:
        self._which = torch.tensor(which, device=state.fit.device)[:, None]

    def step(self, state: State, gain: float) -> None:
        counts = state.cells.round()
        low = (counts - 0.5).clamp_(min=0)
        redrawn = torch.lerp(low, counts + 0.5, state.uniform(*counts.shape).clamp_(1e-9, 1 - 1e-9))
        state.try_cells(torch.where(self._which, redrawn, state.cells), same_fit=True)


class RateSteps(Block):
    """A random walk on the logarithm of one varying rate, with a step size for each cell."""

    def __init__(self, state: State, index: int) -> None:
        self._index = index
        self._scale = Scale(state.fit.new_full((state.likelihood.units,), 0.3), 0.44)

    def step(self, state: State, gain: float) -> None:
        steps = self._scale.size * state.normal(*state.fit.shape)
        self._scale.learn(state.try_rate(self._index, steps), gain)
