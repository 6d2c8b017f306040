"""Checks on the plain values that a model's sections are written in."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from torchssa.model.errors import ModelError, unknown

NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
MAX_ENTRIES = 100_000


def plain(value: Any) -> Any:
    """A deep copy in dicts, lists and Python scalars, whatever containers were given."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def table(value: Any, keys: Collection[str] | None = None) -> dict[str, Any]:
    """`value` as a mapping, whose keys are among `keys` if those are given."""
    if not isinstance(value, dict):
        raise ModelError(f"expected a table of names and values, not {value!r:.60}.")
    for key in value:
        if keys is not None and key not in keys:
            raise ModelError(unknown("key", key, keys))
    return value


def listing(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise ModelError(f"expected a list in square brackets, not {value!r:.60}.")
    return value


def few_enough(count: int, what: str) -> None:
    if count > MAX_ENTRIES:
        raise ModelError(f"a model may have at most {MAX_ENTRIES:,} {what}.")


def required(entry: Mapping[str, Any], key: str) -> Any:
    if key not in entry:
        raise ModelError(f"{key!r} is missing.")
    return entry[key]


def name(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(NAME, value):
        raise ModelError(
            f"{value!r} cannot be a name. Use letters, digits and underscores, "
            "and do not start with a digit."
        )
    return value


def choice(value: Any, kind: str, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ModelError(unknown(kind, value, options))
    return value


def flag(value: Any, what: str) -> bool:
    if not isinstance(value, bool):
        raise ModelError(f"{what} must be true or false, not {value!r}.")
    return value


def finite(value: Any, what: str) -> float:
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    if not is_number or not -1e308 < value < 1e308:
        raise ModelError(f"{what} must be a finite number, not {value!r:.60}.")
    return float(value)


def positive(value: Any, what: str) -> float:
    if finite(value, what) <= 0:
        raise ModelError(f"{what} must be above zero, not {value!r}.")
    return float(value)


def vector(value: Any, what: str) -> np.ndarray:
    """A list of finite numbers as an array; a lone number is a list of one."""
    items = value if isinstance(value, list) else [value]
    return np.array([finite(item, f"every entry of {what}") for item in items])
