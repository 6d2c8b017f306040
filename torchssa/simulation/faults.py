"""Turning the state in which a cell stopped into a message that says why, and what to do."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from torchssa.model.errors import SimulationError
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import TIME, Expr, symbols
from torchssa.model.timing import CLOCK
from torchssa.simulation.dynamics import FAULT, FAULT_VALUE
from torchssa.simulation.job import Job


def fail(
    job: Job, cell: int, time: float, state: Mapping[Expr, Any], events: int, last_reaction: int
) -> NoReturn:
    values = {**job.values_of(cell), **state, TIME: np.float64(time), CLOCK: np.float64(time)}
    raise SimulationError(
        f"cell {cell} stopped at time t = {time:.6g}: {_cause(job, values, events, last_reaction)}"
    )


def _cause(job: Job, values: dict[Expr, Any], events: int, last_reaction: int) -> str:
    dynamics, model = job.dynamics, job.dynamics.model
    if values[FAULT]:
        return dynamics.faults[int(values[FAULT]) - 1].format(values[FAULT_VALUE]) + "."
    for species in dynamics.species:
        if values[species] < 0:
            name = species.value
            return (
                f"reaction {model.reactions[last_reaction].name!r} would take {name!r} below zero, "
                "because its propensity is still positive when too few molecules are left. Correct "
                "the law. For an SBML file, combinatorial=True (--combinatorial) reads k*S*S as "
                f"k*S*(S - 1), and boundary=[{name!r}] (--boundary {name}) holds it fixed."
            )
    propensities = [float(value) for value in evaluate(dynamics.propensities, values)]
    for reaction, value in zip(model.reactions, propensities, strict=True):
        if not 0 <= value < np.inf:
            kind = "negative" if value < 0 else "infinite" if value > 0 else "not a number"
            named = [found for found in symbols(reaction.propensity) if found is not TIME]
            where = ", ".join(f"{found.value} = {values[found]:.6g}" for found in named[:12])
            return (
                f"the propensity of reaction {reaction.name!r} is {kind} ({value:.6g})"
                f"{' with ' if where else ''}{where}. Correct the law, or write max(0, ...) if it "
                "should stop at zero, or two reactions if it is a net rate."
            )
    if events > job.max_events:
        largest = max(dynamics.species, key=values.__getitem__)
        return (
            f"it passed the limit of max_events = {job.max_events:,} reaction firings, on its way "
            f"to t = {job.times[-1]:g}. Its largest count is {largest.value} = "
            f"{values[largest]:,.0f}. If it is not exploding, raise max_events (--max-events)."
        )
    return (
        "the propensities or an event's condition cannot be bounded after this time. "
        "Look for a pole, an overflow or a value that is not a number in the formulas."
    )
