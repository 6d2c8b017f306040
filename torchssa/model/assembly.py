"""Parsing a model's sections together, and the checks that span several of them."""

import difflib
import math
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from torchssa.model import checks
from torchssa.model.errors import ModelError, unknown, within
from torchssa.model.evaluation import known_value
from torchssa.model.events import parse_event
from torchssa.model.expression import Expr, symbol
from torchssa.model.initial import Initial, count_fault
from torchssa.model.inputs import Transport
from torchssa.model.observations import parse_observations
from torchssa.model.priors import parse_priors
from torchssa.model.reactions import Equation, Reaction, mass_action, parse_equation
from torchssa.model.scope import Scope, in_order
from torchssa.model.variability import (
    LogNormalPopulation,
    Population,
    parse_population,
    varying_names,
)

#: Of names, in looking for a misspelling. Only a model written by a program has more.
_MOST_COMPARISONS = 100_000


def assemble(sections: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a `Model`, from its sections."""
    equations = []
    for line in sections["reactions"]:
        with within(f"reaction {line!r:.200}"):
            equations.append(parse_equation(line))
    in_reactions = [name for e in equations for name in (*e.left, *e.right)]
    species = sections["species"] | {n: 0 for n in in_reactions if n not in sections["species"]}
    if not species:
        raise ModelError("the model has no species. Give it 'reactions'.")
    checks.few_enough(len(species), "species")
    parameters = dict(sections["parameters"])
    variability = _variability(sections, species, parameters)

    scope = Scope({"species": species, "parameters": parameters} | {
        section: sections[section] for section in ("inputs", "derived")
    })  # fmt: skip
    reactions = []
    for line, equation in zip(sections["reactions"], equations, strict=True):
        with within(f"reaction {line!r:.200}"):
            reactions += _reactions(equation, scope)
    events, values = [], species | parameters
    for position, entry in enumerate(sections["events"], 1):
        with within(f"event {position}"):
            events.append(parse_event(entry, position, values, scope.formula))
    transports = _transports(sections["inputs"], species, scope)
    observations = parse_observations(sections["observations"], scope)
    initial = {}
    for name, value in values.items():
        with within(f"the value of {name!r}"):
            initial[name] = scope.initial(value)
    initial = {n: initial[n] for n in in_order({n: start.args for n, start in initial.items()})}

    changed = {name for reaction in reactions for name in reaction.change}
    changed |= {name for event in events for name in event.assignments}
    changed |= {name for t in transports for name in (t.adds, t.removes) if name}
    used = scope.used | changed | set(in_reactions)
    varying = tuple(name for population in variability for name in population.names)
    for name in set(varying) - used - sections["species"].keys() - sections["parameters"].keys():
        raise ModelError(f"variability: {unknown('name', name, sorted(used & initial.keys()))}")
    _refuse_misspellings(
        [name for name in sections["species"] if name not in used],
        set(in_reactions) - sections["species"].keys(),
    )
    values = _values(initial, species, parameters, changed)
    _check_constants(reactions, {name: values[name] for name in parameters.keys() - set(varying)})

    def defined(section: str) -> Mapping[str, Expr]:
        return MappingProxyType({n: scope.definitions[symbol(n)] for n in sections[section]})

    return {
        "name": sections["name"],
        "species": MappingProxyType({name: values[name] for name in species}),
        "parameters": MappingProxyType({name: values[name] for name in parameters}),
        "reactions": tuple(reactions),
        "inputs": defined("inputs"),
        "transports": transports,
        "variability": variability,
        "varying": varying,
        "events": tuple(events),
        "derived": defined("derived"),
        "observations": MappingProxyType(observations),
        "priors": MappingProxyType(parse_priors(sections["priors"], parameters, varying)),
        "initial": MappingProxyType(initial),
        "changing": frozenset(changed & species.keys()),
        "_used": used,
    }


def _variability(
    sections: dict[str, Any], species: dict[str, Any], parameters: dict[str, Any]
) -> tuple[Population, ...]:
    """Parse the populations, and give a varying name that has no value of its own its median."""
    populations, seen, given = [], set(), sections["species"] | sections["parameters"]
    for entry in sections["variability"]:
        with within("variability"):
            for name in varying_names(entry):
                if name in seen:
                    raise ModelError(f"{name!r} is listed twice.")
                seen.add(name)
            population = parse_population(entry, given)
        for index, name in enumerate(population.names):
            if name in given:
                continue
            if isinstance(population, LogNormalPopulation):
                median = population.median[index]
                value = round(median) if name in species else median
            else:
                value = 0
            (species if name in species else parameters)[name] = value
        populations.append(population)
    return tuple(populations)


def _reactions(equation: Equation, scope: Scope) -> list[Reaction]:
    reactions = []
    for name, reactants, products, written in equation.channels(scope.kinds):
        rate = scope.expand(written)
        constant = rate if equation.mass_action else None
        propensity = mass_action(rate, reactants) if equation.mass_action else rate
        reactions.append(Reaction(name, reactants, products, propensity, constant))
    return reactions


def _transports(
    inputs: dict[str, Any], species: Collection[str], scope: Scope
) -> tuple[Transport, ...]:
    transports = []
    for name, entry in inputs.items():
        with within(f"input {name!r}"):
            adds, removes = (
                checks.choice(entry[key], "species", species) if key in entry else None
                for key in ("adds", "removes")
            )
        if adds or removes:
            transports.append(Transport(name, scope.definitions[symbol(name)], adds, removes))
    return tuple(transports)


def _refuse_misspellings(unused: list[str], undeclared: Collection[str]) -> None:
    """A count given for a species that nothing uses was probably meant for one that has none."""
    by_case = {name.casefold(): name for name in undeclared}
    for name in unused[: max(1, _MOST_COMPARISONS // max(1, len(by_case)))]:
        for near in difflib.get_close_matches(name.casefold(), by_case, n=1, cutoff=0.75):
            raise ModelError(
                f"species: nothing uses {name!r}. Did you mean {by_case[near]!r}? "
                f"If both are meant, give {by_case[near]!r} its initial count too."
            )


def _values(
    initial: Mapping[str, Initial],
    species: Mapping[str, Any],
    parameters: Mapping[str, Any],
    changed: Collection[str],
) -> dict[str, Any]:
    """Each name's value at time 0, or its text where that value is random."""
    values = {**species, **parameters}
    known: dict[Expr, Any] = {}
    for name, start in initial.items():
        if start.distribution and name in parameters:
            raise ModelError(f"parameter {name!r}: a parameter is drawn under 'variability'.")
        if start.distribution or (value := known_value(start.args[0], known)) is None:
            known[symbol(name)] = None
            continue
        if name in parameters:
            values[name] = checks.finite(float(value), f"parameter {name!r}")
        elif fault := count_fault(name, value, name in changed):
            raise ModelError(fault[1])
        else:
            values[name] = round(float(value))
        known[symbol(name)] = np.float64(values[name])
    return values


def _check_constants(reactions: list[Reaction], values: Mapping[str, Any]) -> None:
    known = {symbol(name): np.float64(v) for name, v in values.items() if isinstance(v, float)}
    for reaction in reactions:
        constant = known_value(reaction.constant, known) if reaction.constant else None
        if constant is not None and not 0 <= constant < math.inf:
            raise ModelError(
                f"reaction {reaction.name!r}: its rate constant is {float(constant):g}, "
                "but must be finite and not negative."
            )
