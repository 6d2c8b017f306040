"""What the ids of an SBML model stand for: counts, values, rules and rates."""

import functools
from collections import Counter
from collections.abc import Collection
from typing import Any

from torchssa.formats.sbml.mathml import MathReader
from torchssa.model import checks
from torchssa.model.errors import ModelError, unknown, within
from torchssa.model.expression import ONE, TIME, Expr, fold, number, substitute, symbol
from torchssa.model.scope import in_order
from torchssa.model.staircase import rounded
from torchssa.model.syntax import check_size


class Names:
    """In a model a species' name stands for its count. In SBML math it stands for an amount
    or a concentration, which is the count divided by `per_unit`."""

    def __init__(self, model: Any, system_size: float | None, boundary: Collection[str]) -> None:
        self._model = model
        self.rounds, self.size = system_size is not None, number(system_size or 1)
        self._math = MathReader(model)
        self.species = {species.getId(): species for species in model.getListOfSpecies()}
        self.reactions = {reaction.getId(): reaction for reaction in model.getListOfReactions()}
        self.quantities = {
            **{
                c.getId(): c.getSize() if c.isSetSize() else None
                for c in model.getListOfCompartments()
            },
            **{
                p.getId(): p.getValue() if p.isSetValue() else None
                for p in model.getListOfParameters()
            },
        }
        self._refuse_repeated_ids()
        for name in boundary:
            checks.choice(name, "species in boundary", self.species)
        self.fixed = set(boundary) | {
            name
            for name, species in self.species.items()
            if species.getBoundaryCondition() or species.getConstant()
        }
        self.rule_math = {rule.getVariable(): rule.getMath() for rule in model.getListOfRules()}
        self._start_math = {a.getSymbol(): a.getMath() for a in model.getListOfInitialAssignments()}
        self.assigned = {
            assignment.getVariable()
            for event in model.getListOfEvents()
            for assignment in event.getListOfEventAssignments()
        }
        for name in (*self.rule_math, *self._start_math, *self.assigned):
            if name not in self.species and name not in self.quantities:
                raise ModelError(
                    f"{name!r} is assigned, but is no species, parameter or compartment. "
                    "A variable stoichiometry is not supported."
                )
        self.locals: dict[str, float] = {}
        self._meanings: dict[str, Expr] = {}
        self.counts = {symbol(name) for name in self.species}

    def _refuse_repeated_ids(self) -> None:
        model = self._model
        lists = (
            model.getListOfSpecies(), model.getListOfParameters(),
            model.getListOfCompartments(), model.getListOfReactions(),
        )  # fmt: skip
        for name, count in Counter(e.getId() for each in lists for e in each).most_common(1):
            if count > 1:
                raise ModelError(f"the id {name!r} is used {count} times.")

    def convert(self, tree: Any) -> Expr:
        return self._math.convert(tree, self.lookup)

    def following(self, moving: Collection[Expr]) -> set[str]:
        """The rules whose value depends on any of `moving`."""
        found = fold(self.definitions.values(), lambda node, below: node in moving or any(below))
        return {name.value for name, moves in zip(self.definitions, found, strict=True) if moves}

    def lookup(self, name: str) -> Expr:
        if name not in self._meanings:
            self._meanings[name] = self._meaning(name)
        return self._meanings[name]

    def _meaning(self, name: str) -> Expr:
        if name in self.species:
            return symbol(name) / self.per_unit(name)
        if name in self.reactions:
            return self.law(self.reactions[name])
        if name not in self.quantities:
            raise ModelError(unknown("id", name, [*self.species, *self.quantities]))
        assigned = name in self.rule_math or name in self._start_math
        if self.quantities[name] is None and not assigned:
            raise ModelError(f"{name!r} is used, but the file gives it no value or size.")
        return symbol(name)

    def per_unit(self, name: str) -> Expr:
        """What a value that SBML gives to `name` is multiplied by."""
        if name not in self.species:
            return ONE
        species = self.species[name]
        return self.size if species.getHasOnlySubstanceUnits() else self.size * self._volume(name)

    def _volume(self, name: str) -> Expr:
        compartment = self._model.getCompartment(self.species[name].getCompartment())
        if compartment is None:
            raise ModelError(f"the compartment of species {name!r} is not defined.")
        if compartment.getSpatialDimensionsAsDouble() == 0:
            return ONE
        return self.lookup(compartment.getId())

    def value_of(self, name: str, tree: Any, kind: str) -> Expr:
        with within(f"the {kind} for {name!r}"):
            return self._math.convert(tree, self.lookup) * self.per_unit(name)

    @functools.cached_property
    def rules(self) -> dict[str, Expr]:
        return {name: self.value_of(name, tree, "rule") for name, tree in self.rule_math.items()}

    @functools.cached_property
    def definitions(self) -> dict[Expr, Expr]:
        """The rules, each written out in full."""
        full: dict[Expr, Expr] = {}
        for name in in_order({name: [rule] for name, rule in self.rules.items()}):
            full[symbol(name)] = check_size(substitute(self.rules[name], full))
        return full

    @functools.cached_property
    def _resized(self) -> set[str]:
        return self.assigned | self.following({TIME, *self.counts})

    def initial_value(self, name: str) -> Expr | None:
        if name in self.rules:
            return self.rules[name]
        if name in self._start_math:
            return self.value_of(name, self._start_math[name], "initial assignment")
        value = self.quantities.get(name)
        return None if value is None else number(value)

    def initial_count(self, name: str) -> Expr:
        species = self.species[name]
        count = self.initial_value(name)
        if count is None and species.isSetInitialAmount():
            count = self.size * species.getInitialAmount()
        elif count is None and species.isSetInitialConcentration():
            count = self.size * self._volume(name) * species.getInitialConcentration()
        elif count is None:
            raise ModelError(f"species {name!r} has no initial amount or concentration.")
        resized = species.getCompartment() in self._resized
        if resized and species.getConstant() and not species.getHasOnlySubstanceUnits():
            raise ModelError(
                f"the constant concentration of {name!r} in a compartment that changes size is "
                "not supported. Make it a parameter."
            )
        return rounded(count) if self.rounds else count

    def law(self, reaction: Any) -> Expr:
        law = reaction.getKineticLaw()
        if law is None or not law.isSetMath():
            raise ModelError(f"{reaction.getId()!r} has no kinetic law.")
        own = {}
        for parameter in map(law.getParameter, range(law.getNumParameters())):
            name = own[parameter.getId()] = f"{reaction.getId()}.{parameter.getId()}"
            if not parameter.isSetValue():
                raise ModelError(f"the local parameter {name!r} has no value.")
            self.locals[name] = parameter.getValue()
        return self._math.convert(
            law.getMath(), lambda name: symbol(own[name]) if name in own else self.lookup(name)
        )
