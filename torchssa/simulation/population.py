"""Each cell's own parameters and initial counts: given, drawn, or worked out from those.

Draws are made a page of cells at a time, from a generator keyed by the seed, the name and the
page. A cell's values thus do not depend on how many cells there are. For a card, log-normal
populations are drawn on it from a stream for each cell: the host would take longer over the
draws than the card takes over the simulation.
"""

import hashlib
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch

from torchssa.model.errors import SimulationError
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import Expr, symbol, symbols
from torchssa.model.initial import DISTRIBUTIONS, Initial, count_fault
from torchssa.model.model import Model
from torchssa.model.variability import LogNormalPopulation, Population, TorchPopulation
from torchssa.simulation import streams

PAGE = 4096

_global_generators = threading.Lock()

#: A float64 scalar, or [cells]. Only what was drawn on a card is a tensor.
Value = np.ndarray | torch.Tensor


def placed(value: Value, device: torch.device | None = None) -> Any:
    """`value` as a tensor on `device`, or else as an array. It is copied only if it must move."""
    if device is not None:
        return torch.as_tensor(value, device=device)
    return value.cpu().numpy() if isinstance(value, torch.Tensor) else value


def from_page_start(cells: range) -> range:
    """The cells that must be drawn to get these."""
    return range(cells.start - cells.start % PAGE, cells.stop)


def cell_values(
    model: Model,
    cells: int,
    seed: int,
    given: Mapping[str, np.ndarray],
    card: torch.device | None = None,
    first: int = 0,
) -> dict[Expr, Value]:
    """Every species and parameter at time 0, in the cells from `first`, which starts a page."""
    span = range(first, first + cells)
    drawn: dict[str, Value] = {}
    for population in model.variability:
        if not given.keys() >= set(population.names):
            draws = _draw_population(population, span, seed, card)
            drawn |= zip(population.names, draws, strict=True)

    values: dict[Expr, Value] = {}
    for name, start in model.initial.items():
        value: Value
        if name in given:
            value = given[name]
        elif name in drawn:
            value = drawn[name].round() if name in model.species else drawn[name]
        else:
            args = evaluate(start.args, {s: placed(values[s]) for s in symbols(*start.args)})
            if start.distribution:
                value = _draw_count(name, start, args, span, seed)
            else:
                value = np.asarray(args[0])
        _check(model, name, value, first)
        values[symbol(name)] = value.round() + 0.0 if name in model.species else value
    return values


def _check(model: Model, name: str, value: Value, first: int) -> None:
    # A log-normal draw can only be too large, so it need not leave its card to be cleared.
    if isinstance(value, torch.Tensor) and not _fault(model, name, placed(value.max())):
        return
    if fault := _fault(model, name, placed(value)):
        raise SimulationError(f"cell {first + fault[0]}: {fault[1]}" if value.ndim else fault[1])


def _fault(model: Model, name: str, value: np.ndarray) -> tuple[int, str] | None:
    if name in model.species:
        return count_fault(name, value, name in model.changing)
    if np.isfinite(value).all():
        return None
    index = int(np.argmin(np.isfinite(value)))
    return index, f"parameter {name!r} is {value.flat[index]}, but must be finite."


def _entropy(seed: int, name: str) -> list[int]:
    return [seed, int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])]


def _paged(
    seed: int, name: str, cells: range, draw: Callable[[np.random.Generator, slice], np.ndarray]
) -> np.ndarray:
    values = np.empty(len(cells))
    for first in cells[::PAGE]:
        sequence = np.random.SeedSequence(_entropy(seed, name), spawn_key=[first // PAGE])
        page = slice(first - cells.start, min(first + PAGE, cells.stop) - cells.start)
        values[page] = draw(np.random.default_rng(sequence), page)
    return values


def _draw_count(
    name: str, start: Initial, args: list[np.ndarray], cells: range, seed: int
) -> np.ndarray:
    sample = DISTRIBUTIONS[str(start.distribution)][1]
    args = [np.broadcast_to(arg, len(cells)) for arg in args]
    try:
        return np.rint(
            _paged(seed, name, cells, lambda rng, page: sample(rng, *(a[page] for a in args)))
        )
    except ValueError as error:
        raise SimulationError(
            f"the initial count of {name!r} cannot be drawn from {start.distribution}: {error}."
        ) from None


def _draw_normals(names: Iterable[str], cells: range, seed: int, card: torch.device | None) -> Any:
    """Standard normals, [names, cells]."""
    if card is None:
        return [
            _paged(seed, name, cells, lambda rng, page: rng.standard_normal(page.stop - page.start))
            for name in names
        ]
    keys = torch.tensor([[streams.key_of(_entropy(seed, name))] for name in names], device=card)
    numbers = torch.arange(cells.start, cells.stop, device=card)
    return streams.normal(streams.streams(keys, numbers)).unbind()


def _draw_population(
    population: Population, cells: range, seed: int, card: torch.device | None
) -> list[Value]:
    if isinstance(population, LogNormalPopulation):
        normals = _draw_normals(population.names, cells, seed, card)
        exp: Any = np.exp if card is None else torch.exp
        # Not a matrix product, whose rounding could depend on the number of cells.
        return [
            median * exp(sum(w * normal for w, normal in zip(weights, normals, strict=True)))
            for median, weights in zip(
                population.median.tolist(), population.factor.tolist(), strict=True
            )
        ]
    return list(torch_draws(population, cells, seed))


def torch_draws(population: TorchPopulation, cells: range, seed: int) -> np.ndarray:
    """[names, cells]"""
    if isinstance(population.distribution, str):
        raise SimulationError(
            f"{', '.join(population.names)} came from {population.distribution}, which a result "
            "file cannot hold. Repeat the run with simulate(**cohort.arguments), or give the "
            "distribution again with model.replace(variability=...)."
        )
    base = int(np.random.SeedSequence(_entropy(seed, population.names[0])).generate_state(1)[0])
    pages = []
    # A torch distribution can only draw from the global generators, so those are borrowed.
    cards = range(torch.cuda.device_count() * torch.cuda.is_initialized())
    with _global_generators, torch.random.fork_rng(devices=cards):
        for first in cells[::PAGE]:
            torch.default_generator.manual_seed(base + first // PAGE)
            if torch.cuda.is_initialized():
                torch.cuda.manual_seed_all(base + first // PAGE)
            pages.append(population.distribution.sample([PAGE]).reshape(PAGE, -1).cpu().double())
    return torch.cat(pages)[: len(cells)].T.contiguous().numpy()
