"""`distribution`: the solution of the master equation."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchssa.likelihoods.master.equation import MasterEquation, Solution
from torchssa.likelihoods.values import given_tensors
from torchssa.model import checks
from torchssa.model.errors import ModelError
from torchssa.model.expression import symbol
from torchssa.model.model import Model
from torchssa.simulation import arguments, resources


def distribution(
    model: Model,
    times: Any,
    species: str | Sequence[str] | None = None,
    *,
    parameters: Mapping[str, Any] | None = None,
    initial: Mapping[str, Any] | str | None = None,
    tolerance: float = 1e-7,
    device: str | torch.device = "cpu",
) -> Tensor:
    """The probability of each count of `species` over all cells, [times, counts], differentiable.

    Several species give their joint distribution, with an axis each. What a time's probabilities
    lack of 1 is what the projection lost. That, and the error in total variation, are within
    `tolerance`. `initial` gives counts, or is "stationary". The solver itself runs on the CPU.
    """
    device, grid = resources.usable_device(device), arguments.output_times(times)
    chosen = arguments.model(model).species if species is None else species
    names = [
        checks.choice(n, "species", model.species)
        for n in ([chosen] if isinstance(chosen, str) else chosen)
    ]
    if not names or len(set(names)) < len(names):
        raise ModelError("name each species once.")
    stationary, counts = arguments.stationary(initial)
    given = given_tensors(model, 1, parameters or {}, counts, torch.device("cpu"))
    distinct, order = np.unique(grid, return_inverse=True)
    equation = MasterEquation(
        model, map(symbol, names), distinct, grid[-1:], given, stationary=stationary
    )
    columns = [equation.network.species.index(name) for name in names]

    def marginal(solution: Solution) -> Tensor:
        assert equation.space
        states = equation.space.states[:, columns]
        shape, table = (states.max(0) + 1).tolist(), solution.mixed()[0, 0]
        resources.require_memory(
            8 * len(grid) * math.prod(shape), f"counts of {names}", table.device
        )
        place = torch.from_numpy(np.ravel_multi_index(tuple(states.T), shape))
        return (
            table.new_zeros(len(table), math.prod(shape))
            .index_add(1, place, table)
            .view(-1, *shape)
        )

    def gap(one: Solution, two: Solution) -> float:
        return (
            float((marginal(one) - marginal(two)).detach().abs().flatten(1).sum(1).max())
            / 2
            / tolerance
        )

    tolerance = arguments.tolerance(tolerance)
    return marginal(equation.settle(given, tolerance, gap, 4)).clamp(min=0)[order].to(device)
