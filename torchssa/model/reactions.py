"""The `reactions` section: one line of text to one or two reaction channels."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torchssa.model import checks
from torchssa.model.errors import ModelError
from torchssa.model.expression import Expr, as_number, combine, symbol
from torchssa.model.syntax import Parser

MAX_STOICHIOMETRY = 1_000_000
MAX_ORDER = 20

_TERM = re.compile(rf"(?:([0-9]{{1,20}})\s*(?:\*\s*)?)?({checks.NAME})")


@dataclass(frozen=True)
class Reaction:
    """One channel. `constant` is its mass-action constant, or None if the law was given whole."""

    name: str
    reactants: Mapping[str, int]
    products: Mapping[str, int]
    propensity: Expr
    constant: Expr | None

    @cached_property
    def change(self) -> dict[str, int]:
        """The net change of each species that changes."""
        net = dict(self.products)
        for species, count in self.reactants.items():
            net[species] = net.get(species, 0) - count
        return {species: count for species, count in net.items() if count}


@dataclass(frozen=True)
class Equation:
    """A line split into its parts, before the names in its rates are known."""

    label: str
    left: dict[str, int]
    right: dict[str, int]
    reversible: bool
    mass_action: bool
    rates: str

    def channels(
        self, names: Collection[str]
    ) -> list[tuple[str, dict[str, int], dict[str, int], Expr]]:
        """Name, reactants, products and rate of the forward and any backward channel."""
        rates = [as_number(rate) for rate in Parser(self.rates, names).arguments()]
        if len(rates) != 1 + self.reversible:
            wanted = "two rates, forward and backward" if self.reversible else "one rate"
            raise ModelError(f"it needs {wanted}, but has {len(rates)}.")
        sides = [(self.left, self.right), (self.right, self.left)]
        suffixes = ["", " (backward)"]
        return [
            (self.label + suffix if self.label else equation_text(*side), *side, rate)
            for suffix, side, rate in zip(suffixes, sides, rates, strict=False)
        ]


def parse_equation(line: Any) -> Equation:
    """Split `[label:] reactants -> products : rates`, or the same with `<->` or `:=`."""
    before, arrow, after = line.partition("->") if isinstance(line, str) else ("", "", "")
    right, colon, rates = after.partition(":")
    if not arrow or not colon:
        raise ModelError("write a reaction as text like 'A + B -> C : k', with '->' and ':'.")
    label, _, left = before.removesuffix("<").rpartition(":")
    return Equation(
        label=checks.name(label.strip()) if label else "",
        left=_side(left),
        right=_side(right),
        reversible=before.endswith("<"),
        mass_action=not rates.startswith("="),
        rates=rates.removeprefix("="),
    )


def _side(text: str) -> dict[str, int]:
    counts: dict[str, int] = {}
    if text.strip() not in ("", "0", "∅"):
        for term in text.split("+"):
            match = _TERM.fullmatch(term.strip())
            if not match:
                raise ModelError(
                    f"{term.strip()!r:.60} is not a species with an optional whole number "
                    "before it, such as 'P' or '2 P'."
                )
            counts[match[2]] = counts.get(match[2], 0) + int(match[1] or 1)
    if max(counts.values(), default=0) > MAX_STOICHIOMETRY:
        raise ModelError(f"a stoichiometry may be at most {MAX_STOICHIOMETRY:,}.")
    return {name: count for name, count in counts.items() if count}


def equation_text(
    reactants: Mapping[str, int], products: Mapping[str, int], arrow: str = "->"
) -> str:
    left, right = (
        " + ".join(name if count == 1 else f"{count} {name}" for name, count in side.items())
        for side in (reactants, products)
    )
    return f"{left} {arrow} {right}".strip()


def falling_factorial(count: Expr, order: int) -> Expr:
    if order > MAX_ORDER:
        raise ModelError(
            f"mass action takes at most {MAX_ORDER} molecules of a species. "
            "Give the whole propensity with ':='."
        )
    return combine("mul", (count - taken for taken in range(order)))


def mass_action(constant: Expr, reactants: Mapping[str, int]) -> Expr:
    """`constant` times the number of distinct sets of reactant molecules."""
    for name, order in reactants.items():
        if order == 1:
            constant = constant * symbol(name)
        else:
            constant = constant * falling_factorial(symbol(name), order) / math.factorial(order)
    return constant
