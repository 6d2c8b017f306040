"""The `inputs` section: functions of time, which may move molecules."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchssa.model import checks
from torchssa.model.curves import linear_curve, step_curve
from torchssa.model.errors import ModelError
from torchssa.model.expression import Expr, apply
from torchssa.model.smoothing import smooth_curve
from torchssa.model.syntax import parse

MAX_POINTS = 1_000_000

_POINT_KEYS = ("times", "values", "interpolate")
_RBF_KEYS = ("ridge", "width")
KEYS = ("formula", "adds", "removes", *_POINT_KEYS, *_RBF_KEYS)


@dataclass(frozen=True)
class Transport:
    """An input whose rounded value adds a molecule at each step up, and removes one at each
    step down. A removal that finds no molecule waits for the next."""

    name: str
    signal: Expr
    adds: str | None
    removes: str | None


def parse_input(entry: Any, names: Collection[str]) -> Expr:
    """The value of one input as an expression of time."""
    if "file" in checks.table(entry):
        raise ModelError("'file' works in TOML models only. In Python, give 'times' and 'values'.")
    checks.table(entry, KEYS)
    if "formula" in entry:
        _refuse_keys(entry, (*_POINT_KEYS, *_RBF_KEYS), "beside 'formula'")
        return parse(entry["formula"], names)
    if not any(key in entry for key in _POINT_KEYS):
        raise ModelError("give either 'formula', or 'times', 'values' and 'interpolate'.")

    times, values = (checks.vector(checks.required(entry, key), key) for key in _POINT_KEYS[:2])
    if len(times) != len(values) or not 0 < len(times) <= MAX_POINTS:
        raise ModelError(
            f"there are {len(times)} times and {len(values)} values. "
            f"Give one value for each of 1 to {MAX_POINTS:,} times."
        )
    if "interpolate" not in entry:
        raise ModelError(
            "say what holds between the times: interpolate = 'step', 'linear' or 'rbf'."
        )
    kind = checks.choice(entry["interpolate"], "interpolation", ("step", "linear", "rbf"))
    if kind == "rbf":
        settings = {key: checks.positive(entry[key], key) for key in _RBF_KEYS if key in entry}
        smooth = smooth_curve(times, values, **settings).of()
        # The fit rings a little below a flat baseline, which would make a rate negative.
        return apply("max", smooth, 0) if values.min() >= 0 else smooth
    _refuse_keys(entry, _RBF_KEYS, "without interpolate = 'rbf'")
    for index in np.flatnonzero(np.diff(times) <= 0)[:1]:
        raise ModelError(
            f"times must increase, but {times[index + 1]:g} follows {times[index]:g}. "
            "Only interpolate = 'rbf' takes repeated times."
        )
    return (step_curve if kind == "step" else linear_curve)(times, values).of()


def _refuse_keys(entry: dict[str, Any], keys: Collection[str], reason: str) -> None:
    for key in keys:
        if key in entry:
            raise ModelError(f"{key!r} has no meaning {reason}.")
