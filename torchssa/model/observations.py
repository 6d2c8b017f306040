"""The `observations` section: how each measured column is distributed, given a cell's state."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from torchssa.model import checks
from torchssa.model.errors import ModelError, within
from torchssa.model.initial import DISTRIBUTIONS, Initial, parse_initial
from torchssa.model.scope import Scope

#: The columns of a table that say where a measurement belongs.
_AXES = ("time", "cell", "replicate")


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
