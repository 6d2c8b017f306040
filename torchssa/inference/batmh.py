"""The fixed proposals of Koeppl et al. 2012, section 4.3. Nothing here adapts."""

import itertools

import torch

from torchssa.inference.population_blocks import Population
from torchssa.inference.priors import Priors
from torchssa.inference.state import Block, State

COUNT_STEP, RATE_SD, MEAN_SD, COVARIANCE_SD = 5, 0.03, 0.3, 0.02
WARMUP, DRAWS = 60_000, 90_000


class Cells(Block):
    """One open total moves by a uniform whole step, the next in each iteration.

    The paper moves them together, which leaves chains stuck. It has no varying rates; here
    they take its step for shared ones.
    """

    def __init__(self, state: State) -> None:
        cells = state.likelihood.cells
        self._rates = [j for j, whole in enumerate(cells.whole) if not whole]
        # Each direction's last name is the open total; any others follow from it.
        self._directions = itertools.cycle(
            [(d[:, None], int(d.nonzero()[-1])) for d in cells.directions]
        )

    def step(self, state: State, gain: float) -> None:
        for direction, index in itertools.islice(self._directions, 1):
            # One draw gives the whole step, and the place within the new count's bin.
            now = state.cells[:, index].round()
            new = state.uniform(*now.shape).sub_(0.5).mul_(2 * COUNT_STEP + 1).add_(now)
            cells = torch.addcmul(state.cells, new.round().sub_(now)[:, None], direction)
            cells[:, index] = new
            state.try_cells(cells)
        for index in self._rates:
            state.try_rate(index, RATE_SD * state.normal(*state.fit.shape))


class Rates(Block):
    """All shared rates move together by a log-normal step, with its Hastings ratio."""

    def __init__(self, state: State, priors: Priors) -> None:
        self._priors, self._prior = priors, priors.log_prob(state.shared).sum(1)

    def step(self, state: State, gain: float) -> None:
        steps = state.normal(*state.shared.shape).mul_(RATE_SD)
        shared = state.shared * steps.exp()
        prior = self._priors.log_prob(shared).sum(1)
        accepted = state.try_chains(shared, prior - self._prior + steps.sum(1))
        self._prior = torch.where(accepted, prior, self._prior)


class MeanAndCovariance(Block):
    """Every entry of a population's mean and covariance moves together by a normal step."""

    def __init__(self, state: State, population: Population) -> None:
        self._population = population
        inside = torch.zeros_like(state.moments.mean[0])
        inside[population.part] = 1
        self._sizes = torch.cat(
            [COVARIANCE_SD * torch.outer(inside, inside).tril(), MEAN_SD * inside[None]]
        )
        self._prior = population.log_prob(state.moments)

    def step(self, state: State, gain: float) -> None:
        steps = state.normal(state.chains, *self._sizes.shape).mul_(self._sizes)
        mean, lower = state.moments.mean + steps[:, -1], steps[:, :-1]
        covariance = state.moments.covariance + lower + lower.tril(-1).mT
        new = state.population(mean, covariance)
        prior = self._population.log_prob(new)
        self._prior = torch.where(
            state.try_population(new, prior - self._prior), prior, self._prior
        )
