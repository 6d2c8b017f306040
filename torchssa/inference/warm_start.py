"""Where a fit of traces begins: near the optimum of the linear-noise likelihood."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from torchssa.inference.coordinates import Coordinates
from torchssa.inference.optimum import Optimum, Search
from torchssa.inference.problem import Problem
from torchssa.inference.settings import Settings
from torchssa.inference.starts import given_start, shared_centres
from torchssa.likelihoods.optimise import minimise
from torchssa.likelihoods.protocol import Integrated, Values
from torchssa.likelihoods.traces.linear_noise import LinearNoiseFilter
from torchssa.likelihoods.traces.modes import ByDifferences, cell_modes

#: All but the last round use only a pilot of the cells.
_ROUNDS, _PILOT_CELLS = 4, 100


@dataclass(frozen=True)
class WarmStart:
    shared: Tensor  # [1, shared names]
    logs: Tensor  # [cells, varying names]
    roots: Tensor  # of each cell's covariance, [cells, names, names]
    mean: Tensor
    covariance: Tensor
    #: Without varying names, the optimum itself.
    optimum: Optimum | None = None


class Differenced(Integrated):
    """The whole log likelihood as one unit, with its gradient from the compiled filter."""

    def __init__(self, likelihood: LinearNoiseFilter, fixed: Values) -> None:
        super().__init__(1, likelihood.device)
        self._likelihood, self._fixed = likelihood, fixed

    def log_density(self, values: Values) -> Tensor:
        def total(near: Tensor) -> Tensor:
            own = dict(zip(values, (near * sizes).flatten(0, 1)[..., None].unbind(1), strict=True))
            return self._likelihood.log_density({**self._fixed, **own}).sum(1).view(near.shape[:2])

        points = torch.cat(list(values.values()), 1)
        sizes = points.detach().abs().clamp(min=1e-12)
        if not points.requires_grad:
            return total((points / sizes)[None]).T
        return ByDifferences.apply(total, points / sizes)[:, None]

    def review(self, values: Values, roughly: bool = False) -> bool:
        return self._likelihood.review({**self._fixed, **values}, roughly)


def warm_start(
    problem: Problem, likelihood: LinearNoiseFilter, settings: Settings, generator: torch.Generator,
    show: Callable[[float], None],
) -> WarmStart:  # fmt: skip
    """With varying names, the cells, the shared unknowns and the populations improve in turn."""
    numbers, mean, covariance = given_start(problem, settings.start)
    shared, logs = shared_centres(problem, numbers), mean.expand(likelihood.units, -1)
    roots, priors = covariance.expand(likelihood.units, -1, -1), problem.priors
    if not problem.varying:
        own = Coordinates(problem)
        best = Search(Differenced(likelihood, {}), own).run(
            own.start(settings.start), settings.restarts, generator, show
        )
        return WarmStart(own.constrained(best.point[None])[0], logs, roots, mean, covariance, best)

    everyone = likelihood
    if everyone.units > _PILOT_CELLS:
        likelihood = everyone.of_cells(everyone.spaced_cells(_PILOT_CELLS))
    logs = logs[: likelihood.units]
    for round_ in range(_ROUNDS):
        if round_ == _ROUNDS - 1 and likelihood.units < everyone.units:
            likelihood, logs = everyone, mean.expand(everyone.units, -1)
        named = dict(zip(problem.shared, shared.T[..., None], strict=True))
        thorough = round_ == 1 or (round_ == _ROUNDS - 1 and everyone.units > _PILOT_CELLS)
        logs, roots = cell_modes(likelihood, named, mean, covariance, logs, generator, thorough)
        cells = dict(zip(problem.varying, logs.exp().T[:, None], strict=True))
        likelihood.review(named | cells, roughly=True)
        if problem.shared:
            whole = Differenced(likelihood, cells)

            def energy(free: Tensor, _: Tensor, whole: Differenced = whole) -> Tensor:
                values, prior = priors.constrained(free)
                return (
                    -whole.log_density(dict(zip(problem.shared, values.T[..., None], strict=True)))[
                        :, 0
                    ]
                    - prior
                )

            found = minimise(energy, priors.unconstrained(shared), evaluations=40, tolerance=0.1)
            shared = priors.constrained(found.points)[0]
        mean, covariance = mean.clone(), covariance.clone()
        for part in (population.part for population in problem.populations):
            centred = logs[:, part] - logs[:, part].mean(0)
            within = (roots @ roots.mT)[:, part, part].mean(0)
            mean[part], covariance[part, part] = (
                logs[:, part].mean(0),
                centred.T @ centred / len(logs) + within,
            )
        show((round_ + 1) / _ROUNDS)
    return WarmStart(shared, logs, roots, mean, covariance)
