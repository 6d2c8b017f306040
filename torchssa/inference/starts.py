"""Where the chains start: at the values given, and otherwise dispersed about the model's."""

import itertools
from collections.abc import Mapping
from typing import Any

import torch

from torchssa.inference.priors import prior_of
from torchssa.inference.problem import Problem
from torchssa.inference.state import State
from torchssa.likelihoods import population
from torchssa.likelihoods.protocol import Likelihood
from torchssa.model import checks
from torchssa.model.errors import DataError, ModelError, unknown


def start_state(
    problem: Problem, likelihood: Likelihood, start: Mapping[str, Any], chains: int, seed: int
) -> State:
    device, varying = problem.device, problem.varying
    numbers, mean, covariance = given_start(problem, start)
    estimated = {*problem.estimated}
    shared = shared_centres(problem, numbers).expand(chains, -1)
    whole = torch.tensor(likelihood.cells.whole, dtype=torch.bool, device=device)[:, None]
    centres = mean.exp()
    for name in start.keys() & varying:
        centres[varying.index(name)] = numbers[name]
    cells = torch.where(whole, likelihood.cells.least + 0.25, centres[:, None]).expand(
        chains, -1, -1
    )
    generator = torch.Generator(device).manual_seed(seed)
    state = State(
        likelihood, problem.shared, shared, cells, mean.expand(chains, -1),
        covariance.expand(chains, -1, -1), generator,
    )  # fmt: skip
    _make_possible(state, [name not in start for name in problem.shared], problem)

    # Each change below is kept only where the data still allow it.
    loose = torch.tensor([name not in start for name in varying], device=device, dtype=torch.bool)
    wanted = centres[:, None] * (state.normal(*cells.shape) * (0.5 * loose)[:, None]).exp()
    for direction in likelihood.cells.directions:
        j = int(direction.nonzero()[-1])
        steps = (wanted[:, j] - state.cells[:, j]).round()
        _move_cells(state, state.cells + steps[:, None] * direction[:, None], state.fit.isfinite())
    _move_cells(state, torch.where(whole, state.cells, wanted), state.fit.isfinite())
    free = problem.priors.unconstrained(state.shared)
    steps = state.normal(*free.shape) * free.new_tensor(
        [name not in start for name in problem.shared]
    )
    for size in (0.01, 0.1, 1.0):
        moved = problem.priors.constrained(free + size * steps)[0]
        possible = state.log_likelihood(moved).isfinite().all(1, keepdim=True)
        state.shared = torch.where(possible, moved, state.shared)
    shift = state.normal(*state.moments.mean.shape)
    shift *= shift.new_tensor(
        [name in estimated and not {name, f"mu[{name}]"} & start.keys() for name in varying]
    )
    state.set_population(state.moments._replace(mean=state.moments.mean + shift))
    state.review()
    return state


def given_start(
    problem: Problem, start: Mapping[str, Any]
) -> tuple[dict[str, float], torch.Tensor, torch.Tensor]:
    """`start` as numbers, and the mean and covariance that it and the model give."""
    model, device, varying = problem.model, problem.device, problem.varying
    estimated = {varying[j] for inside in problem.moments.values() for j in inside}
    moments = [
        k for k, inside in population.all_moment_names(model).items() if inside[0] in estimated
    ]
    for name in start.keys() - {*problem.shared, *varying, *moments}:
        raise ModelError(f"start: {unknown('name', name, [*problem.shared, *varying, *moments])}")
    numbers = {
        name: checks.finite(checks.plain(value), f"start[{name!r}]")
        for name, value in start.items()
    }
    given = {n: torch.tensor(v, dtype=torch.float64, device=device) for n, v in numbers.items()}
    for name in start.keys() & varying:
        checks.positive(numbers[name], f"start[{name!r}]")
        if name in estimated:
            given.setdefault(f"mu[{name}]", given[name].log())
    mean, covariance = population.moments(model, varying, given, device)
    for j, name in enumerate(varying):
        if name in estimated and covariance[j, j] == 0:
            covariance[j, j] = 0.1
    population.root_of(covariance, varying)
    return numbers, mean, covariance


def shared_centres(problem: Problem, start: Mapping[str, float]) -> torch.Tensor:
    """The shared values, [1, names]. One that its prior rules out moves into its support."""
    values = [start.get(name, problem.model.parameters[name]) for name in problem.shared]
    centres = torch.tensor([values], dtype=torch.float64, device=problem.device)
    inside = problem.priors.log_prob(centres).isfinite() & problem.priors.unconstrained(
        centres
    ).abs().lt(600)
    for name, allowed in zip(problem.shared, inside[0].tolist(), strict=True):
        if name in start and not allowed:
            raise ModelError(
                f"start[{name!r}] is outside its {prior_of(problem.model, name).family} prior."
            )
    return torch.where(inside, centres, problem.priors.constrained(torch.zeros_like(centres))[0])


def _move_cells(state: State, cells: torch.Tensor, wanted: torch.Tensor) -> None:
    """Move the `wanted` cells, [chains, cells], wherever that leaves them possible."""
    state.likelihood.review(state.values(cells=cells))
    possible = state.log_likelihood(cells=cells).isfinite() & (cells > 0).all(1)
    state.cells = torch.where((wanted & possible)[:, None], cells, state.cells)
    state.fit = state.log_likelihood()


def _make_possible(state: State, loose: list[bool], problem: Problem) -> None:
    """Search outwards for values that every cell's data allow, and say why if there are none."""
    first, centres = state.values(), state.cells
    cells = state.likelihood.cells
    rates = centres.new_tensor([not whole for whole in cells.whole])[:, None]
    free = problem.priors.unconstrained(state.shared)
    for attempt in itertools.count():
        stuck = ~(state.fit.isfinite() & (state.cells > 0).all(1))
        if not stuck.any():
            return
        if attempt == 200:
            chain = int(stuck.sum(1).argmin())
            units = stuck[chain].nonzero()
            raise DataError(
                f"{len(units):,} cell(s) are impossible at every start that was tried. First, "
                + state.likelihood.fault(first, int(units[0]))
            )
        reach = 1 + attempt / 20
        steps = (
            state.uniform(state.chains, len(cells.directions), centres.shape[2]) * 2**reach
        ).floor()
        trial = centres * (rates * reach / 2 * state.normal(*centres.shape)).exp()
        _move_cells(state, trial + cells.directions.T @ steps, stuck)
        moves = reach / 2 * state.normal(*free.shape) * free.new_tensor(loose)
        shared = problem.priors.constrained(free + moves)[0]
        fewer = state.log_likelihood(shared).isinf().sum(1) < state.fit.isinf().sum(1)
        state.shared = torch.where(fewer[:, None], shared, state.shared)
        state.fit = state.log_likelihood()
