"""Blocks that update a population's mean and covariance.

The mean has a normal prior. The covariance has Huang and Wand's (2013): each standard deviation is
half-t with two degrees of freedom, and each correlation is uniform. It is an inverse Wishart whose
diagonal scale is itself drawn, so every conditional is a standard distribution.
"""

from collections.abc import Sequence

import torch

from torchssa.inference.adaptation import Walk
from torchssa.inference.priors import Priors
from torchssa.inference.state import Block, Moments, State
from torchssa.model.priors import Prior

#: The scale of the prior on each standard deviation of logarithms, and its degrees of freedom.
SD_SCALE, _FREEDOM = 2.5, 2.0


class Population:
    """The prior of the cell names in `part`, which vary together."""

    def __init__(self, part: slice, means: Sequence[Prior], device: torch.device) -> None:
        self.part, self.size = part, len(means)
        self.centre, spread = torch.tensor(
            [p.args for p in means], dtype=torch.float64, device=device
        ).T
        self.precision = spread**-2

    def log_prob(self, moments: Moments) -> torch.Tensor:
        """The log prior density, [chains], up to a constant."""
        part = self.part
        distance = (moments.mean[:, part] - self.centre).square_().mul_(self.precision)
        terms = distance.add_(self.scale_rates(moments).log_(), alpha=_FREEDOM + self.size)
        terms = terms.add_(moments.log_volume[:, part], alpha=-2 * (_FREEDOM + 2 * self.size))
        return terms.sum(1).mul_(-0.5)

    def scale_rates(self, moments: Moments) -> torch.Tensor:
        """The rate of each diagonal scale's Gamma conditional, [chains, size]."""
        return moments.whiten[:, :, self.part].square().sum(1).mul_(_FREEDOM).add_(SD_SCALE**-2)


class ConditionalPopulation(Block):
    """Draws the covariance given the mean, then the mean given the covariance."""

    def __init__(self, population: Population) -> None:
        self._population = population
        self._rows = torch.arange(population.size, device=population.centre.device)

    def step(self, state: State, gain: float) -> None:
        prior, part = self._population, self._population.part
        logs = state.cells[:, part].log()
        chains, size, cells = logs.shape
        rates = prior.scale_rates(state.moments)
        scales = state.gamma(torch.full_like(rates, (_FREEDOM + size) / 2)) / rates
        centred = logs - state.moments.mean[:, part, None]
        scatter = centred @ centred.mT + torch.diag_embed(2 * _FREEDOM * scales)

        # Bartlett's triangular root of a standard Wishart matrix.
        freedom = (_FREEDOM + size - 1 + cells - self._rows).double().expand(chains, -1)
        bartlett = state.normal(chains, size, size).tril(-1)
        bartlett += torch.diag_embed((2 * state.gamma(freedom / 2)).sqrt())
        half = torch.linalg.solve_triangular(
            bartlett, torch.linalg.cholesky_ex(scatter)[0].mT, upper=False
        )
        covariance, mean = state.moments.covariance.clone(), state.moments.mean.clone()
        covariance[:, part, part] = half.mT @ half

        precision = torch.linalg.inv_ex(covariance[:, part, part])[0]
        pull = precision @ logs.sum(2, keepdim=True) + (prior.precision * prior.centre)[:, None]
        root = torch.linalg.cholesky_ex(cells * precision + prior.precision.diag())[0]
        whitened = torch.linalg.solve_triangular(root, pull, upper=False) + state.normal(
            chains, size, 1
        )
        mean[:, part] = torch.linalg.solve_triangular(root.mT, whitened, upper=True)[..., 0]
        new = state.population(mean, covariance)
        state.set_population(new, (new.mean + new.log_volume).isfinite().all(1))


def try_carried(
    state: State, populations: Sequence[Population], shared: torch.Tensor, moments: Moments,
    steps: torch.Tensor, ratio: torch.Tensor | float = 0.0,
) -> torch.Tensor:  # fmt: skip
    """Accept or reject new shared values and moments, with `steps` in the cells' logarithms.

    `ratio` is that of the shared values' priors, times the Jacobian of the move.
    """
    cells = state.cells * steps.exp()
    volume = (moments.log_volume - state.moments.log_volume).sum(1) * state.likelihood.units
    own = moments.log_density(cells) - state.cell_prior() + steps.sum(1)
    total = ratio + volume + own.sum(1)
    for population in populations:
        total += population.log_prob(moments) - population.log_prob(state.moments)
    total.masked_fill_(cells.log().abs().amax((1, 2)) > 600, -torch.inf)  # overflow
    accepted = state.try_chains(shared, total, cells)
    state.set_population(moments, accepted)
    return accepted


class CarriedCells(Block):
    """Moves one name's mean and spread, and the shared unknowns, carrying every cell along.

    Where each cell says little about its own value, or only a product with a shared rate is
    determined, the conditional draws creep. Holding the cells' standard scores fixed does not.
    """

    def __init__(self, state: State, index: int, population: Population, priors: Priors) -> None:
        self._index, self._population, self._priors = index, population, priors
        self._walk = Walk(len(state.names) + 2, state)

    def step(self, state: State, gain: float) -> None:
        j, population = self._index, self._population
        centre, log_sd = (
            state.moments.mean[:, j, None],
            0.5 * state.moments.covariance[:, j, j, None].log(),
        )
        now = torch.cat([self._priors.unconstrained(state.shared), centre, log_sd], 1)
        new = self._walk.propose(state, now)
        shared, ratio = self._priors.constrained(new[:, :-2])
        ratio = ratio - self._priors.constrained(now[:, :-2])[1]

        stretch = torch.ones_like(state.moments.mean)
        stretch[:, j, None] = (new[:, -1:] - log_sd).exp()
        steps, mean = torch.zeros_like(state.cells), state.moments.mean.clone()
        mean[:, j], logs = new[:, -2], state.cells[:, j].log()
        steps[:, j] = mean[:, j, None] + stretch[:, j, None] * (logs - centre) - logs
        covariance = state.moments.covariance * stretch[:, None] * stretch[..., None]
        # Stretching one name scales its variance twice over, and each covariance and cell once.
        ratio = ratio + (population.size + 1 + state.likelihood.units) * stretch[:, j].log()
        moments = state.population(mean, covariance)
        accepted = try_carried(state, [population], shared, moments, steps, ratio)
        self._walk.learn(now, accepted, gain)

    def retune(self) -> None:
        self._walk.retune()
