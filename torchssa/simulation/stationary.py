"""A stationary start, by a burn-in with time frozen at 0.

A pilot of a few cells, each copied many times, runs for doubling times until it has outlasted
the slowest rate that it sees and has stopped drifting. The cohort then runs for that long.
"""

import functools
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NoReturn, Protocol

import numpy as np

from torchssa.model.errors import SimulationError, within
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import TIME, ZERO, Expr, fold, number, rebuild, symbol, symbols
from torchssa.model.model import Model
from torchssa.simulation.dynamics import Dynamics
from torchssa.simulation.population import Value, placed

#: The burn-in lasts at least this many of the slowest time scale.
SCALES = 12
#: After this many, a drift is taken for endless: of a species that nothing removes, and of any.
MOST_SCALES_UNREMOVED, MOST_SCALES = 100, 10_000
MOST_DOUBLINGS = 200
#: The pilot's evenly spaced cells, the least copies of a cell, and its least size.
SPACED, COPIES, PILOT = 8, 48, 1024
#: A change of more standard errors than this is a drift.
DRIFT = 4.0
#: An eigenvalue this small beside the largest is the rounding error of a conserved total's zero.
ROUNDING = 1e-10

Values = Mapping[Expr, Value]
_Arrays = dict[Expr, np.ndarray]


class Advance(Protocol):
    def __call__(
        self, dynamics: Dynamics, values: Values, span: float, stream: int, trial: int = 0
    ) -> tuple[Values, Value]:
        """The values after `span`, and each cell's firings: of the cohort, or of `trial` cells."""


def stationary_values(model: Model, values: Values, advance: Advance, length: float) -> Values:
    """`values`, with each cell's counts drawn from the stationary law that it tends to."""
    dynamics = _frozen_dynamics(model)
    if not dynamics.model.changing:
        return values
    with within("initial='stationary'"):
        return advance(dynamics, values, length, 0)[0]


def burn_in_length(model: Model, cells: int, batches: Iterable[Values], advance: Advance) -> float:
    """For a cohort of `cells`, whose values come in consecutive `batches`."""
    dynamics = _frozen_dynamics(model)
    if not dynamics.model.changing:
        return 1.0
    used = {*map(symbol, dynamics.model.changing), *symbols(*dynamics.propensities)}
    chosen = _representatives(cells, batches, used)
    with within("initial='stationary'"):
        return _Pilot(dynamics, chosen, advance).length()


class _Frozen(Model):
    """A model's reactions as they are at time 0, with no events and no molecules moved."""

    def __init__(self, model: Model) -> None:
        reactions = tuple(
            replace(
                r, propensity=at_time_0(r.propensity), constant=r.constant and at_time_0(r.constant)
            )
            for r in model.reactions
        )
        changing = frozenset(name for reaction in reactions for name in reaction.change)
        vars(self).update(
            vars(model), reactions=reactions, changing=changing, events=(), transports=()
        )


def at_time_0(expr: Expr) -> Expr:
    def visit(part: Expr, args: list[Expr]) -> Expr:
        part = rebuild(part, args)
        return number(evaluate([part], {})[0]) if part.op == "curve" else part

    return fold([expr], visit, {TIME: ZERO})[0]


@functools.lru_cache(16)
def _frozen_dynamics(model: Model) -> Dynamics:
    return Dynamics(_Frozen(model), {})


class _Pilot:
    """Copies of some of the cohort's cells. Its arrays end in the axes [cells, copies]."""

    def __init__(self, dynamics: Dynamics, values: _Arrays, advance: Advance) -> None:
        model, self.dynamics = dynamics.model, dynamics
        self.species = [symbol(name) for name in model.species if name in model.changing]
        #: [species, reactions]
        self.change = np.array(
            [[r.change.get(name.value, 0) for r in model.reactions] for name in self.species], float
        )
        cells = max(value.size for value in values.values())
        self.shape = cells, max(COPIES, PILOT // cells)
        self.values: Values = {
            name: np.repeat(v, self.shape[1]) if v.ndim else v for name, v in values.items()
        }
        self._advance, self._streams = advance, itertools.count(1)

    def length(self) -> float:
        """How long a cell takes to forget its start."""
        fastest = self._grid(self.dynamics.propensities).sum(0).max()
        time, span = 0.0, 1 / fastest if 0 < fastest < np.inf else 1.0
        for _ in range(MOST_DOUBLINGS):
            before = self._grid(self.species)
            self.values, events = self._run(self.values, span, self.shape[0] * self.shape[1])
            time = span = time + span
            after = self._grid(self.species)
            drifting = _drifts(before, after)
            slowest, removed = self._slowest_rate()
            if time * slowest >= SCALES and not drifting.any():
                return time
            endless = drifting & (
                time * slowest > np.where(removed, MOST_SCALES, MOST_SCALES_UNREMOVED)
            )
            if endless.any() and slowest < np.inf:
                self._refuse(endless, time)
            if events.max() > PILOT and after.sum() > 1.3 * before.sum():
                self._scout(int(events.argmax()), max(3 * time, SCALES / slowest))
        self._refuse(drifting, time)

    def _run(self, values: Values, span: float, cells: int) -> tuple[Values, Value]:
        with within("in a trial run that looks for a stationary distribution"):
            return self._advance(self.dynamics, values, span, next(self._streams), cells)

    def _scout(self, copy: int, span: float) -> None:
        """Send one growing copy ahead: if it explodes, it reaches the limit far sooner than all."""
        self._run({n: v[copy : copy + 1] if v.ndim else v for n, v in self.values.items()}, span, 1)

    def _grid(self, exprs: list[Expr], more: Expr | None = None) -> np.ndarray:
        """[exprs, cells, copies], if need be with one `more` molecule of a species."""
        values = self.values if more is None else {**self.values, more: self.values[more] + 1}
        size = self.shape[0] * self.shape[1]
        found = [np.broadcast_to(value, size) for value in evaluate(exprs, values)]
        return np.array(found, float).reshape(-1, *self.shape)

    @functools.cached_property
    def _readers(self) -> list[list[int]]:
        """For each species, the reactions whose propensities mention it."""
        read = [set(symbols(law)) for law in self.dynamics.propensities]
        return [[j for j, names in enumerate(read) if name in names] for name in self.species]

    def _slowest_rate(self) -> tuple[float, np.ndarray]:
        """The slowest rate in any cell, and whether each species is being removed.

        The rates are those at which a molecule is removed (or else made), and at which the
        linearised means relax: two fast cycles may exchange their molecules slowly.
        """
        laws = self.dynamics.propensities
        flux = self._grid(laws)
        slopes = np.zeros((self.shape[0], len(laws), len(self.species)))
        for column, (name, rows) in enumerate(zip(self.species, self._readers, strict=True)):
            rise = self._grid([laws[row] for row in rows], more=name) - flux[rows]
            # A law need not be defined beyond a conserved total.
            slopes[:, rows, column] = np.where(np.isfinite(rise), rise, 0).mean(-1).T
        gains, losses = self.change.clip(min=0), (-self.change).clip(min=0)
        removal = np.einsum("sr,crs->sc", losses, slopes)
        turnover = np.where(removal > 0, removal, gains @ flux.mean(-1))
        modes = np.linalg.eigvals(self.change @ slopes)
        modes = modes[abs(modes) > ROUNDING * abs(modes).max(-1, keepdims=True)]
        # An oscillation's damping may come out as nearly zero. Its drift tells more.
        rates = np.append(turnover[turnover > 0], np.maximum(abs(modes.real), abs(modes) / 10))
        return float(rates.min(initial=np.inf)), losses @ flux.mean(-1) > 0

    def _refuse(self, drifting: np.ndarray, time: float) -> NoReturn:
        names = [repr(self.species[row].value) for row in np.flatnonzero(drifting.any(-1))[:5]]
        raise SimulationError(
            f"{', '.join(names) or 'the counts'} had not settled by t = {time:.3g}, with inputs "
            "held at their values at time 0 and no events, so there may be no stationary "
            "distribution. Check that whatever is made is also removed, or give initial counts."
        )


def _representatives(cells: int, batches: Iterable[Values], used: set[Expr]) -> _Arrays:
    """Evenly spaced cells, and those with each value's extremes and its least size above zero."""
    spaced = np.linspace(0, cells - 1, SPACED).astype(int)
    chosen: _Arrays = {}
    numbers, seen = spaced[:0], 0
    for batch in batches:
        pool = {
            name: np.concatenate([chosen[name], placed(v)]) if seen and v.ndim else placed(v)
            for name, v in batch.items()
        }
        varying = [value for name, value in pool.items() if value.ndim and name in used]
        if not varying:
            return {name: value[:1] if value.ndim else value for name, value in pool.items()}
        fresh = len(varying[0]) - len(numbers)
        numbers, seen = np.append(numbers, np.arange(seen, seen + fresh)), seen + fresh
        found = [*np.searchsorted(numbers, spaced[spaced < seen])]
        for value in varying:
            found += [value.argmin(), value.argmax(), np.where(value, abs(value), np.inf).argmin()]
        rows = np.unique(found)
        chosen = {name: value[rows] if value.ndim else value for name, value in pool.items()}
        numbers = numbers[rows]
    return chosen


def _drifts(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Whether a mean or a spread has moved, in that cell or in all together: [species, cells]."""
    centre = (before + after).mean(-1, keepdims=True) / 2
    moves = np.stack([after - before, abs(after - centre) - abs(before - centre)])
    total, squares = moves.sum(-1), (moves**2).sum(-1)
    pooled = total.sum(-1) ** 2 > DRIFT**2 * squares.sum(-1)
    return ((total**2 > DRIFT**2 * squares) | (pooled[..., None] & (squares > 0))).any(0)
