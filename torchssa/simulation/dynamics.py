"""A model as a simulator sees it: propensities, and one rule for all that happens otherwise.

Events and inputs that move molecules become a single simultaneous assignment, `settle`, on the
model's variables and a few hidden ones. It is made at time 0, at every breakpoint, and
whenever `unsettled` holds. Each time it carries out at most one event.
"""

import functools
from collections.abc import Mapping

import numpy as np

from torchssa.model.algebra import is_whole, mentions, vanishes
from torchssa.model.errors import within
from torchssa.model.events import Event
from torchssa.model.expression import (
    FALSE,
    TIME,
    TRUE,
    ZERO,
    Expr,
    apply,
    as_condition,
    as_number,
    fold,
    number,
    rebuild,
    substitute,
    symbol,
    symbols,
    where,
)
from torchssa.model.initial import ABSOLUTE_SLACK, MAX_CHANGING_COUNT, RELATIVE_SLACK
from torchssa.model.inputs import Transport
from torchssa.model.model import Model
from torchssa.model.staircase import NOISE, rounded, staircase
from torchssa.model.timing import CLOCK, hold_steps, next_breakpoint
from torchssa.simulation.population import Value

MAX_CASCADE = 10_000

#: 0, or one more than the index in `Dynamics.faults` of what went wrong, with the value at fault.
FAULT, FAULT_VALUE = symbol("#fault"), symbol("#fault value")


class Dynamics:
    """`signals` replaces the signals of the named transports by their precomputed staircases."""

    def __init__(self, model: Model, signals: Mapping[str, Expr]) -> None:
        self.model = model
        self.species = [symbol(name) for name in model.species]
        self._counts = frozenset(self.species)
        self.propensities = hold_steps([r.propensity for r in model.reactions], self._counts)
        #: The value at time 0 of each variable that is neither a species nor a parameter.
        self.hidden: dict[Expr, Expr] = {FAULT: ZERO}
        self.settle: dict[Expr, Expr] = {}
        self.unsettled = FALSE
        self.faults: list[str] = []
        self._timed = list(self.propensities)

        for transport in model.transports:
            self._transport(transport, signals.get(transport.name))
        if model.events:
            self._events(model.events)
        if self.faults:
            self.hidden[FAULT_VALUE] = ZERO
            self.unsettled |= FAULT > 0
        #: What changes during a run, species first.
        self.variables = list(dict.fromkeys([*self.species, *self.hidden, *self.settle]))
        self.next_breakpoint = next_breakpoint(self._timed)
        #: Whether anything changes smoothly with time, which calls for thinning.
        self.thinned = TIME in symbols(*self.propensities, self.unsettled)

    def _held(self, expr: Expr) -> Expr:
        self._timed += hold_steps([expr], self._counts)
        return self._timed[-1]

    def _now(self, expr: Expr) -> Expr:
        """`expr` at this instant, after the assignments made so far."""
        return fold([expr], rebuild, {**self.settle, TIME: CLOCK})[0]

    def _variable(self, name: str, start: Expr = ZERO) -> Expr:
        self.hidden[symbol(name)] = start
        return symbol(name)

    def _fail_if(self, condition: Expr, message: str, value: Expr) -> None:
        if condition is not FALSE:
            self.faults.append(message)
            self.settle[FAULT] = where(condition, len(self.faults), self._now(FAULT))
            self.settle[FAULT_VALUE] = where(condition, value, self._now(FAULT_VALUE))

    def _transport(self, transport: Transport, steps: Expr | None) -> None:
        signal = self._held(steps or transport.signal)
        target = signal if steps else rounded(signal)
        level = self._variable(
            f"#level {transport.name}", substitute(target, {TIME: ZERO, CLOCK: ZERO})
        )
        if not steps:
            # Without the margin, rounding noise at a crossing would move molecules to and fro.
            margin = (apply("abs", level) + 1) * NOISE
            moved = ~((signal < level + 0.5) & (signal >= level - 0.5 - margin))
            self.unsettled |= moved
            target = where(moved, target, level)
            self._fail_if(
                ~(apply("abs", self._now(target)) < 2.0**50),
                f"input {transport.name!r} is {{:g}}, which is no count",
                self._now(target),
            )
        rise = self._now(target) - level
        self.settle[level] = self._now(target)
        if transport.adds:
            added = symbol(transport.adds)
            self.settle[added] = self._now(added) + where(rise > 0, rise, 0)
        if transport.removes:
            removed, owed = symbol(transport.removes), self._variable(f"#owed {transport.name}")
            due, present = owed - where(rise < 0, rise, 0), self._now(removed)
            taken = where(due < present, due, present)
            self.settle |= {removed: present - taken, owed: due - taken}
            self.unsettled |= owed * removed > 0

    def _events(self, events: tuple[Event, ...]) -> None:
        updates: dict[Expr, Expr] = {}
        wrong: list[tuple[Expr, str, Expr]] = []
        fired = FALSE
        for index, event in enumerate(events):
            trigger = self._held(event.trigger)
            was_true = self._variable(f"#trigger {index}", number(not event.at_start))
            is_true, before = self._now(trigger), as_condition(was_true)
            self.unsettled |= (trigger & ~before) | (~trigger & before)
            updates[was_true] = as_number(is_true)
            rises = ready = is_true & ~before
            # The first event never waits for another.
            if index:
                waiting = self._variable(f"#waiting {index}")
                ready = (rises | as_condition(waiting)) & (TRUE if event.persistent else is_true)
                updates[waiting] = as_number(ready & fired)
            fires = ready & ~fired
            fired |= ready
            for name, formula in event.assignments.items():
                target, value = symbol(name), self._now(formula)
                if index and event.values_at_trigger and symbols(formula):
                    kept = self._variable(f"#kept {index} {name}")
                    value = updates[kept] = where(rises, value, kept)
                valid, need = apply("abs", value) < np.inf, "a finite number"
                stored = value
                if target in self._counts:
                    stored = value if is_whole(formula, self._counts) else rounded(value)
                    slack = apply("abs", value) * RELATIVE_SLACK + ABSOLUTE_SLACK
                    valid = (apply("abs", value - stored) <= slack) & (stored >= 0)
                    valid &= stored <= MAX_CHANGING_COUNT
                    need = "a whole number from 0 to 2**52"
                message = f"event {event.name!r} sets {name!r} to {{:.15g}}, which must be {need}"
                wrong.append((fires & ~valid, message, value))
                updates[target] = where(fires, stored, updates.get(target, self._now(target)))
        cascade = self._variable("#cascade")
        self.unsettled |= cascade > 0
        self.settle |= updates | {cascade: where(fired, cascade + 1, 0)}
        names = ", ".join(event.name for event in events[:10])
        wrong.append(
            (cascade > MAX_CASCADE, f"events ({names}) keep setting one another off", ZERO)
        )
        for fault in wrong:
            self._fail_if(*fault)


def dynamics_of(model: Model, values: Mapping[Expr, Value], end: float) -> Dynamics:
    """The dynamics up to time `end`, for parameter `values` that are scalars or one for each cell.

    A transport that is the same in every cell is worked out once, as a staircase.
    """
    assigned = {symbol(name) for event in model.events for name in event.assignments}
    signals = []
    for transport in model.transports:
        needed = [found for found in symbols(transport.signal) if found is not TIME]
        if all(values[found].ndim == 0 and found not in assigned for found in needed):
            settings = tuple((found, float(values[found])) for found in needed)
            with within(f"input {transport.name!r}"):
                signals.append((transport.name, steps_of(transport.signal, settings, end)))
    return _dynamics(model, tuple(signals))


@functools.lru_cache(16)
def steps_of(signal: Expr, settings: tuple[tuple[Expr, float], ...], end: float) -> Expr:
    return staircase(signal, {name: np.float64(value) for name, value in settings}, end).of()


@functools.lru_cache(16)
def _dynamics(model: Model, signals: tuple[tuple[str, Expr], ...]) -> Dynamics:
    return Dynamics(model, dict(signals))


def may_overdraw(dynamics: Dynamics, index: int) -> list[Expr]:
    """The species that reaction `index` could take below zero, going by the form of its law."""
    law = dynamics.propensities[index]

    def safe(species: Expr, taken: int) -> bool:
        return mentions(law, {species}) and all(
            vanishes(law, species, number(count)) for count in range(taken)
        )

    reaction = dynamics.model.reactions[index]
    if reaction.constant is not None:
        return []
    lost = {symbol(name): -count for name, count in reaction.change.items() if count < 0}
    return [species for species, taken in lost.items() if not safe(species, taken)]
