"""Checks on the arguments of `simulate`."""

import operator
import secrets
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import torch

from torchssa.data.cohort import Stationary as Stationary
from torchssa.model.errors import SimulationError, unknown
from torchssa.model.model import Model


def whole(value: Any, what: str, least: int = 1, most: int = 2**63 - 1) -> int:
    try:
        count = (
            int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
        )
    except TypeError:
        count = None
    if count is None or isinstance(value, bool) or not least <= count <= most:
        raise SimulationError(
            f"{what} must be a whole number from {least} to {most:.3g}, not {value!r}."
        )
    return count


def model(value: Any) -> Model:
    if not isinstance(value, Model):
        raise SimulationError(f"expected a Model, not {value!r:.80}. Get one from load_model().")
    return value


def seed(value: Any) -> int:
    return secrets.randbits(63) if value is None else whole(value, "seed", 0, 2**64 - 1)


def threads(value: Any) -> int:
    return whole(value, "threads", 1, 4096)


def numbers(value: Any, what: str) -> np.ndarray:
    try:
        array = np.array(value.detach().cpu().double().numpy() if torch.is_tensor(value) else value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf" or array.ndim > 1:
        raise SimulationError(
            f"{what} must be a number or a flat list of numbers, not {value!r:.80}."
        )
    return array.astype(np.float64, copy=False)


def output_times(times: Any) -> np.ndarray:
    grid = np.atleast_1d(numbers(times, "times")) + 0.0
    if not len(grid) or not (np.isfinite(grid) & (grid >= 0)).all():
        raise SimulationError(
            "times must be one or more finite numbers from 0, when every cell starts."
        )
    for index in np.flatnonzero(np.diff(grid) <= 0)[:1]:
        raise SimulationError(
            f"times must increase, but {grid[index + 1]:g} follows {grid[index]:g}."
        )
    return grid


def given_values(model: Model, parameters: Any, initial: Any) -> dict[str, np.ndarray]:
    """`parameters` and `initial` together, each value a scalar or [cells]."""
    given = {}
    sides: list[tuple[str, Any, str, Collection[str]]] = [
        ("parameters", parameters, "parameter", model.parameters),
        ("initial", initial, "species", model.species),
    ]
    for keyword, values, kind, known in sides:
        if not isinstance(values, Mapping | None):
            raise SimulationError(f"{keyword} must map names to values, not be {values!r:.80}.")
        for name, value in (values or {}).items():
            if name in known:
                given[name] = numbers(value, f"{keyword}[{name!r}]")
            elif name in model.initial:
                other = "initial" if keyword == "parameters" else "parameters"
                raise SimulationError(f"{name!r} is not a {kind}. Give it in {other}.")
            else:
                raise SimulationError(f"{keyword}: {unknown(kind, name, known)}")
    return given


def cohort_size(cells: Any, given: Mapping[str, np.ndarray], default: int) -> int:
    lengths = {name: len(value) for name, value in given.items() if value.ndim}
    size = whole(next(iter(lengths.values()), default) if cells is None else cells, "cells")
    for name, length in lengths.items():
        if length != size:
            raise SimulationError(
                f"{name!r} has {length:,} values for {size:,} cells. "
                "Give one number, or one value for each cell."
            )
    return size


def recorded_names(model: Model, record: str | Iterable[str] | None) -> list[str]:
    default = [*model.species, *model.derived]
    if record is None:
        return default
    names = [record] if isinstance(record, str) else list(dict.fromkeys(record))
    for name in set(names).difference(default):
        raise SimulationError(f"record: {unknown('species', name, default)}")
    if not names:
        raise SimulationError(
            "record is empty. Name the species to keep, or leave it out to keep all."
        )
    return names


def stationary(initial: Any) -> tuple[bool, Any]:
    """Whether `initial` asks for a stationary start, and any counts that it gives."""
    if isinstance(initial, Stationary):
        return True, dict(initial)
    if isinstance(initial, str) and initial != "stationary":
        raise SimulationError(
            f'initial gives counts by name or is "stationary", not {initial!r:.60}.'
        )
    return (True, {}) if isinstance(initial, str) else (False, {} if initial is None else initial)


def shard(value: Any, cells: int, seed: Any) -> tuple[int, int] | None:
    if value is None:
        return None
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise SimulationError(f"shard must be a pair such as (1, 4), not {value!r:.60}.")
    count = whole(value[1], "the number of shards", 1, cells)
    index = whole(value[0], "a shard's number", 1, count)
    if seed is None:
        raise SimulationError("shards need a seed (--seed), the same for all of them.")
    return index, count


def tolerance(value: Any) -> float:
    if not isinstance(value, float) or not 1e-11 <= value <= 0.1:
        raise SimulationError(f"tolerance must be a number from 1e-11 to 0.1, not {value!r}.")
    return value
