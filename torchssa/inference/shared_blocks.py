"""Blocks that update the unknowns that all cells share."""

from typing import Protocol

import torch

from torchssa.inference.adaptation import Scale, Walk
from torchssa.inference.priors import Priors
from torchssa.inference.state import Block, State

_FREEDOM = 6.0


class ConditionalRates(Block):
    """Draws a group of rates from their Gamma conditionals.

    Under a Gamma prior that is exact. Any other prior enters through an acceptance step, and a
    random walk on the same two statistics follows, for a prior that outweighs the data.
    """

    def __init__(self, state: State, group: int, priors: Priors) -> None:
        columns = [state.names.index(name) for name in state.likelihood.rates[group]]
        self._columns = torch.tensor(columns, device=state.fit.device)
        self._group, self._priors = group, priors
        self._scale = Scale(state.fit.new_ones(len(columns)), 0.44)

    def step(self, state: State, gain: float) -> None:
        priors = self._priors
        events, exposure = state.likelihood.statistics(state.values(), self._group)
        now = state.shared.index_select(1, self._columns)

        def excess(rate: torch.Tensor) -> torch.Tensor:
            return priors.log_prob(rate) - (priors.shape - 1) * rate.log() + priors.rate * rate

        drawn = state.gamma((events + priors.shape).expand_as(now)) / (exposure + priors.rate)
        now = torch.where(state.accepts(excess(drawn) - excess(now)), drawn, now)

        steps = self._scale.size * state.normal(*now.shape)
        moved = now * steps.exp()
        ratio = (events + 1) * steps - (moved - now) * exposure
        accepted = state.accepts(ratio + priors.log_prob(moved) - priors.log_prob(now))
        self._scale.learn(accepted, gain)
        state.shared = state.shared.index_copy(1, self._columns, torch.where(accepted, moved, now))
        state.fit = state.log_likelihood()


class Unconstrained(Protocol):
    def unconstrained(self, values: torch.Tensor) -> torch.Tensor: ...

    def constrained(self, free: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]: ...


class SharedSteps(Block):
    """A random walk on all shared unknowns, then a fresh draw from a Student-t fit to warm-up.

    `guess` is a centre and a covariance's root to begin with. The likelihood is then taken to be
    costly, and most walks are left out while the fresh draws do well.
    """

    def __init__(
        self,
        state: State,
        priors: Unconstrained,
        guess: tuple[torch.Tensor, torch.Tensor] | None = None,
    ) -> None:
        self._priors, self._walk = priors, Walk(len(state.names), state)
        self._turns, self._fresh_rate = 0, 1.0 if guess else None
        if guess:
            self._walk.begin_with(*guess)

    def step(self, state: State, gain: float) -> None:
        now = self._priors.unconstrained(state.shared)
        self._turns += 1
        if self._turns % 5 == 1 or (self._fresh_rate or 0) < 0.35:
            accepted = self._try(state, now, self._walk.propose(state, now), 0.0)
            self._walk.learn(now, accepted, gain)
        elif gain:
            self._walk.see(now)
        if self._walk.fitted is None:
            return
        (centre, root), now = self._walk.fitted, self._priors.unconstrained(state.shared)
        spread = (state.gamma(now.new_full((len(now), 1), _FREEDOM / 2)) * (2 / _FREEDOM)).rsqrt()
        drawn = centre + spread * state.normal(*now.shape) @ root.T

        def log_density(point: torch.Tensor) -> torch.Tensor:
            distance = (
                torch.linalg.solve_triangular(root, (point - centre).T, upper=False).square().sum(0)
            )
            return -(_FREEDOM + len(centre)) / 2 * (distance / _FREEDOM).log1p()

        accepted = self._try(state, now, drawn, log_density(now) - log_density(drawn))
        if gain and self._fresh_rate is not None:
            self._fresh_rate += (float(accepted.double().mean()) - self._fresh_rate) / 20

    def _try(
        self, state: State, now: torch.Tensor, new: torch.Tensor, ratio: torch.Tensor | float
    ) -> torch.Tensor:
        shared, prior = self._priors.constrained(new)
        return state.try_chains(shared, prior - self._priors.constrained(now)[1] + ratio)

    def retune(self) -> None:
        self._walk.retune()
