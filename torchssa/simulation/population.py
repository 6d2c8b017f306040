"""Each cell's own parameters and initial counts: given, drawn, or worked out from those.

Draws are made a page of cells at a time, from a generator keyed by the seed, the name and the
page. A cell's values thus do not depend on how many cells there are.
"""

import hashlib
from collections.abc import Callable, Mapping

import numpy as np
import torch

from torchssa.model.errors import SimulationError
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import Expr, symbol
from torchssa.model.initial import DISTRIBUTIONS, Initial, count_fault
from torchssa.model.model import Model
from torchssa.model.variability import LogNormalPopulation, Population

PAGE = 4096


def cell_values(
    model: Model, cells: int, seed: int, given: Mapping[str, np.ndarray]
) -> dict[Expr, np.ndarray]:
    """Every species and parameter at time 0, as a float64 scalar or as [cells]."""
    drawn: dict[str, np.ndarray] = {}
    for population in model.variability:
        if not given.keys() >= set(population.names):
            drawn |= zip(population.names, _draw_population(population, cells, seed), strict=True)

    values: dict[Expr, np.ndarray] = {}
    for name, start in model.initial.items():
        if name in given:
            value = given[name]
        elif name in drawn:
            value = np.rint(drawn[name]) if name in model.species else drawn[name]
        elif start.distribution:
            value = _draw_count(name, start, evaluate(start.args, values), cells, seed)
        else:
            value = np.asarray(evaluate(start.args, values)[0])
        _check(model, name, value)
        values[symbol(name)] = np.rint(value) + 0.0 if name in model.species else value
    return values


def _check(model: Model, name: str, value: np.ndarray) -> None:
    if name in model.species:
        fault = count_fault(name, value, name in model.changing)
    elif np.isfinite(value).all():
        fault = None
    else:
        index = int(np.argmin(np.isfinite(value)))
        fault = index, f"parameter {name!r} is {value.flat[index]}, but must be finite."
    if fault:
        raise SimulationError(f"cell {fault[0]}: {fault[1]}" if value.ndim else fault[1])


def _entropy(seed: int, name: str) -> list[int]:
    return [seed, int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])]


def _paged(
    seed: int, name: str, cells: int, draw: Callable[[np.random.Generator, slice], np.ndarray]
) -> np.ndarray:
    values = np.empty(cells)
    for first in range(0, cells, PAGE):
        sequence = np.random.SeedSequence(_entropy(seed, name), spawn_key=[first // PAGE])
        page = slice(first, min(first + PAGE, cells))
        values[page] = draw(np.random.default_rng(sequence), page)
    return values


def _draw_count(
    name: str, start: Initial, args: list[np.ndarray], cells: int, seed: int
) -> np.ndarray:
    sample = DISTRIBUTIONS[str(start.distribution)][1]
    args = [np.broadcast_to(arg, cells) for arg in args]
    try:
        return np.rint(
            _paged(seed, name, cells, lambda rng, page: sample(rng, *(a[page] for a in args)))
        )
    except ValueError as error:
        raise SimulationError(
            f"the initial count of {name!r} cannot be drawn from {start.distribution}: {error}."
        ) from None


def _draw_population(population: Population, cells: int, seed: int) -> list[np.ndarray]:
    if isinstance(population, LogNormalPopulation):
        normals = [
            _paged(seed, name, cells, lambda rng, page: rng.standard_normal(page.stop - page.start))
            for name in population.names
        ]
        # Not a matrix product, whose rounding could depend on the number of cells.
        return [
            median * np.exp(sum(w * normal for w, normal in zip(weights, normals, strict=True)))
            for median, weights in zip(population.median, population.factor, strict=True)
        ]
    if isinstance(population.distribution, str):
        raise SimulationError(
            f"{', '.join(population.names)} came from {population.distribution}, which a result "
            "file cannot hold. Repeat the run with simulate(**cohort.arguments), or give the "
            "distribution again with model.replace(variability=...)."
        )
    base = int(np.random.SeedSequence(_entropy(seed, population.names[0])).generate_state(1)[0])
    pages = []
    # A torch distribution can only draw from the global generators, so those are borrowed.
    with torch.random.fork_rng(
        devices=range(torch.cuda.device_count() * torch.cuda.is_initialized())
    ):
        for first in range(0, cells, PAGE):
            torch.default_generator.manual_seed(base + first // PAGE)
            if torch.cuda.is_initialized():
                torch.cuda.manual_seed_all(base + first // PAGE)
            pages.append(population.distribution.sample([PAGE]).reshape(PAGE, -1).cpu().double())
    return list(torch.cat(pages)[:cells].T.contiguous().numpy())
