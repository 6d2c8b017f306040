"""The `observations` section: how each measured column is distributed, given a cell's state."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from torchssa.model import checks
from torchssa.model.errors import ModelError, within
from torchssa.model.initial import ABSOLUTE_SLACK, DISTRIBUTIONS, Initial, parse_initial
from torchssa.model.scope import Scope

#: The columns of a table that say where a measurement belongs.
_AXES = ("time", "cell", "replicate")

_Rule = tuple[str, Callable[[np.ndarray], np.ndarray]]
_NOT_NEGATIVE: _Rule = ("finite and not negative", lambda x: x >= 0)
_RULES: dict[str, _Rule] = {
    "n": ("a whole number from 0", lambda n: (n >= 0) & (abs(n - np.rint(n)) <= ABSOLUTE_SLACK)),
    "p": ("from 0 to 1", lambda p: (p >= 0) & (p <= 1)),
    "dispersion": ("finite and above zero", lambda size: size > 0),
}


def parse_observations(entries: Mapping[str, Any], scope: Scope) -> dict[str, Initial]:
    """Each one's distribution, whose arguments mention only species, parameters and time."""
    observations = {}
    for name, text in entries.items():
        with within(f"observation {name!r}"):
            _check_name(checks.name(name), scope)
            law = parse_initial(text, scope.kinds)
            if law.distribution is None:
                raise ModelError(
                    f"it needs a distribution, as in 'Normal({text!s:.60}, sigma)'. "
                    f"There are {', '.join(DISTRIBUTIONS)}."
                )
            observations[name] = dataclasses.replace(law, args=tuple(map(scope.expand, law.args)))
    return observations


def _check_name(name: str, scope: Scope) -> None:
    if name in _AXES:
        raise ModelError(f"a table's column {name!r} is not a measurement. Rename the observation.")
    if scope.kinds.get(name) == "parameters":
        raise ModelError("a column named as a parameter sets that parameter. Rename one of them.")


def argument_fault(distribution: str, args: Sequence[np.ndarray]) -> tuple[int, str] | None:
    """The first index at which the arguments give no distribution, and what is wrong there."""
    for name, values in zip(DISTRIBUTIONS[distribution][0], args, strict=True):
        is_location = distribution in ("Normal", "LogNormal") and name.startswith("mean")
        rule, holds = ("finite", np.isfinite) if is_location else _RULES.get(name, _NOT_NEGATIVE)
        with np.errstate(invalid="ignore"):
            valid = np.isfinite(values) & holds(values)
        if not valid.all():
            index = int(valid.argmin())
            return index, f"{distribution}'s {name} is {values[index]:g}, but must be {rule}."
    return None
