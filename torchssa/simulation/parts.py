"""A worker's task: some consecutive cells, returned as narrow arrays or as a summary."""

import functools
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from torchssa.data.cohort import Cohort, sorted_out
from torchssa.data.tally import tally_of
from torchssa.simulation.order import Order, pieces

_STRETCH = 2**16

#: A cohort's `variables` for consecutive cells. Whole numbers may have any narrower type.
Rows = dict[str, np.ndarray]


def narrowed(values: np.ndarray) -> np.ndarray:
    """A copy, in the narrowest type that holds it."""
    if values.dtype != np.int64:
        return values.copy()
    flat, narrow = values.reshape(-1), np.empty(values.size, np.uint8)
    # A stretch at a time, so that each is still in the cache when it is read again.
    for start in range(0, len(flat), _STRETCH):
        stretch = flat[start : start + _STRETCH]
        bits = np.bitwise_or.reduce(stretch)
        if not 0 <= bits < 2**32:
            return values.copy()
        if bits >= 256**narrow.itemsize:
            narrow, before = np.empty(len(flat), np.min_scalar_type(bits)), narrow
            narrow[:start] = before[:start]
        narrow[start : start + _STRETCH] = stretch
    return narrow.reshape(values.shape)


def full_width(values: np.ndarray) -> np.dtype[Any]:
    return np.dtype(np.float64 if values.dtype.kind == "f" else np.int64)


def _cohorts(order: Order, cells: range, halt: threading.Event | None) -> Iterator[Cohort]:
    """Each is overwritten by the next."""
    most = max(1, min(order.piece_bytes // order.bytes_per_cell, len(order.span)))
    try:
        room = order.spare.pop()
    except IndexError:
        room = np.empty(most * len(order.times) * len(order.names) * order.on_cpu, np.int64)
    for piece in pieces(cells, -(-len(cells) // -(-len(cells) // most))):
        plan = order.plan(piece, halt)
        yield plan.cohort(order.times, order.names, False, room if order.on_cpu else None)
    order.spare.append(room)


def rows_of(order: Order, cells: range, halt: threading.Event | None) -> list[Rows]:
    def rows(cohort: Cohort) -> Rows:
        return {name: narrowed(v.cpu().numpy()) for name, v in cohort.variables.items()}

    return list(map(rows, _cohorts(order, cells, halt)))


def tallies_of(order: Order, cells: range, halt: threading.Event | None) -> dict[str, Any]:
    """Each name's `Tally`, and under the empty name the number of events."""

    def tallies(cohort: Cohort) -> dict[str, Any]:
        assert order.bins
        found = {name: tally_of(cohort[name].cpu().numpy(), order.bins) for name in cohort}
        return found | {"": int(cohort.events.cpu().numpy().sum())}

    return functools.reduce(
        lambda sums, more: {name: sums[name] + more[name] for name in sums},
        map(tallies, _cohorts(order, cells, halt)),
    )


def gathered(order: Order, parts: Iterable[Rows], device: torch.device) -> Cohort:
    whole: Rows = {}
    done = 0
    for rows in parts:
        whole = whole or {
            name: np.empty((len(order.span), *values.shape[1:]), full_width(values))
            for name, values in rows.items()
        }
        for name, values in rows.items():
            whole[name][done : done + len(values)] = values
        done += len(rows["events"])
    tensors = {name: torch.from_numpy(values).to(device) for name, values in whole.items()}
    return Cohort(torch.tensor(order.times, device=device), *sorted_out(tensors), order.run())
