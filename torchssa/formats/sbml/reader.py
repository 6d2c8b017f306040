"""An SBML model to a `Model`, by way of the sections that a model file would have."""

import math
from collections.abc import Collection, Iterable
from typing import Any

from torchssa.formats.sbml.laws import combinatorial, split_reversible
from torchssa.formats.sbml.names import Names
from torchssa.formats.sbml.support import check_units, open_document
from torchssa.model import checks
from torchssa.model.algebra import mentions
from torchssa.model.errors import ModelError, within
from torchssa.model.expression import TIME, ZERO, Expr, collection_paused, substitute, symbol
from torchssa.model.model import Model
from torchssa.model.reactions import equation_text
from torchssa.model.staircase import rounded
from torchssa.model.syntax import to_text


def read_sbml(
    text: str, system_size: float | None, boundary: Collection[str], whole_molecules: bool
) -> Model:
    if system_size is not None:
        checks.positive(system_size, "system_size")
    document = open_document(text)
    check_units(document.getModel(), system_size)
    try:
        with collection_paused():
            names = Names(document.getModel(), system_size, boundary)
            return Model(**_sections(document.getModel(), names, whole_molecules))
    except RecursionError:
        raise ModelError(
            "its functions or reaction rates refer to one another without end."
        ) from None


def _sections(model: Any, names: Names, whole_molecules: bool) -> dict[str, Any]:
    reactions = []
    for name, reaction in names.reactions.items():
        with within(f"reaction {name!r}"):
            reactions.append(_reaction(names, reaction, whole_molecules))
    # A parameter's rule that never changes its value is a parameter with a formula.
    moving = names.following({TIME, *names.counts, *map(symbol, names.assigned)})
    derived = {n: rule for n, rule in names.rules.items() if n in names.species or n in moving}
    species = {name: names.initial_count(name) for name in names.species if name not in derived}
    parameters = {
        name: value
        for name in names.quantities
        if name not in derived and (value := names.initial_value(name))
    }
    events = [_event(names, e, n) for n, e in enumerate(model.getListOfEvents(), 1)]
    return {
        "name": model.getId() or "model",
        "reactions": reactions,
        "species": {name: _written(value) for name, value in species.items()},
        "parameters": {name: _written(v) for name, v in parameters.items()} | names.locals,
        "derived": {name: to_text(rule) for name, rule in derived.items()},
        "events": [event for event in events if event],
    }


def _reaction(names: Names, reaction: Any, whole_molecules: bool) -> str:
    sides = (
        _side(names, map(reaction.getReactant, range(reaction.getNumReactants()))),
        _side(names, map(reaction.getProduct, range(reaction.getNumProducts()))),
    )
    laws = [names.law(reaction) * names.size]
    if reaction.getReversible() or whole_molecules:
        laws = [substitute(laws[0], names.definitions)]
    reactants, products = ({symbol(n): count for n, count in side.items()} for side in sides)
    if reaction.getReversible():
        forward, backward = split_reversible(laws[0], names.counts, reactants, products)
        laws = [forward] if backward is ZERO else [forward, backward]
    if whole_molecules:
        laws = list(map(combinatorial, laws, (reactants, products)))
    equation = equation_text(*sides, "<->" if len(laws) == 2 else "->")
    return f"{reaction.getId()}: {equation} := {', '.join(map(to_text, laws))}"


def _side(names: Names, references: Iterable[Any]) -> dict[str, int]:
    side: dict[str, int] = {}
    for reference in references:
        name = checks.choice(reference.getSpecies(), "species", names.species)
        count = reference.getStoichiometry()
        if reference.isSetStoichiometryMath():
            given = names.convert(reference.getStoichiometryMath().getMath())
            if given.op != "number":
                raise ModelError(f"the variable stoichiometry of {name!r} is not supported.")
            count = given.value
        if math.isnan(count):
            raise ModelError(f"the stoichiometry of {name!r} is not given.")
        if name in names.fixed:
            continue
        if name in names.rule_math:
            raise ModelError(f"it changes {name!r}, which a rule sets. Make it a boundary species.")
        if count < 0 or not count.is_integer():
            raise ModelError(f"the stoichiometry {count:g} of {name!r} is not a whole number.")
        if count:
            side[name] = side.get(name, 0) + int(count)
    return side


def _event(names: Names, event: Any, position: int) -> dict[str, Any] | None:
    name, trigger = event.getId() or f"event{position}", event.getTrigger()
    if trigger is None or not trigger.isSetMath():
        return None  # level 3 version 2 allows it, and such an event never fires
    with within(f"event {name!r}"):
        assignments = {
            a.getVariable(): a.getMath() for a in event.getListOfEventAssignments() if a.isSetMath()
        }
        values = {}
        for target, tree in assignments.items():
            value = names.value_of(target, tree, "assignment")
            if mentions(names.per_unit(target), {symbol(other) for other in assignments}):
                raise ModelError(
                    f"setting the concentration of {target!r} and the size of its compartment "
                    "at once is not supported. Give the species as an amount."
                )
            values[target] = rounded(value) if names.rounds and target in names.species else value
        level3 = event.getLevel() == 3
        return {
            "name": name,
            "when": to_text(names.convert(trigger.getMath())),
            "set": {target: to_text(value) for target, value in values.items()},
            "at_start": level3 and not trigger.getInitialValue(),
            "persistent": not level3 or trigger.getPersistent(),
            "values_at": "trigger" if event.getUseValuesFromTriggerTime() else "firing",
        }


def _written(value: Expr) -> float | str:
    return value.value if value.op == "number" else to_text(value)
