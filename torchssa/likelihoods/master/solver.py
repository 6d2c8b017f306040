"""Solving many master equations on one state space, as a differentiable torch function."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchssa.likelihoods.master import layout as at
from torchssa.likelihoods.master.signals import Signals
from torchssa.simulation import native
from torchssa.simulation.threads import in_threads


@dataclass(frozen=True)
class System:
    """`moves` is [moves, (source, target, channel)], as `layout` describes it."""

    states: int
    species: int
    moves: np.ndarray
    weights: np.ndarray
    signal_of: np.ndarray
    signals: Signals

    @functools.cached_property
    def band(self) -> tuple[int, int]:
        inside = self.moves[self.moves[:, 1] >= 0]
        jumps = inside[:, 1] - inside[:, 0]
        return int(jumps.max(initial=0)), int(-jumps.min(initial=0))


class Solved(NamedTuple):
    probabilities: Tensor  # [lanes, times, states]; NaN in a lane that failed
    losses: Tensor  # [lanes, species]
    control: Tensor  # [lanes, layout.CONTROLS], as each lane ended


def solve(
    system: System,
    times: np.ndarray,
    start: Tensor,
    constants: Tensor,
    values: Tensor,
    tolerance: Tensor,
    ends: Tensor,
    negligible: float = 0,
) -> Solved:
    """Each lane has a `start` [states], `constants` [channels], `values` of the signals' names, a
    `tolerance` for the total error of one step, and the last of `times` that it needs.
    States are left at zero until a probability above `negligible` comes near them."""
    taped = torch.is_grad_enabled() and any(v.requires_grad for v in (start, constants, values))
    own = start, constants, values, tolerance, ends
    return Solved(*_Solve.apply(system, times, taped, negligible, *own))


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, system: System, times: np.ndarray, taped: bool, negligible: float, *own: Tensor
    ) -> Any:
        lanes = len(own[0])
        filled = np.minimum(np.arange(-(-lanes // at.LANES) * at.LANES), lanes - 1)
        start, constants, values, tolerance, ends = (part.detach().numpy()[filled] for part in own)
        turns = system.signals.stops
        stops = np.union1d(times, turns[(turns > 0) & (turns < times[-1])])
        outputs = np.full(len(stops), -1)
        outputs[np.searchsorted(stops, times)] = range(len(times))
        control = np.zeros((len(filled), at.CONTROLS))
        control[:, at.TOLERANCE], control[:, at.END] = tolerance, ends
        control[:, at.NEGLIGIBLE] = negligible
        control[:, at.TRIAL] = np.where(np.isinf(tolerance), np.inf, 1e-3 * times[-1])
        results = np.zeros((len(filled), len(times), system.states))
        losses = np.zeros((len(filled), system.species))
        shared = {at.STOP_TIMES: stops, at.STOP_OUTPUTS: outputs}
        groups = [
            _Group(system, len(times), shared, constants[part], values[part])
            for part in _parts(len(filled))
        ]
        _in_threads(
            [
                functools.partial(group.forward, start[p], control[p], results[p], losses[p], taped)
                for group, p in zip(groups, _parts(len(filled)), strict=True)
            ],
            system,
        )
        results[control[:, at.FAULT] > 0] = np.nan
        ctx.groups, ctx.system, ctx.starts_at_zero = groups, system, times[0] == 0
        found = [torch.from_numpy(array[:lanes]) for array in (results, losses, control)]
        ctx.mark_non_differentiable(*found[1:])
        return tuple(found)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        lanes, size = len(upstream[0]), len(ctx.groups) * at.LANES
        pulls = np.zeros((size, *upstream[0].shape[1:]))
        pulls[:lanes] = upstream[0].numpy()
        wanted = range(len(ctx.system.signals.names) * ctx.needs_input_grad[6])
        tasks = [
            functools.partial(group.backward, pulls[part], wanted)
            for group, part in zip(ctx.groups, _parts(size), strict=True)
        ]
        columns = zip(*_in_threads(tasks, ctx.system), strict=True)
        start, constants, values = (torch.from_numpy(np.concatenate(c)[:lanes]) for c in columns)
        start = start + upstream[0][:, 0] if ctx.starts_at_zero else start
        return None, None, None, None, start, constants, values if wanted else None, None, None


class _Group:
    """Four lanes."""

    def __init__(
        self,
        system: System,
        outputs: int,
        shared: dict[int, np.ndarray],
        constants: np.ndarray,
        values: np.ndarray,
    ) -> None:
        self._system, self._values, signals = system, values, system.signals
        rows = np.hstack([np.zeros((at.LANES, signals.first_name)), values])
        self._job = np.zeros(at.FIELDS, np.int64)
        self._job[at.STATES : at.CAPACITY] = (
            system.states, *system.band, len(system.moves), (system.moves[:, 1] < 0).sum(),
            len(system.signal_of), len(signals.formulas), signals.switches,
            outputs, rows.shape[1], system.species,
        )  # fmt: skip
        self._arrays = shared | {
            at.MOVE_TABLE: system.moves,
            at.WEIGHTS: system.weights,
            at.SIGNAL_OF: system.signal_of,
            at.CONSTANTS: _aligned(constants.T),
            at.VALUES: rows,
        }
        if signals.compiled:
            self._job[at.HOOK] = signals.compiled.address
            self._arrays[at.HOOK_REALS] = signals.compiled.reals
            self._arrays[at.HOOK_INTS] = signals.compiled.ints

    def forward(
        self,
        start: np.ndarray,
        control: np.ndarray,
        out: np.ndarray,
        losses: np.ndarray,
        taped: bool,
    ) -> None:
        first, capacity = control.copy(), 256 * taped
        active = (
            24 + np.flatnonzero(start.any(0)).max(initial=0) if first[0, at.NEGLIGIBLE] else np.inf
        )
        while True:
            self._job[at.ACTIVE] = min(active, self._system.states)
            control[:], losses[:], self._job[[at.CAPACITY, at.STEPS]] = first, 0, (capacity, 0)
            self._arrays[at.TAPE] = _quads(capacity, self._system.states)
            self._arrays[at.LOG] = np.zeros((capacity + 1, at.LANES, at.LOGGED))
            own = {at.VECTOR: _aligned(start.T), at.CONTROL: control, at.RESULTS: out}
            if not self._run(own | {at.LOSSES: losses}, bands=1):
                return
            capacity *= 8

    def backward(self, pulls: np.ndarray, wanted: Sequence[int]) -> tuple[np.ndarray, ...]:
        system, steps = self._system, self._job[at.STEPS]
        self._job[at.BACKWARD] = 1
        vector, constants = _quads(system.states), _quads(len(system.signal_of))
        drives = _quads(steps, at.STAGES, len(system.signals.formulas))
        vector[:], constants[:], drives[:] = 0, 0, 0
        own = {at.VECTOR: vector, at.FOR_CONSTANTS: constants, at.FOR_SIGNALS: drives}
        self._run(own | {at.RESULTS: pulls}, bands=at.STAGES)
        values = np.zeros((at.LANES, 0))
        if wanted:
            with np.errstate(all="ignore"):
                log = self._arrays[at.LOG][:steps]
                values = system.signals.gradient(wanted, self._values, log, drives)
        return vector.T, constants.T, values

    def _run(self, own: dict[int, np.ndarray], bands: int) -> int:
        system, (below, above) = self._system, self._system.band
        work = {
            at.BANDS: _quads(bands, system.states + below, below + above + 1),
            at.SLOPES: _quads(at.STAGES + 1, system.states),
            at.STAGE_VALUES: _quads(at.STAGES, system.states),
            at.RATES: _quads(len(system.signal_of)),
            at.DRIVES: _quads(at.STAGES, len(system.signals.formulas)),
            at.SPARE: _quads(system.signals.first_name),
        }
        for field, array in (self._arrays | own | work).items():
            self._job[field] = array.ctypes.data
        return _kernel()(self._job.ctypes.data)


def _kernel() -> Callable[[int], int]:
    return native.routine("torchssa.likelihoods.master.kernel")


def _parts(lanes: int) -> list[slice]:
    return [slice(first, first + at.LANES) for first in range(0, lanes, at.LANES)]


def _quads(*shape: int) -> np.ndarray:
    return torch.empty(*shape, at.LANES, dtype=torch.float64).numpy()


def _aligned(array: np.ndarray) -> np.ndarray:
    copy = _quads(len(array))
    copy[:] = array
    return copy


def _in_threads(tasks: Sequence[Callable[[], Any]], system: System) -> list[Any]:
    _kernel()
    if len(tasks) == 1 or len(tasks) * system.states < 300:
        return [task() for task in tasks]
    return in_threads(tasks)
