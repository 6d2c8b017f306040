"""The bootstrap particle filter: an unbiased estimate of each cell's likelihood.

It is a function of the values and of one seed for each chain and cell, `values[SEEDS]`. Particles
are sorted before resampling, so that estimates with the same seed and close values are correlated.
"""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torchssa.likelihoods.densities import LOG_DENSITIES, count_probability
from torchssa.likelihoods.protocol import SEEDS, Values
from torchssa.likelihoods.traces.base import TraceLikelihood
from torchssa.model.evaluation import Evaluator, evaluate
from torchssa.model.expression import TIME, Expr, symbol, symbols
from torchssa.simulation import resources, streams
from torchssa.simulation.particles import Mover
from torchssa.simulation.threads import one_thread

PARTICLES, MOST_PARTICLES = 1_000, 5_000
#: A particle is dropped once it fires this many times more reactions, between two readings, than
#: any that has been resampled; but never before the least number, and always at the most.
_RUNAWAY, _LEAST_EVENTS, _MOST_EVENTS = 20, 20_000, 10**8
#: The limit stops rising once a step of runaway particles would take this many events in all.
_WORST_STEP = 2 * 10**9
_AT_ONCE = {"cpu": 2**19, "cuda": 2**23}


class ParticleFilter(TraceLikelihood):
    noisy = True

    def __init__(self, *arguments: Any, particles: int = PARTICLES) -> None:
        super().__init__(*arguments)
        self.particles, self.max_events = particles, _LEAST_EVENTS
        #: Each cell has this many times `particles`: a few traces are far harder than the rest.
        self.effort = torch.ones(self.units, dtype=torch.int64, device=self.device)
        #: Of the last evaluation: the events of one particle over all cells, and of the busiest
        #: one that was resampled; and the cells of which any was dropped.
        self.events, self._busiest, self._dropped = 0.0, 0, set[int]()
        self._stops = np.union1d(0, self.times.cpu().numpy())
        self._arguments = [Evaluator(law.args, self.device) for law in self.laws.values()]

    def of_cells(self, cells: Tensor) -> Self:
        part = super().of_cells(cells)
        part.effort = self.effort[cells]
        return part

    def log_density(self, values: Values) -> Tensor:
        found, self._busiest = self.times.new_empty(self.chains_of(values), self.units), 0
        return self._fill(found, torch.arange(self.units, device=self.device), values)

    def _fill(self, found: Tensor, wanted: Tensor, values: Values) -> Tensor:
        self.events, self._dropped, efforts = 0.0, set(), self.effort[wanted]
        for effort in efforts.unique().tolist():
            size, alike = effort * self.particles, wanted[efforts == effort]
            for cells in alike.split(max(1, _AT_ONCE[self.device.type] // (len(found) * size))):
                with one_thread(True), torch.inference_mode():
                    total = sum(step[0] for step in self._filter(cells, values, size))
                found[:, cells] = total
        return found

    def review(self, values: Values, roughly: bool = False) -> bool:
        before = self.max_events
        self.estimate(values)
        return before != self.max_events

    def estimate(self, values: Values) -> Tensor:
        """The log density, once the limit on events is far from any particle that counts."""
        particles = self.chains_of(values) * self.units * self.particles
        most = min(max(_WORST_STEP // particles, 10**6), _MOST_EVENTS)
        found = self.log_density(values)
        while self._dropped and self.max_events < min(_RUNAWAY * self._busiest, most):
            self.max_events, events = min(4 * self.max_events, most), self.events
            # The other cells would come out the same.
            self._fill(found, self.effort.new_tensor(sorted(self._dropped)), values)
            self.events = max(events, self.events)
        return found

    def hidden(self, values: Values, draws: int, generator: torch.Generator) -> Tensor:
        """Each draw follows one of the last particles back through its ancestors."""
        found, species = [], len(self.model.species)
        size = max(1, 20 * _AT_ONCE["cpu"] // (self.particles * len(self.times) * species))
        for cells in torch.arange(self.units, device=self.device).split(size):
            passed = self._filter(cells, values, self.particles)
            steps = [(state[..., 1 : 1 + species], parents) for _, state, parents in passed]
            line = torch.randint(
                self.particles, (len(cells), draws), generator=generator, device=self.device
            )
            paths = []
            for state, parents in reversed(steps):
                line = parents.gather(1, line)
                paths.append(state.take_along_dim(line[..., None], 1))
            found.append(torch.stack(paths[::-1]).permute(2, 3, 0, 1))
        return torch.cat(found, -1)

    def _filter(
        self, cells: Tensor, values: Values, size: int
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """At each step: the log weights' means [chains, cells], the state [groups, particles,
        variables], and which of those particles go on. A group is a cell of a chain."""
        part, shape = self.of_cells(cells), (self.chains_of(values), len(cells))
        values = {n: v if v.shape[1] == 1 else v[:, cells] for n, v in values.items()}
        resources.require_memory(600 * math.prod(shape) * size, f"{size:,} particles", self.device)
        seeds = values[SEEDS].expand(shape).reshape(-1, 1)
        known = {
            n: v.expand(shape).reshape(-1, 1) if v.ndim else v
            for n, v in part.resolved(values).items()
        }
        known = self._started(known, seeds, size)
        flat = {
            n: v.expand(len(seeds), size).flatten() if v.ndim else v.cpu().numpy()
            for n, v in known.items()
        }
        mover = Mover(
            self.model, flat, self._stops, len(seeds) * size, self.max_events, self.device
        )
        state, ranks = (
            mover.start.view(len(seeds), size, -1),
            torch.arange(size, device=self.device),
        )
        stops = torch.searchsorted(
            part.times.new_tensor(self._stops), part.times.contiguous()
        ).repeat(1, shape[0])
        now, alive = torch.zeros_like(stops[0]), torch.ones_like(stops[0], dtype=torch.bool)
        steps = torch.arange(len(stops), device=self.device)[:, None]
        chances = streams.streams(seeds[:, 0], steps)
        salts, offsets = (streams.uniform(chances, 1) * 2**52).floor(), streams.uniform(chances, 2)
        times = part.times.repeat(1, shape[0])[..., None]
        for step, readings in enumerate(part.readings.repeat(1, 1, shape[0])):
            # A cell whose particles have all died is moved no further.
            until = torch.where(alive, stops[step], now)
            (state, events), now = mover.advance(state, now, until, salts[step]), until
            own = known | dict(zip(mover.variables, state.unbind(-1), strict=True))
            logs, key = self._weigh(own | {TIME: times[step]}, readings)
            logs = logs.expand_as(events).masked_fill(events < 0, -torch.inf)
            top = logs.amax(1, keepdim=True)
            alive &= top[:, 0] > -torch.inf
            weights = (logs - top).exp_().nan_to_num_(1.0)
            order = key.expand_as(events).argsort(1) if self.units > 1 else ranks.expand_as(events)
            edges = weights.gather(1, order).cumsum_(1)
            points = (ranks + offsets[step, :, None]) * (edges[:, -1:] / size)
            parents = order.gather(1, torch.searchsorted(edges, points).clamp_(max=size - 1))
            least, most = map(int, events.aminmax())
            self.events += float(events.sum()) / (size * shape[0])
            if _RUNAWAY * most > self.max_events or least < 0:
                lost = ((events < 0).sum(1) > size / 2).any() * self.max_events
                most = int(events.gather(1, parents).max().maximum(lost))
                self._dropped.update(cells[(events < 0).view(*shape, -1).any((0, 2))].tolist())
            self._busiest = max(self._busiest, most)
            yield (top + (edges[:, -1:] / size).log()).view(shape), state, parents
            state = state.take_along_dim(parents[..., None], 1)

    def _weigh(self, known: dict[Expr, Tensor], readings: Tensor) -> tuple[Tensor, Tensor]:
        """The particles' log weights, and what to sort them by."""
        total, centres = readings.new_zeros(1, 1), []
        for law, evaluator, y in zip(
            self.laws.values(), self._arguments, readings[..., None], strict=True
        ):
            args = evaluator(known)
            logs = (
                LOG_DENSITIES[law.distribution](y, *args)
                if law.distribution
                else (y == args[0]).double().log()
            )
            total = total + logs.nan_to_num(-torch.inf, -torch.inf, -torch.inf).masked_fill(
                y.isnan(), 0
            )
            centres.append(args[0])
        return total, centres[0]

    def _started(self, known: dict[Expr, Tensor], seeds: Tensor, size: int) -> dict[Expr, Tensor]:
        """With every initial count, [groups, particles] where it is random."""
        ranks = torch.arange(size, device=self.device)
        for position, (name, start) in enumerate(self.model.initial.items()):
            if symbol(name) in known:
                value = known[symbol(name)]
            elif not known.keys() >= set(symbols(*start.args)):
                value = seeds.new_zeros((), dtype=torch.float64)  # nothing reads it
            elif start.distribution:
                chance = streams.uniform(streams.streams(0, ranks) ^ seeds, -1 - position)
                value = _quantile(
                    start.distribution, chance, evaluate(start.args, known, self.device)
                )
            else:
                value = evaluate(start.args, known, self.device)[0]
            known[symbol(name)] = value.round() if name in self.model.species else value
        return known


def _quantile(distribution: str, chance: Tensor, args: list[Tensor]) -> Tensor:
    if distribution in ("Normal", "LogNormal"):
        value = args[0] + args[1] * torch.special.ndtri(chance)
        return value.clamp(min=0) if distribution == "Normal" else value.exp()
    mean = (
        (args[0] * args[1] if distribution == "Binomial" else args[0]).nan_to_num(0).clamp(0, 1e9)
    )
    extra = mean / args[1] if distribution == "NegativeBinomial" else 0 * mean
    reach = 9 * (mean * (1 + extra)).sqrt() + 30 * extra + 10
    low = (mean - reach).clamp(min=0).floor()
    counts = low[..., None] + torch.arange(min(int(2 * reach.max()), 10**6), device=chance.device)
    edges = count_probability(distribution, counts, *(arg[..., None] for arg in args)).cumsum(-1)
    edges = edges.expand(len(chance), edges.shape[1] if edges.ndim == 3 else 1, -1).contiguous()
    found = torch.searchsorted(edges, chance.view(*edges.shape[:2], -1))
    return low + found.view_as(chance).clamp(max=edges.shape[-1] - 1)
