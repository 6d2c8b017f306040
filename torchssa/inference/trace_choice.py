"""Choosing the likelihood for traces, from a trial of the filters at the fit's start."""

import torch

from torchssa.inference import approximation, particle_count
from torchssa.inference.problem import Problem
from torchssa.likelihoods.protocol import Values
from torchssa.likelihoods.traces.linear_noise import LinearNoiseFilter
from torchssa.likelihoods.traces.particle import ParticleFilter

#: Events in one chain's pass of the exact filter: below the first it is used unless cells vary,
#: and above the second it would take hours.
_CHEAP, _HOPELESS = 5e6, {"cpu": 3e7, "cuda": 1e9}
#: Summaries need many cells in each condition, few unknowns, and cells that are quick to simulate.
LEAST_CELLS, _MOST_UNKNOWNS, _MOST_EVENTS = 100, 15, {"cpu": 3e4, "cuda": 1e6}


def choose_method(
    problem: Problem, exact: ParticleFilter, rough: LinearNoiseFilter | str, values: Values,
    fewest_cells: int, fixed_particles: bool, generator: torch.Generator,
) -> tuple[str, str]:  # fmt: skip
    """The method, and the reason for it. `rough` is a text if linear noise cannot be used."""
    particle_count.repeated(exact, values, exact.spaced_cells(4), generator)
    hopeless, slow = _HOPELESS[exact.device.type], "the exact filter would take too long"
    cost = exact.events * exact.particles
    summaries = (
        not fixed_particles
        and fewest_cells >= LEAST_CELLS
        and len(problem.shared) + len(problem.moments) <= _MOST_UNKNOWNS
        and exact.events <= _MOST_EVENTS[exact.device.type] * exact.units
    )
    if isinstance(rough, str):
        if summaries and cost > _CHEAP:
            return "simulation", f"since {slow}, and {rough}"
        return "particle", f"since {rough}"
    if cost > hopeless and not summaries:
        return "lna", f"since {slow}"
    if cost <= hopeless and not fixed_particles:
        excess = particle_count.tune(exact, values, generator, 4)
        cost = exact.events * exact.particles * max(excess, 1)
    if cost <= _CHEAP and not problem.varying:
        return "particle", "since it is cheap here"
    found = approximation.check(rough, exact, values, generator)
    poor = f"the linear-noise one is poor: {found}"
    if not found.passed and summaries and cost > _CHEAP:
        return "simulation", f"since {slow}, and {poor}"
    if found.passed or cost > hopeless:
        return "lna", "since the exact filter would take far longer"
    return "particle", f"since {poor}"
