"""`expectation`: a cohort average that can be differentiated with respect to rates."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch

from torchssa.data.cohort import Cohort
from torchssa.likelihoods.log_likelihood import log_likelihood
from torchssa.likelihoods.values import structural_names
from torchssa.model.algebra import vanishes
from torchssa.model.errors import SimulationError
from torchssa.model.expression import COMPARISONS, symbol, symbols, walk
from torchssa.model.model import Model
from torchssa.simulation.paths import simulate_paths
from torchssa.simulation.simulate import simulate

_ROWS_AT_ONCE = 2**19


def expectation(
    model: Model,
    times: Any,
    of: str | Callable[[Cohort], torch.Tensor],
    cells: int | None = None,
    *,
    parameters: Mapping[str, Any] | None = None,
    **options: Any,
) -> torch.Tensor:
    """The mean over simulated cells, with likelihood-ratio gradients for `parameters`.

    `of` is a species, which gives [times], or a function from the cohort to [cells, ...] that
    treats each cell by itself. The other keywords are those of `simulate`.
    """
    parameters = dict(parameters or {})
    tuned = {n: v for n, v in parameters.items() if torch.is_tensor(v) and v.requires_grad}
    _check(model, tuned, of)
    cohort = simulate(model, times, cells, parameters=parameters, **options)
    values = (cohort[of] if isinstance(of, str) else of(cohort)).double()
    if values.shape[:1] != (cohort.cells,):
        raise SimulationError(
            f"`of` must give a row for each cell, not the shape {tuple(values.shape)}."
        )
    mean = values.mean(0)
    if not tuned or not torch.is_grad_enabled() or cohort.times[-1] == 0:
        return mean

    # The same seed gives the same cells, now with all their jumps.
    settings = {
        key: value for key, value in cohort.arguments.items() if key not in ("times", "record")
    }
    paths = simulate_paths(
        t_end=float(cohort.times[-1]), threads=options.get("threads"), **settings
    )
    moving = _dependents(model, tuned)
    known = {n: v.double() for n, v in cohort.extrinsic.items() if n not in moving}
    paths = dataclasses.replace(paths, conditions=known)
    fixed, scores = model.replace(variability=[], priors={}), []
    # The likelihood's working memory is several times that of the paths which it reads.
    step = max(1, _ROWS_AT_ONCE * paths.cells // len(paths.times))
    for own in (slice(first, first + step) for first in range(0, paths.cells, step)):
        given = {n: v[own] if v.numel() == paths.cells > 1 else v for n, v in tuned.items()}
        scores.append(log_likelihood(fixed, paths.part(own), given, per_cell=True))
    score = torch.cat(scores)
    # The other cells' mean is each cell's baseline, which cuts the variance and adds no bias.
    centred = (
        (values - mean).detach() / max(cohort.cells - 1, 1) if cohort.cells > 1 else values.detach()
    )
    return mean + torch.tensordot(score - score.detach(), centred, dims=1)


def _dependents(model: Model, names: Collection[str]) -> set[str]:
    """`names`, and the parameters whose formulas lead back to them."""
    found = set(names)
    for name, start in model.initial.items():
        if any(used.value in found for used in symbols(*start.args)):
            found.add(name)
    return found


def _check(model: Model, tuned: Mapping[str, torch.Tensor], of: object) -> None:
    """The estimator needs a parameter that changes propensities smoothly, from above zero."""
    laws = [reaction.propensity for reaction in model.reactions]
    abrupt = [e for e in walk(laws) if e.op in (*COMPARISONS, "floor", "ceil")]
    structural = structural_names(model)
    for name, value in tuned.items():
        reach = _dependents(model, [name])
        if name in structural:
            reason = "it sets an initial count, or when an input moves molecules"
        elif any(found.value in reach for found in symbols(*abrupt)):
            reason = "a rate depends on it through a comparison or a rounding"
        elif (
            isinstance(of, str)
            and of in model.derived
            and any(s.value in reach for s in symbols(model.derived[of]))
        ):
            reason = (
                f"{of!r} depends on it directly. Write that formula in torch, as the function `of`"
            )
        elif any(vanishes(law, symbol(name)) for law in laws) and (value == 0).any():
            reason = "at zero its reaction never fires. Start it above zero"
        else:
            continue
        raise SimulationError(
            f"a simulation cannot be differentiated with respect to {name!r}: {reason}."
        )
