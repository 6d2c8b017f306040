"""Blocks that update every cell of every chain in one batched step."""

import torch

from torchssa.inference.adaptation import Scale
from torchssa.inference.state import State


class CountSteps:
    """Whole steps along one direction of the counts that the data leave open."""

    def __init__(self, state: State, direction: torch.Tensor) -> None:
        self._direction = direction[:, None]
        self._scale = Scale(state.fit.new_ones(state.likelihood.units), 0.3, least=0.7)

    def step(self, state: State, gain: float) -> None:
        # The tangent's heavy tail lets a chain that is far from the others come back.
        steps = self._scale.size * (3.0 * (state.uniform(*state.fit.shape) - 0.5)).tan()
        steps = steps.abs().ceil().copysign(steps)
        self._scale.learn(state.try_cells(state.cells + steps[:, None] * self._direction), gain)

    def retune(self) -> None:
        pass


class WithinBins:
    """Redraws the real number behind each count, which the likelihood does not see."""

    def __init__(self, state: State, which: list[bool]) -> None:
        self._which = torch.tensor(which, device=state.fit.device)[:, None]

    def step(self, state: State, gain: float) -> None:
        counts = state.cells.round()
        low = (counts - 0.5).clamp_(min=0)
        redrawn = torch.lerp(low, counts + 0.5, state.uniform(*counts.shape).clamp_(1e-9, 1 - 1e-9))
        state.try_cells(torch.where(self._which, redrawn, state.cells), same_fit=True)

    def retune(self) -> None:
        pass


class RateSteps:
    """A random walk on the logarithm of one varying rate, with a step size for each cell."""

    def __init__(self, state: State, index: int) -> None:
        self._index = index
        self._scale = Scale(state.fit.new_full((state.likelihood.units,), 0.3), 0.44)

    def step(self, state: State, gain: float) -> None:
        steps = self._scale.size * state.normal(*state.fit.shape)
        cells = state.cells.clone()
        cells[:, self._index] *= steps.exp()
        self._scale.learn(state.try_cells(cells, correction=steps), gain)

    def retune(self) -> None:
        pass
