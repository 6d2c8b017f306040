"""What differs between cells: nodes for the varying rates, and the distribution of the start.

Tensors are [chains, conditions, nodes, states], or broadcast to that.
"""

import math
from collections.abc import Collection, Mapping

import numpy as np
import torch
from torch import Tensor

from torchssa.likelihoods import population
from torchssa.likelihoods.densities import count_probability
from torchssa.likelihoods.master.space import Network, OutOfReach
from torchssa.likelihoods.values import Resolver
from torchssa.model.errors import ModelError
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import Expr, symbol
from torchssa.model.initial import count_fault
from torchssa.model.model import Model
from torchssa.model.variability import LogNormalPopulation

_CPU, _MOST_NODES = torch.device("cpu"), 5_000


class Mixture:
    def __init__(
        self, model: Model, network: Network, used: set[str], given: Collection[str]
    ) -> None:
        self._model, self._network = model, network
        varying = [name for name in model.varying if name in used and name not in given]
        if any(
            not isinstance(group, LogNormalPopulation) and set(group.names) & set(varying)
            for group in model.variability
        ):
            raise OutOfReach("the master equation needs log-normal variability.")
        self.rates = [name for name in varying if name in model.parameters]
        self._totals = [name for name in varying if name in network.species]
        self._resolve = Resolver(model, [*given, *self.rates], _CPU)
        for name in used & self._resolve.random & model.parameters.keys():
            raise OutOfReach(f"parameter {name!r} follows from a random initial count.")
        #: The species whose initial count is drawn.
        self.drawn = [
            name
            for name in network.species
            if name in self._totals or (model.initial[name].distribution and name not in given)
        ]

    def grid(self, fineness: int) -> Tensor:
        """Standard scores [nodes, rates], evenly spaced within a ball: for a smooth integrand
        with tails like these, that converges faster than Gauss-Hermite rules do."""
        spacing, radius = 0.9 * 0.75**fineness, 5 + 0.3 * len(self.rates) + 0.1 * fineness
        line = spacing * torch.arange(-(half := math.floor(radius / spacing)), half + 1.0).double()
        nodes = line.new_zeros(1, 0)
        for _ in self.rates:
            nodes = torch.cat(
                [nodes.repeat_interleave(len(line), 0), line.repeat(len(nodes))[:, None]], 1
            )
            nodes = nodes[nodes.norm(dim=1) <= radius]
            if len(nodes) > _MOST_NODES:
                raise OutOfReach(f"integrating over {', '.join(self.rates)} needs too many nodes.")
        return nodes

    def values(self, given: Mapping[str, Tensor], grid: Tensor) -> dict[Expr, Tensor]:
        own = {}
        if self.rates:
            mean, root = self._moments(given, self.rates)
            logs = (mean[..., None] + root @ grid.T)[:, :, None, :, None]
            own = dict(zip(self.rates, logs.exp().unbind(1), strict=True))
        return self._resolve({**given, **own})

    def seeds(self, values: Mapping[Expr, Tensor], bounds: np.ndarray, most: int) -> np.ndarray:
        """Every start within `bounds` that is possible in some lane, [starts, species]."""
        species = self._network.species
        ranges = [bounds[species.index(name)] + 1 for name in self.drawn]
        if math.prod(map(int, ranges)) > most:
            raise OutOfReach(f"the initial counts take over {most:,} values.")
        drawn = torch.from_numpy(np.indices(ranges, float).reshape(len(ranges), math.prod(ranges)))
        known = {**values, **dict(zip(map(symbol, self.drawn), drawn, strict=True))}
        for name, start in self._model.initial.items():
            if name in species and symbol(name) not in known:
                known[symbol(name)] = evaluate(start.args, known, _CPU)[0]
        columns = torch.broadcast_tensors(*(known[name] for name in self._network.symbols))
        for name, column in zip(species, columns, strict=True):
            if name not in self._resolve.random and (
                fault := count_fault(name, column.flatten().numpy(), True)
            ):
                raise ModelError(fault[1])
        starts = torch.stack(columns, -1).reshape(-1, len(species)).round().long().numpy()
        return np.unique(starts[(starts >= 0).all(1)], axis=0)

    def start(
        self, given: Mapping[str, Tensor], values: Mapping[Expr, Tensor], seeds: Tensor
    ) -> Tensor:
        """The chance of each of `seeds`."""
        counts = dict(zip(self._network.symbols, seeds.T, strict=True))
        chance = seeds.new_ones(1, 1, 1, len(seeds))
        for name in self._network.species:
            start, own = self._model.initial[name], counts[symbol(name)]
            if symbol(name) in values:
                chance = chance * (own == values[symbol(name)].round())
            elif name not in self._totals:
                args = evaluate(start.args, {**counts, **values}, _CPU)
                law = start.distribution
                chance = chance * (
                    count_probability(law, own, *args) if law else own == args[0].round()
                )
        if self._totals:
            mean, root = self._moments(given, self.rates + self._totals)
            mean, root = (part.movedim(0, -1)[..., None, None, None, None] for part in (mean, root))
            totals = torch.stack([counts[symbol(name)] for name in self._totals], -1)
            logs = [seeds.new_zeros(mean.shape[1], 1, 1, 1)[..., None][..., :0]]
            logs = [values[symbol(name)].log()[..., None] for name in self.rates] or logs
            rates, size = torch.cat(logs, -1), len(self.rates)
            joint = population.log_probability(rates, totals, mean, root)
            alone = population.log_probability(rates, totals[:1, :0], mean[:size], root)
            chance = chance * (joint - alone).exp()
        return chance

    def _moments(self, given: Mapping[str, Tensor], names: list[str]) -> tuple[Tensor, Tensor]:
        moments = {key: value[:, :, 0, 0] for key, value in given.items() if "[" in key}
        mean, covariance = population.moments(self._model, names, moments, _CPU, batched=True)
        if len(mean) == 1 and not covariance.requires_grad:
            return mean, population.root_of(covariance, names)
        root, failed = torch.linalg.cholesky_ex(covariance)
        return mean, root.masked_fill(failed.view(-1, 1, 1) > 0, torch.nan)
