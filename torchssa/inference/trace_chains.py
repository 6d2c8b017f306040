"""The chains of a fit of traces: where they start, and the blocks that move them."""

import torch

from torchssa.inference.coupled_steps import CoupledSteps
from torchssa.inference.particle_count import Particles
from torchssa.inference.population_blocks import CarriedCells, ConditionalPopulation
from torchssa.inference.problem import Problem
from torchssa.inference.shared_blocks import SharedSteps
from torchssa.inference.state import Block, State
from torchssa.inference.trace_blocks import CellWalk, InTurn, Shifts, Swaps
from torchssa.inference.warm_start import WarmStart
from torchssa.likelihoods.traces.base import TraceLikelihood
from torchssa.likelihoods.traces.linear_noise import LinearNoiseFilter
from torchssa.likelihoods.traces.particle import ParticleFilter
from torchssa.likelihoods.values import needed_names
from torchssa.model.errors import DataError


def state_near(
    warm: WarmStart, problem: Problem, likelihood: TraceLikelihood, chains: int,
    generator: torch.Generator,
) -> State:  # fmt: skip
    """Dispersed about the warm start, wherever that leaves the likelihood finite."""
    shared, cells = warm.shared.expand(chains, -1), warm.logs.exp().T.expand(chains, -1, -1)
    moments = warm.mean.expand(chains, -1), warm.covariance.expand(chains, -1, -1)
    state = State(likelihood, problem.shared, shared, cells, *moments, generator)
    for _ in range(10 * likelihood.noisy):
        if not state.fit.isfinite().all():
            state.try_cells(state.cells)
    for chain, cell in (~state.fit.isfinite()).nonzero()[:1].tolist():
        count = int((~state.fit[chain].isfinite()).sum())
        raise DataError(
            f"{count:,} trace(s) have no likelihood at the best start found. "
            f"First, {likelihood.fault({}, cell)}"
        )
    steps = (warm.roots @ state.normal(*warm.logs.shape, chains)).permute(2, 1, 0)
    if steps.numel():
        state.try_cells(cells * steps.exp(), torch.full_like(state.fit, 5 + 2.0 * steps.shape[1]))
    if problem.shared:
        white, priors = state.normal(*shared.shape), problem.priors
        steps = 1.5 * white @ warm.optimum.root.T if warm.optimum else 0.1 * white
        moved = priors.constrained(priors.unconstrained(shared) + steps)[0]
        state.try_chains(moved, torch.full_like(state.fit[:, 0], 30.0 + likelihood.units))
    return state


def blocks_for(
    state: State, problem: Problem, warm: WarmStart | None, guide: LinearNoiseFilter | None,
    fixed_particles: bool,
) -> list[Block]:  # fmt: skip
    likelihood, noisy = state.likelihood, state.likelihood.noisy
    blocks: list[Block] = []
    if isinstance(likelihood, ParticleFilter):
        blocks.append(Particles(state, likelihood, fixed_particles))
    if problem.varying:
        prior = 0.5 * state.moments.whiten[0].inverse().expand(likelihood.units, -1, -1)
        repeats = 1 if noisy else 1 + len(problem.varying) // 2
        walk = CellWalk(state, warm.roots if warm else prior, repeats)
        blocks += [walk] if noisy else [walk, Swaps(state)]
        for population in problem.populations:
            names = range(population.part.start, population.part.stop)
            carried = [CarriedCells(state, j, population, problem.priors) for j in names]
            blocks += [ConditionalPopulation(population), InTurn(carried)]
            blocks += [] if noisy else [Shifts(state, population, walk)]
    rates = needed_names(problem.model, problem.model.formulas) & {*problem.shared}
    if warm and guide and rates and problem.varying:
        blocks.append(CoupledSteps(state, problem, guide, warm))
    if problem.shared:
        guess = (warm.optimum.point, warm.optimum.root) if warm and warm.optimum else None
        blocks.append(SharedSteps(state, problem.priors, guess))
    return blocks
