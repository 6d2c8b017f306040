"""Blocks for traces, where one pass of a filter is costly and so moves all of a cell's values."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from torchssa.inference.adaptation import Scale, Walk
from torchssa.inference.population_blocks import Population, try_carried
from torchssa.inference.state import Block, State

_FROM_POPULATION, _FAR = 0.25, 12.0


def _times(roots: Tensor, vectors: Tensor) -> Tensor:
    """[cells, names, names] on [chains, names, cells]."""
    return (roots @ vectors.permute(2, 1, 0)).permute(2, 1, 0)


class CellWalk(Block):
    """A random walk on the logarithms of a cell's values, with a covariance for each cell.

    Under a noisy likelihood cells say little, and some proposals come from the population instead.
    """

    def __init__(self, state: State, roots: Tensor, repeats: int) -> None:
        self.roots, self._repeats = roots, repeats
        self._scale = Scale(
            roots.new_full((len(roots),), 2 / roots.shape[1] ** 0.5), 0.2, least=0.02
        )
        self._sums, self._squares = torch.zeros_like(state.cells), torch.zeros_like(roots)
        self._moves, self._seen = torch.zeros_like(roots[:, 0, 0]), 0

    def step(self, state: State, gain: float) -> None:
        for _ in range(self._repeats):
            white, size = (
                state.normal(*state.cells.shape),
                (0.5 * state.normal(*state.fit.shape)).exp(),
            )
            steps = _times(self.roots, white) * (self._scale.size * size)[:, None]
            cells, correction = state.cells * steps.exp(), steps.sum(1)
            if state.likelihood.noisy:
                moments, anew = state.moments, state.uniform(*size.shape) < _FROM_POPULATION
                drawn = (moments.mean[..., None] + moments.whiten.inverse() @ white).exp()
                cells = torch.where(anew[:, None], drawn, cells)
                correction = torch.where(
                    anew, state.cell_prior() - moments.log_density(drawn), correction
                )
            accepted = state.try_cells(cells, correction)
            self._scale.learn(accepted, gain / self._repeats)
            self._moves += accepted.sum(0) * bool(gain)
        if gain:
            logs = state.cells.log()
            self._sums, self._seen = self._sums + logs, self._seen + 1
            self._squares = self._squares + logs.permute(2, 1, 0) @ logs.permute(2, 0, 1)

    def retune(self) -> None:
        if self._seen >= 8:
            sums, size = self._sums.permute(2, 1, 0), self.roots.shape[1]
            within = (self._squares - sums @ sums.mT / self._seen) / (self._seen * sums.shape[2])
            trust = (self._moves / (self._moves + 6 * size**2))[:, None, None]
            roots, failed = torch.linalg.cholesky_ex(
                trust * within + (1 - trust) * self.roots @ self.roots.mT
            )
            self.roots = torch.where(failed[:, None, None] > 0, self.roots, roots)
        self._sums, self._squares = 0 * self._sums, 0 * self._squares
        self._moves, self._seen = 0 * self._moves, 0


class Swaps(Block):
    """Exchanges two of a cell's values, as for two decay rates that its trace cannot tell apart.

    Pairs that warm-up never sees exchanged are given up.
    """

    def __init__(self, state: State) -> None:
        size = state.cells.shape[1]
        self._orders = [
            [b if j == a else a if j == b else j for j in range(size)]
            for a, b in itertools.combinations(range(size), 2)
        ]
        self._rates, self._turn = [-1.0] * len(self._orders), 0

    def step(self, state: State, gain: float) -> None:
        if self._orders:
            self._turn = (self._turn + 1) % len(self._orders)
            cells = state.cells[:, self._orders[self._turn]]
            # An exchange that the population all but rules out can be very slow to evaluate.
            near = (state.moments.log_density(cells) - state.cell_prior()).abs() < _FAR
            accepted = state.try_cells(torch.where(near[:, None], cells, state.cells))
            if gain:
                self._rates[self._turn] = float((accepted & near).double().mean())

    def retune(self) -> None:
        kept = [j for j, rate in enumerate(self._rates) if not 0 <= rate < 0.01]
        self._orders, self._rates = [self._orders[j] for j in kept], [self._rates[j] for j in kept]


class Shifts(Block):
    """Moves a population's means, and each cell as far as its own data would let it follow.

    Along a product that is all the traces determine, the conditional draws alone would creep.
    """

    def __init__(self, state: State, population: Population, cells: CellWalk) -> None:
        self._population, self._cells = population, cells
        self._walk, self._whiten = Walk(population.size, state), state.moments.whiten.mean(0)

    def step(self, state: State, gain: float) -> None:
        part, roots = self._population.part, self._cells.roots
        if gain:
            self._whiten = self._whiten.lerp(state.moments.whiten.mean(0), 0.05)
        now, shift = state.moments.mean[:, part], torch.zeros_like(state.moments.mean)
        shift[:, part] = self._walk.propose(state, now) - now
        steps = (roots @ (roots.mT @ (shift @ self._whiten.T @ self._whiten).T)).permute(2, 1, 0)
        moments = state.moments._replace(mean=state.moments.mean + shift)
        accepted = try_carried(state, [self._population], state.shared, moments, steps)
        self._walk.learn(now, accepted, gain)

    def retune(self) -> None:
        self._walk.retune()


class InTurn(Block):
    """One of these blocks in each iteration."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks, self._turn = list(blocks), 0

    def step(self, state: State, gain: float) -> None:
        self._turn = (self._turn + 1) % len(self._blocks)
        self._blocks[self._turn].step(state, gain)

    def retune(self) -> None:
        for block in self._blocks:
            block.retune()
