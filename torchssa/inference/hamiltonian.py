"""Hamiltonian Monte Carlo on several chains of many independent problems at once."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchssa.inference.metric import Metric
from torchssa.likelihoods.optimise import value_and_gradient

#: Points [problems, chains, coordinates] -> minus their log density, and what to record of them.
Energy = Callable[[Tensor], tuple[Tensor, Tensor]]
#: Another move that keeps that density, to follow each trajectory: records -> new points.
Move = Callable[[Tensor], Tensor]

_ACCEPTANCE, _DURATION, _MOST_STEPS, _RECORDS = 0.8, 2.0, 24, 3


class _State(NamedTuple):
    points: Tensor
    energy: Tensor
    gradient: Tensor
    record: Tensor


class Chains:
    def __init__(
        self,
        energy: Energy,
        move: Move | None,
        points: Tensor,
        metric: Metric,
        generator: torch.Generator,
    ) -> None:
        self._energy, self._move, self.metric, self._generator = energy, move, metric, generator
        self._state = self._at(points)
        self._step = torch.full_like(points[:, :1, 0], 0.35)

    def keep(self, problems: Tensor, energy: Energy, move: Move | None) -> None:
        """Go on with only these problems, whose energy and move are the ones given."""
        self._energy, self._move, self.metric = energy, move, self.metric[problems]
        self._step = self._step[problems]
        self._state = _State(*(part[problems] for part in self._state))

    def remap(self, energy: Energy, move: Move) -> None:
        """Go on in other coordinates, into which `move` takes the records."""
        self._energy, self._move = energy, move
        self._state = self._at(move(self._state.record))

    def adapt(self, iterations: int) -> tuple[Tensor, Tensor]:
        """Tune the step size. Returns the later points and their gradients, to fit a metric to."""
        visited = []
        for iteration in range(iterations):
            excess = self._advance()[0].mean(1, keepdim=True) - _ACCEPTANCE
            self._step = self._step * (1.5 * excess / (1 + iteration) ** 0.5).exp()
            visited.append(self._state)
        points, _, gradients, _ = zip(*visited[iterations // 4 :], strict=True)
        return torch.cat(points, 1), torch.cat(gradients, 1)

    def sample(self, iterations: int) -> Tensor:
        """Records [problems, chains, draws, size], several from each iteration."""
        return torch.stack([draw for _ in range(iterations) for draw in self._advance()[1]], 2)

    def _at(self, points: Tensor) -> _State:
        records = []

        def energy(at: Tensor) -> Tensor:
            value, record = self._energy(at)
            records.append(record.detach())
            return value

        value, gradient = value_and_gradient(energy, points)
        return _State(points, value, gradient, records[0])

    def _advance(self) -> tuple[Tensor, list[Tensor]]:
        """One trajectory of each chain: its chance of acceptance, and records along it.

        A point part of the way, put to the same test, is as valid a draw as the end.
        """
        start = state = self._state
        momentum = torch.empty_like(start.points).normal_(generator=self._generator)
        jitter, coin = (
            torch.empty_like(start.energy).uniform_(generator=self._generator) for _ in range(2)
        )
        # A few steps are far shorter than the rest, which frees a chain from a narrow place.
        step = (self._step * 1.3 * jitter**0.4)[..., None]
        steps = min(max(math.ceil(_DURATION / float(self._step.median())), _RECORDS), _MOST_STEPS)
        stops = {math.ceil(steps * (part + 1) / _RECORDS) for part in range(_RECORDS)}
        before = start.energy + momentum.square().sum(-1) / 2
        force, records = self.metric.whiten_gradient(state.gradient), []
        for done in range(1, steps + 1):
            momentum = momentum - step / 2 * force
            state = self._at(state.points + step * self.metric.spread(momentum))
            force = self.metric.whiten_gradient(state.gradient)
            momentum = momentum - step / 2 * force
            if done in stops:
                gain = before - state.energy - momentum.square().sum(-1) / 2
                chance = gain.exp().clamp(max=1).nan_to_num(0)
                records.append(_either(coin < chance, state.record, start.record))
        self._state = _State(
            *(_either(coin < chance, *pair) for pair in zip(state, start, strict=True))
        )
        if self._move:
            self._state = self._at(self._move(self._state.record))
        return chance, records


def _either(taken: Tensor, new: Tensor, old: Tensor) -> Tensor:
    return torch.where(taken if new.ndim == taken.ndim else taken[..., None], new, old)
