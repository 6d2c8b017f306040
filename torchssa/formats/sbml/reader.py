"""An SBML model to a `Model`, by way of the sections that a model file would have."""

import functools
import math
from collections import Counter
from collections.abc import Collection
from typing import Any

from torchssa.formats.sbml.laws import combinatorial, split_reversible
from torchssa.formats.sbml.mathml import MathReader
from torchssa.formats.sbml.support import check_units, open_document
from torchssa.model import checks
from torchssa.model.algebra import mentions
from torchssa.model.errors import ModelError, unknown, within
from torchssa.model.expression import ONE, TIME, ZERO, Expr, number, substitute, symbol
from torchssa.model.model import Model
from torchssa.model.reactions import equation_text
from torchssa.model.scope import in_order
from torchssa.model.staircase import rounded
from torchssa.model.syntax import check_size, to_text


def read_sbml(
    text: str, system_size: float | None, boundary: Collection[str], whole_molecules: bool
) -> Model:
    if system_size is not None:
        checks.positive(system_size, "system_size")
    document = open_document(text)
    check_units(document.getModel(), system_size)
    try:
        translation = _Translation(document.getModel(), system_size, boundary, whole_molecules)
        return Model(**translation.sections())
    except RecursionError:
        raise ModelError(
            "its functions or reaction rates refer to one another without end."
        ) from None


class _Translation:
    """In the result a species' name stands for its count. In SBML math it stands for an amount
    or a concentration, which is the count divided by `_per_unit`."""

    def __init__(
        self,
        model: Any,
        system_size: float | None,
        boundary: Collection[str],
        whole_molecules: bool,
    ) -> None:
        self._model, self._whole_molecules = model, whole_molecules
        self._rounds, self._size = system_size is not None, number(system_size or 1)
        self._math = MathReader(model)
        self._species = {species.getId(): species for species in model.getListOfSpecies()}
        self._reactions = {reaction.getId(): reaction for reaction in model.getListOfReactions()}
        self._quantities = {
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
            checks.choice(name, "species in boundary", self._species)
        self._fixed = set(boundary) | {
            name
            for name, species in self._species.items()
            if species.getBoundaryCondition() or species.getConstant()
        }
        self._rule_math = {rule.getVariable(): rule.getMath() for rule in model.getListOfRules()}
        self._start_math = {a.getSymbol(): a.getMath() for a in model.getListOfInitialAssignments()}
        self._assigned = {
            assignment.getVariable()
            for event in model.getListOfEvents()
            for assignment in event.getListOfEventAssignments()
        }
        for name in (*self._rule_math, *self._start_math, *self._assigned):
            if name not in self._species and name not in self._quantities:
                raise ModelError(
                    f"{name!r} is assigned, but is no species, parameter or compartment. "
                    "A variable stoichiometry is not supported."
                )
        self._locals: dict[str, float] = {}
        self._counts = {symbol(name) for name in self._species}

    def _refuse_repeated_ids(self) -> None:
        model = self._model
        lists = (
            model.getListOfSpecies(), model.getListOfParameters(),
            model.getListOfCompartments(), model.getListOfReactions(),
        )  # fmt: skip
        for name, count in Counter(e.getId() for each in lists for e in each).most_common(1):
            if count > 1:
                raise ModelError(f"the id {name!r} is used {count} times.")

    def sections(self) -> dict[str, Any]:
        reactions = []
        for name, reaction in self._reactions.items():
            with within(f"reaction {name!r}"):
                reactions.append(self._reaction(reaction))
        # A parameter's rule that never changes its value is a parameter with a formula.
        moving = {TIME, *self._counts, *map(symbol, self._assigned)}
        derived = {
            name: rule
            for name, rule in self._rules.items()
            if name in self._species or mentions(self._definitions[symbol(name)], moving)
        }
        species = {name: self._initial_count(name) for name in self._species if name not in derived}
        parameters = {
            name: value
            for name in self._quantities
            if name not in derived and (value := self._initial_value(name))
        }
        events = [self._event(e, n) for n, e in enumerate(self._model.getListOfEvents(), 1)]
        return {
            "name": self._model.getId() or "model",
            "reactions": reactions,
            "species": {name: _written(value) for name, value in species.items()},
            "parameters": {name: _written(v) for name, v in parameters.items()} | self._locals,
            "derived": {name: to_text(rule) for name, rule in derived.items()},
            "events": [event for event in events if event],
        }

    def _lookup(self, name: str) -> Expr:
        if name in self._species:
            return symbol(name) / self._per_unit(name)
        if name in self._reactions:
            return self._law(self._reactions[name])
        if name not in self._quantities:
            raise ModelError(unknown("id", name, [*self._species, *self._quantities]))
        if self._quantities[name] is None and name not in self._rule_math | self._start_math:
            raise ModelError(f"{name!r} is used, but the file gives it no value or size.")
        return symbol(name)

    def _per_unit(self, name: str) -> Expr:
        """What a value that SBML gives to `name` is multiplied by."""
        if name not in self._species:
            return ONE
        species = self._species[name]
        return self._size if species.getHasOnlySubstanceUnits() else self._size * self._volume(name)

    def _volume(self, name: str) -> Expr:
        compartment = self._model.getCompartment(self._species[name].getCompartment())
        if compartment is None:
            raise ModelError(f"the compartment of species {name!r} is not defined.")
        if compartment.getSpatialDimensionsAsDouble() == 0:
            return ONE
        return self._lookup(compartment.getId())

    def _value_of(self, name: str, tree: Any, kind: str) -> Expr:
        with within(f"the {kind} for {name!r}"):
            return self._math.convert(tree, self._lookup) * self._per_unit(name)

    @functools.cached_property
    def _rules(self) -> dict[str, Expr]:
        return {name: self._value_of(name, tree, "rule") for name, tree in self._rule_math.items()}

    @functools.cached_property
    def _definitions(self) -> dict[Expr, Expr]:
        """The rules, each written out in full."""
        full: dict[Expr, Expr] = {}
        for name in in_order({name: [rule] for name, rule in self._rules.items()}):
            full[symbol(name)] = check_size(substitute(self._rules[name], full))
        return full

    def _initial_value(self, name: str) -> Expr | None:
        if name in self._rules:
            return self._rules[name]
        if name in self._start_math:
            return self._value_of(name, self._start_math[name], "initial assignment")
        value = self._quantities.get(name)
        return None if value is None else number(value)

    def _initial_count(self, name: str) -> Expr:
        species = self._species[name]
        count = self._initial_value(name)
        if count is None and species.isSetInitialAmount():
            count = self._size * species.getInitialAmount()
        elif count is None and species.isSetInitialConcentration():
            count = self._size * self._volume(name) * species.getInitialConcentration()
        elif count is None:
            raise ModelError(f"species {name!r} has no initial amount or concentration.")
        resized = species.getCompartment() in self._assigned or (
            species.getCompartment() in self._rules
            and mentions(self._definitions[symbol(species.getCompartment())], {TIME, *self._counts})
        )
        if resized and species.getConstant() and not species.getHasOnlySubstanceUnits():
            raise ModelError(
                f"the constant concentration of {name!r} in a compartment that changes size is "
                "not supported. Make it a parameter."
            )
        return rounded(count) if self._rounds else count

    def _law(self, reaction: Any) -> Expr:
        law = reaction.getKineticLaw()
        if law is None or not law.isSetMath():
            raise ModelError(f"{reaction.getId()!r} has no kinetic law.")
        own = {}
        for parameter in map(law.getParameter, range(law.getNumParameters())):
            name = own[parameter.getId()] = f"{reaction.getId()}.{parameter.getId()}"
            if not parameter.isSetValue():
                raise ModelError(f"the local parameter {name!r} has no value.")
            self._locals[name] = parameter.getValue()
        return self._math.convert(
            law.getMath(), lambda name: symbol(own[name]) if name in own else self._lookup(name)
        )

    def _reaction(self, reaction: Any) -> str:
        sides = self._side(reaction.getListOfReactants()), self._side(reaction.getListOfProducts())
        laws = [self._law(reaction) * self._size]
        if reaction.getReversible() or self._whole_molecules:
            laws = [substitute(laws[0], self._definitions)]
        reactants, products = ({symbol(n): count for n, count in side.items()} for side in sides)
        if reaction.getReversible():
            forward, backward = split_reversible(laws[0], self._counts, reactants, products)
            laws = [forward] if backward is ZERO else [forward, backward]
        if self._whole_molecules:
            laws = list(map(combinatorial, laws, (reactants, products)))
        equation = equation_text(*sides, "<->" if len(laws) == 2 else "->")
        return f"{reaction.getId()}: {equation} := {', '.join(map(to_text, laws))}"

    def _side(self, references: Any) -> Counter[str]:
        side: Counter[str] = Counter()
        for reference in references:
            name = checks.choice(reference.getSpecies(), "species", self._species)
            count = reference.getStoichiometry()
            if reference.isSetStoichiometryMath():
                given = self._math.convert(reference.getStoichiometryMath().getMath(), self._lookup)
                if given.op != "number":
                    raise ModelError(f"the variable stoichiometry of {name!r} is not supported.")
                count = given.value
            if math.isnan(count):
                raise ModelError(f"the stoichiometry of {name!r} is not given.")
            if name in self._fixed:
                continue
            if name in self._rule_math:
                raise ModelError(
                    f"it changes {name!r}, which a rule sets. Make it a boundary species."
                )
            if count < 0 or not count.is_integer():
                raise ModelError(f"the stoichiometry {count:g} of {name!r} is not a whole number.")
            side[name] += int(count)
        return +side

    def _event(self, event: Any, position: int) -> dict[str, Any] | None:
        name, trigger = event.getId() or f"event{position}", event.getTrigger()
        if trigger is None or not trigger.isSetMath():
            return None  # level 3 version 2 allows it, and such an event never fires
        with within(f"event {name!r}"):
            assignments = {
                a.getVariable(): a.getMath()
                for a in event.getListOfEventAssignments()
                if a.isSetMath()
            }
            values = {}
            for target, tree in assignments.items():
                value = self._value_of(target, tree, "assignment")
                if mentions(self._per_unit(target), {symbol(other) for other in assignments}):
                    raise ModelError(
                        f"setting the concentration of {target!r} and the size of its compartment "
                        "at once is not supported. Give the species as an amount."
                    )
                values[target] = (
                    rounded(value) if self._rounds and target in self._species else value
                )
            level3 = event.getLevel() == 3
            return {
                "name": name,
                "when": to_text(self._math.convert(trigger.getMath(), self._lookup)),
                "set": {target: to_text(value) for target, value in values.items()},
                "at_start": level3 and not trigger.getInitialValue(),
                "persistent": not level3 or trigger.getPersistent(),
                "values_at": "trigger" if event.getUseValuesFromTriggerTime() else "firing",
            }


def _written(value: Expr) -> float | str:
    return value.value if value.op == "number" else to_text(value)
