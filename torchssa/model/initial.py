"""Values at time 0: numbers, formulas of one another, and random initial counts."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchssa.model.errors import ModelError, unknown
from torchssa.model.expression import Expr, as_number
from torchssa.model.syntax import CALLS, Parser, parse

#: Counts are float64 while they change; the other half of its exact range is room to grow.
MAX_CHANGING_COUNT = 2.0**52
MAX_FIXED_COUNT = 2.0**62

#: How far from a whole number rounding error may have moved a count.
ABSOLUTE_SLACK, RELATIVE_SLACK = 1e-9, 1e-14

#: name -> (its arguments, a sampler taking a NumPy generator and one array for each argument)
DISTRIBUTIONS: dict[str, tuple[tuple[str, ...], Callable[..., np.ndarray]]] = {
    "Poisson": (("mean",), lambda rng, mean: rng.poisson(mean)),
    "Binomial": (("n", "p"), lambda rng, n, p: rng.binomial(np.rint(n).astype(np.int64), p)),
    "NegativeBinomial": (
        ("mean", "dispersion"),
        lambda rng, mean, size: rng.negative_binomial(size, size / (size + mean)),
    ),
    "Normal": (("mean", "sd"), lambda rng, mean, sd: rng.normal(mean, sd)),
    "LogNormal": (("mean of log", "sd of log"), lambda rng, mean, sd: rng.lognormal(mean, sd)),
}


@dataclass(frozen=True)
class Initial:
    """A formula, which is the only entry of `args`, or a `distribution` with its arguments."""

    args: tuple[Expr, ...]
    distribution: str | None = None


def parse_initial(value: Any, names: Collection[str]) -> Initial:
    call = isinstance(value, str) and re.fullmatch(r"([A-Za-z]+)\s*\((.*)\)", value.strip(), re.S)
    if not call or call[1] in CALLS:
        return Initial((as_number(parse(value, names)),))
    if call[1] not in DISTRIBUTIONS:
        raise ModelError(unknown("distribution or function", call[1], [*DISTRIBUTIONS, *CALLS]))
    args, wanted = Parser(call[2], names).arguments(), DISTRIBUTIONS[call[1]][0]
    if len(args) != len(wanted):
        raise ModelError(f"write {call[1]}({', '.join(wanted)}).")
    return Initial(tuple(map(as_number, args)), call[1])


def count_fault(name: str, values: np.ndarray, changes: bool) -> tuple[int, str] | None:
    """The index of the first of `values` that is not a molecule count, and what is wrong."""
    values = np.atleast_1d(values)
    with np.errstate(invalid="ignore"):
        whole = np.abs(values - np.rint(values)) <= ABSOLUTE_SLACK + RELATIVE_SLACK * values
    counts = whole & (np.rint(values) >= 0)
    small = values <= (MAX_CHANGING_COUNT if changes else MAX_FIXED_COUNT)
    if (counts & small).all():
        return None
    index = int(np.argmin(counts & small))
    start = f"the initial count of {name!r} is {values[index]:.15g}"
    if not counts[index]:
        return index, (
            f"{start}, but a count is a whole number from 0. Round it, as floor(x + 0.5); for an "
            "SBML file give system_size= (--system-size), the molecules in one unit of amount."
        )
    return index, (
        f"{start}, too large to change exactly by single molecules (the limit is 2**52). Hold it "
        f"fixed: boundary=[{name!r}] (--boundary {name}) for an SBML file, or make it a parameter."
    )
