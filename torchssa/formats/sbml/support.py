"""Opening an SBML document, and refusing by name whatever cannot be simulated exactly."""

import re
from collections import Counter
from typing import Any
from xml.parsers import expat

import libsbml

from torchssa.model import checks
from torchssa.model.errors import ModelError

AVOGADRO = 6.02214076e23
MAX_DEPTH = 1_000
#: libSBML nests a sum as deep as it is long.
MAX_OPERANDS = 50_000

_COUNTED = {
    "species": "species", "reaction": "reactions", "event": "events",
    "parameter": "parameters", "localParameter": "parameters",
}  # fmt: skip
_DRAWING_PACKAGES = ("layout", "render", "groups")


def open_document(text: str) -> Any:
    """The document, which must be kept while its model is in use."""
    _check_xml(text)
    # libSBML reads a string as UTF-8, and wants a declaration that says so.
    body = re.sub(r"\A\s*<\?xml[^>]*>", "", text)
    document = libsbml.readSBMLFromString(f'<?xml version="1.0" encoding="UTF-8"?>{body}')
    if document.getLevel() == 3:
        namespaces = document.getNamespaces()
        for uri in map(namespaces.getURI, range(namespaces.getLength())):
            package = re.search(r"/level3/version\d+/(\w+)/version\d+$", uri)
            if package and package[1] not in _DRAWING_PACKAGES:
                raise ModelError(
                    f"the SBML package {package[1]!r} is not supported. Export it as core SBML."
                )
    for error in map(document.getError, range(document.getNumErrors())):
        if error.getSeverity() >= libsbml.LIBSBML_SEV_ERROR and error.getPackage() in ("core", ""):
            message = " ".join(error.getMessage().split())
            raise ModelError(f"it is not valid SBML (line {error.getLine()}): {message:.600}")
    if document.getModel() is None or document.getLevel() < 2:
        raise ModelError("it holds no model of SBML level 2 or 3.")
    _refuse_unsupported(document.getModel())
    return document


def _check_xml(text: str) -> None:
    """libSBML is slow on a huge file, and its recursion would crash on a deeply nested one."""
    depth, seen = 0, Counter[str]()

    def enter(tag: str, _: object) -> None:
        nonlocal depth
        depth, tag = depth + 1, tag.rpartition(":")[2]
        if depth > MAX_DEPTH:
            raise ModelError(f"its elements may be nested at most {MAX_DEPTH:,} levels deep.")
        if kind := _COUNTED.get(tag):
            seen[kind] += 1
            checks.few_enough(seen[kind], kind)
        elif tag == "math":
            seen["operands"] = 0
        elif tag in ("ci", "cn"):
            seen["operands"] += 1
            if seen["operands"] > MAX_OPERANDS:
                raise ModelError(f"a formula may have at most {MAX_OPERANDS:,} names and numbers.")

    def leave(_: str) -> None:
        nonlocal depth
        depth -= 1

    parser = expat.ParserCreate("utf-8")
    parser.StartElementHandler, parser.EndElementHandler = enter, leave
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        raise ModelError(f"it is not well-formed XML: {error}.") from None


def _refuse_unsupported(model: Any) -> None:
    def refuse(feature: str, remedy: str) -> None:
        raise ModelError(f"{feature} is not supported. {remedy}")

    for rule in model.getListOfRules():
        if rule.isRate():
            refuse(f"the rate rule for {rule.getVariable()!r}", "Write the change as reactions.")
        if rule.isAlgebraic():
            refuse("an algebraic rule", "Solve it for one variable, as an assignment rule.")
    if model.getNumConstraints():
        refuse("a constraint", "Remove it: it does not affect the dynamics.")
    for reaction in model.getListOfReactions():
        if reaction.isSetFast() and reaction.getFast():
            refuse(f"the fast reaction {reaction.getId()!r}", 'Give it rates, and fast="false".')
    for position, event in enumerate(model.getListOfEvents(), 1):
        name = event.getId() or f"event{position}"
        delay = event.getDelay().getMath() if event.isSetDelay() else None
        if delay is not None and not (delay.isNumber() and delay.getValue() == 0):
            refuse(f"the delay of event {name!r}", "For a set time, add it to the trigger's time.")
        if event.isSetPriority() and model.getNumEvents() > 1:
            refuse(f"the priority of event {name!r}", "Remove it, and list the events in order.")
    for element in (model, *model.getListOfSpecies()):
        if element.isSetConversionFactor():
            refuse(
                f"the conversion factor {element.getConversionFactor()!r}",
                "Put it into the stoichiometries.",
            )


def check_units(model: Any, system_size: float | None) -> None:
    """Amounts are counts, unless the file declares another unit or there is a `system_size`."""
    default = model.getSubstanceUnits() if model.getLevel() == 3 else "substance"
    declared = {
        f"species {species.getId()!r}": species.getSubstanceUnits() or default
        for species in model.getListOfSpecies()
    }
    declared["the reactions"] = model.getExtentUnits() if model.getLevel() == 3 else default
    sizes = {unit: _molecules(model, unit) for unit in set(declared.values())}
    users = {float(f"{size:.9g}"): who for who, unit in declared.items() if (size := sizes[unit])}
    if len(users) > 1:
        first, second = list(users.values())[:2]
        raise ModelError(
            f"{first} and {second} have different substance units ({declared[first]!r} and "
            f"{declared[second]!r}), which one system size cannot serve. Convert them to one unit."
        )
    for size, who in users.items():
        if size != 1 and system_size is None:
            worth = f"{size:.4g} molecules" if size > 0 else "no number of molecules"
            raise ModelError(
                f"its substance unit {_describe(model, declared[who])} is {worth}, so its amounts "
                "are not counts. Give system_size= (--system-size), the molecules that one unit "
                "of amount should stand for; 1 reads the amounts as counts."
            )


def _molecules(model: Any, unit: str) -> float | None:
    """Molecules in one `unit`: None if the file does not say, and -1 if it is no amount."""
    kinds = {"item": 1.0, "dimensionless": 1.0, "mole": AVOGADRO, "avogadro": AVOGADRO}
    definition = model.getUnitDefinition(unit)
    if definition is None:
        return None if unit in ("", "substance") else kinds.get(unit, -1.0)
    size = 1.0
    for part in definition.getListOfUnits():
        kind = libsbml.UnitKind_toString(part.getKind())
        if kind not in kinds or part.getExponentAsDouble() != 1 or abs(part.getScale()) > 300:
            return -1.0
        size *= kinds[kind] * part.getMultiplier() * 10.0 ** part.getScale()
    return size


def _describe(model: Any, unit: str) -> str:
    definition = model.getUnitDefinition(unit)
    return unit if definition is None else libsbml.UnitDefinition.printUnits(definition, True)
