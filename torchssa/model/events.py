"""The `events` section: assignments made at the instant a condition becomes true."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from torchssa.model import checks
from torchssa.model.errors import ModelError, unknown
from torchssa.model.expression import Expr, as_condition, as_number

KEYS = ("name", "when", "set", "at_start", "persistent", "values_at")


@dataclass(frozen=True)
class Event:
    """The last three fields are SBML's `not initialValue`, `persistent` and
    `useValuesFromTriggerTime`."""

    name: str
    trigger: Expr
    assignments: Mapping[str, Expr]
    at_start: bool
    persistent: bool
    values_at_trigger: bool


def parse_event(
    entry: Any, position: int, targets: Collection[str], formula: Callable[[Any], Expr]
) -> Event:
    checks.table(entry, KEYS)
    assignments = checks.table(checks.required(entry, "set"))
    for target in assignments:
        if target not in targets:
            raise ModelError(unknown("species or parameter", target, targets))
    when = checks.required(entry, "when")
    trigger = formula(when)
    if not isinstance(when, str) or (trigger.op == "number" and trigger.value not in (0, 1)):
        raise ModelError(f"'when' must be a condition, such as 't >= {when}'.")
    values_at = checks.choice(entry.get("values_at", "trigger"), "time", ("trigger", "firing"))
    return Event(
        name=checks.name(entry.get("name", f"event{position}")),
        trigger=as_condition(trigger),
        assignments={target: as_number(formula(value)) for target, value in assignments.items()},
        at_start=checks.flag(entry.get("at_start", True), "at_start"),
        persistent=checks.flag(entry.get("persistent", True), "persistent"),
        values_at_trigger=values_at == "trigger",
    )
