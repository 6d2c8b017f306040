"""The names that a model declares, and what each stands for in a formula."""

import dataclasses
import graphlib
from collections.abc import Iterable, Mapping
from typing import Any

from torchssa.model import checks
from torchssa.model.errors import ModelError, within
from torchssa.model.expression import TIME, ZERO, Expr, as_number, substitute, symbol, symbols
from torchssa.model.initial import Initial, parse_initial
from torchssa.model.inputs import parse_input
from torchssa.model.syntax import check_size, parse


class Scope:
    """Parses formulas, and writes inputs and derived quantities out in place.

    What comes back mentions only species, parameters and time. `used` collects every name
    that some formula has mentioned.
    """

    def __init__(self, declared: Mapping[str, Mapping[str, Any]]) -> None:
        self.kinds: dict[str, str] = {}
        self.used: set[str] = set()
        for section, entries in declared.items():
            for name in entries:
                with within(section):
                    checks.name(name)
                if self.kinds.setdefault(name, section) != section:
                    raise ModelError(
                        f"{name!r} is among both the {self.kinds[name]} and the {section}. "
                        "Rename one of them."
                    )
        written = {}
        for name, entry in declared["inputs"].items():
            with within(f"input {name!r}"):
                written[name] = parse_input(entry, self.kinds)
        for name, formula in declared["derived"].items():
            with within(f"derived {name!r}"):
                written[name] = parse(formula, self.kinds)
        self.definitions: dict[Expr, Expr] = {}
        for name in in_order({name: [expr] for name, expr in written.items()}):
            with within(repr(name)):
                self.definitions[symbol(name)] = self.expand(as_number(written[name]))
        inputs = [self.definitions[symbol(name)] for name in declared["inputs"]]
        counts = {found for found in symbols(*inputs) if self.kinds.get(found.value) == "species"}
        for name, formula in zip(declared["inputs"], inputs, strict=True) if counts else ():
            for mentioned in symbols(formula):
                if mentioned in counts:
                    raise ModelError(
                        f"input {name!r} depends on the species {mentioned.value!r}. An input is "
                        "a function of time and parameters; put this formula under 'derived'."
                    )

    def expand(self, expr: Expr) -> Expr:
        mentioned = symbols(expr)
        self.used.update(found.value for found in mentioned)
        if any(found in self.definitions for found in mentioned):
            return check_size(substitute(expr, self.definitions))
        return expr

    def formula(self, text: Any) -> Expr:
        return self.expand(parse(text, self.kinds))

    def initial(self, value: Any) -> Initial:
        start = parse_initial(value, self.kinds)
        args = tuple(substitute(self.expand(arg), {TIME: ZERO}) for arg in start.args)
        return dataclasses.replace(start, args=args)


def in_order(definitions: Mapping[str, Iterable[Expr]]) -> list[str]:
    """The names, each after the names that its expressions mention."""
    needs = {
        name: [found.value for found in symbols(*exprs) if found.value in definitions]
        for name, exprs in definitions.items()
    }
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        circle = " -> ".join(error.args[1])
        raise ModelError(f"these definitions go round in a circle: {circle}.") from None
