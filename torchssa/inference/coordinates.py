"""All unknowns as one unconstrained vector, for a likelihood that integrates the cells out.

The shared values come first, through their priors' own transforms. Each population follows with
its means, and the lower triangle of its covariance's root with the diagonal in logarithms.
"""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torchssa.inference.priors import prior_of
from torchssa.inference.problem import Problem
from torchssa.inference.starts import given_start, shared_centres
from torchssa.inference.state import Moments
from torchssa.likelihoods.protocol import Values

_ON_THE_LINE = ("Normal", "Cauchy", "Laplace", "StudentT")


class Coordinates:
    """Stands in for `Priors` in the sampler's steps. Values are [chains, `names`]."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self.names = problem, [*problem.shared, *problem.moments]
        self._populations = [copy.copy(population) for population in problem.populations]
        #: What each coordinate is called in a message.
        self.labels = list(problem.shared)
        #: The varying names whose populations are among the unknowns.
        self.cell_names: list[str] = []
        for population in self._populations:
            own = problem.varying[population.part]
            self.cell_names += own
            self.labels += [f"the median of {name}" for name in own]
            self.labels += [
                f"the spread of {a}" if a == b else f"the correlation of {a} and {b}"
                for j, a in enumerate(own)
                for b in own[j:]
            ]
            population.part = slice(0, population.size)
        #: Which coordinates belong to a covariance.
        self.spreads = [False] * len(problem.shared) + [
            len(at) > 1 for at in problem.moments.values()
        ]
        #: For each of those, where its two names have their variances.
        place = {at: j for j, at in enumerate(problem.moments.values(), len(problem.shared))}
        self.pairs = {
            j: (place[at[0], at[0]], place[at[1], at[1]]) for at, j in place.items() if len(at) > 1
        }
        self._sizes = [
            len(problem.shared),
            *(p.size * (p.size + 3) // 2 for p in self._populations),
        ]
        priors = [prior_of(problem.model, name) for name in problem.shared]
        scales = [p.args[-1] / 2 if p.family in _ON_THE_LINE else 1 for p in priors]
        scales += [1] * len(problem.moments)
        #: A large step in each coordinate: a factor of e, unless it has units of its own.
        self.scale = torch.tensor(scales, dtype=torch.float64, device=problem.device)

    def start(self, start: Mapping[str, Any]) -> Tensor:
        """[1, coordinates]."""
        numbers, mean, covariance = given_start(self._problem, start)
        moments = [
            (mean if len(at) == 1 else covariance)[at].view(1, 1)
            for at in self._problem.moments.values()
        ]
        return self.unconstrained(torch.cat([shared_centres(self._problem, numbers), *moments], 1))

    def named(self, values: Tensor) -> Values:
        return dict(zip(self.names, values[..., None].unbind(1), strict=True))

    def unconstrained(self, values: Tensor) -> Tensor:
        shared, *groups = values.split(self._sizes, 1)
        parts = [self._problem.priors.unconstrained(shared)]
        for population, own in zip(self._populations, groups, strict=True):
            size = population.size
            columns, rows = torch.triu_indices(size, size, device=own.device)
            covariance = own.new_zeros(len(own), size, size)
            covariance[:, rows, columns] = covariance[:, columns, rows] = own[:, size:]
            entries = torch.linalg.cholesky_ex(covariance)[0][:, rows, columns]
            parts += [own[:, :size], torch.where(rows == columns, entries.log(), entries)]
        return torch.cat(parts, 1)

    def constrained(self, free: Tensor) -> tuple[Tensor, Tensor]:
        """The values, and the log prior density of `free`, [chains]."""
        shared, *groups = free.split(self._sizes, 1)
        shared, prior = self._problem.priors.constrained(shared)
        parts = [shared]
        for population, own in zip(self._populations, groups, strict=True):
            size, eye = population.size, torch.eye(population.size).to(own)
            columns, rows = torch.triu_indices(size, size, device=own.device)
            root, logs = _root(own, size)
            whiten = torch.linalg.solve_triangular(root, eye, upper=False)
            moments = Moments(own[:, :size], root @ root.mT, whiten, -logs)
            jacobian = (logs * torch.arange(size + 1, 1, -1, device=own.device)).sum(1)
            prior = prior + population.log_prob(moments) + jacobian
            parts += [moments.mean, moments.covariance[:, rows, columns]]
        return torch.cat(parts, 1), prior

    def cell_logs(self, free: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
        """The shared coordinates, and the logarithms [chains, cells, `cell_names`] of the cells
        that have these standard scores."""
        shared, *groups = free.split(self._sizes, 1)
        scores = normals.split([0, *(population.size for population in self._populations)], -1)
        logs = [scores[0].expand(len(free), -1, -1)]
        for own, score in zip(groups, scores[1:], strict=True):
            size = score.shape[-1]
            logs.append(own[:, None, :size] + score @ _root(own, size)[0].mT)
        return shared, torch.cat(logs, 2)

    def of_cells(self, shared: Tensor, logs: Tensor) -> dict[str, Tensor]:
        """Name -> [cells], from each cell's own shared coordinates and logarithms."""
        values = torch.cat([self._problem.priors.constrained(shared)[0], logs.exp()], 1)
        return dict(zip([*self._problem.shared, *self.cell_names], values.T, strict=True))


def _root(own: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """From a population's coordinates, its covariance's root and that root's log diagonal."""
    columns, rows = torch.triu_indices(size, size, device=own.device)
    lower = own.new_zeros(len(own), size, size)
    lower[:, rows, columns] = own[:, size:]
    logs = lower.diagonal(dim1=1, dim2=2)
    return lower.tril(-1) + torch.diag_embed(logs.exp()), logs
