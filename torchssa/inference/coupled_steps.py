"""Moving shared rates, the populations' means and every cell together.

Given its cell's own values, a trace pins a shared rate far more tightly than it does alone. The
curvature at the warm start says how each cell can make up for a change in that rate.
"""

import torch
from torch import Tensor

from torchssa.inference.adaptation import Walk
from torchssa.inference.population_blocks import try_carried
from torchssa.inference.problem import Problem
from torchssa.inference.state import Block, State
from torchssa.inference.warm_start import WarmStart
from torchssa.likelihoods.traces.linear_noise import LinearNoiseFilter

_NUDGE, _REPEATS = 1e-3, 2


class CoupledSteps(Block):
    def __init__(
        self, state: State, problem: Problem, guide: LinearNoiseFilter, warm: WarmStart
    ) -> None:
        self._priors, self._populations = problem.priors, problem.populations
        means = [at[0] for at in problem.moments.values() if len(at) == 1]
        self._means = torch.tensor(means, dtype=torch.int64, device=problem.device)
        free, precision = problem.priors.unconstrained(warm.shared), warm.covariance.inverse()
        rows = _curvature(problem, guide, free, warm.logs)
        size, cells = free.shape[1], len(warm.logs)

        # Each cell's coupling to the unknowns, and their precision once the cells have followed.
        coupling = torch.cat([rows[..., size:].mT, -precision[:, means].expand(cells, -1, -1)], 2)
        self._response = -warm.roots @ warm.roots.mT @ coupling
        alone = torch.block_diag(rows[..., :size].sum(0), cells * precision[means][:, means])
        values, axes = torch.linalg.eigh(alone + (coupling.mT @ self._response).sum(0))
        root = torch.linalg.cholesky(axes / values.abs().clamp(min=1) @ axes.T)
        self._walk = Walk(len(root), state)
        self._walk.begin_with(torch.cat([free[0], warm.mean[means]]), root)

    def step(self, state: State, gain: float) -> None:
        for _ in range(_REPEATS):
            free = self._priors.unconstrained(state.shared)
            now, size = torch.cat([free, state.moments.mean[:, self._means]], 1), free.shape[1]
            new = self._walk.propose(state, now)
            shared, ratio = self._priors.constrained(new[:, :size])
            steps = (self._response @ (new - now).T).permute(2, 1, 0)
            mean = state.moments.mean.index_copy(1, self._means, new[:, size:])
            ratio = ratio - self._priors.constrained(free)[1]
            moments = state.moments._replace(mean=mean)
            accepted = try_carried(state, self._populations, shared, moments, steps, ratio)
            self._walk.learn(now, accepted, gain)

    def retune(self) -> None:
        self._walk.retune()


def _curvature(problem: Problem, guide: LinearNoiseFilter, free: Tensor, logs: Tensor) -> Tensor:
    """Minus each cell's second derivatives, [cells, shared, shared and then varying names]."""
    size, point = free.shape[1], torch.cat([free.expand(len(logs), -1), logs], 1)
    eye = _NUDGE * torch.eye(point.shape[1]).to(point)

    def fit(nudges: Tensor) -> Tensor:
        shared = problem.priors.constrained(free + nudges[:, :size])[0]
        columns = [*shared.T[..., None], *(logs + nudges[:, None, size:]).exp().unbind(-1)]
        return guide.log_density(dict(zip(problem.shared + problem.varying, columns, strict=True)))

    rows = [
        fit(one - eye) + fit(eye - one) - fit(one + eye) - fit(-one - eye) for one in eye[:size]
    ]
    return (torch.stack(rows).permute(2, 0, 1) / (4 * _NUDGE**2)).nan_to_num(0, 0, 0)
