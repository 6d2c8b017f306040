"""`Model`: the sections of a model file, checked and parsed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torchssa.model import checks
from torchssa.model.assembly import assemble
from torchssa.model.conservation import conservation_laws
from torchssa.model.errors import ModelError, unknown, within
from torchssa.model.events import Event
from torchssa.model.expression import Expr, collection_paused, symbol
from torchssa.model.initial import Initial
from torchssa.model.inputs import Transport
from torchssa.model.priors import Prior
from torchssa.model.reactions import Reaction
from torchssa.model.variability import Population

_TABLES = ("species", "parameters", "inputs", "derived", "observations", "priors")
_LISTS = ("reactions", "variability", "events")
SECTIONS = ("name", *_LISTS, *_TABLES)


class Model:
    """A reaction network with its inputs and cell-to-cell variability.

    The keywords are the sections of a model file: `reactions`, `species`, `parameters`,
    `inputs`, `variability`, `events`, `derived`, `observations`, `priors` and `name`. A model
    never changes; `replace` returns a changed copy.

    `species` and `parameters` map names to values. A value that is random in every cell is
    given as it was written.
    """

    name: str
    species: Mapping[str, int | str]
    parameters: Mapping[str, float | str]
    reactions: tuple[Reaction, ...]
    inputs: Mapping[str, Expr]
    transports: tuple[Transport, ...]
    variability: tuple[Population, ...]
    #: Every name that varies between cells, in the order of `variability`.
    varying: tuple[str, ...]
    events: tuple[Event, ...]
    derived: Mapping[str, Expr]
    #: A measured column's name -> its distribution, in terms of species, parameters and time.
    observations: Mapping[str, Initial]
    priors: Mapping[str, Prior]
    #: How each species and parameter gets its value at time 0, in the order to work them out.
    initial: Mapping[str, Initial]
    #: The species that a reaction, input or event can change.
    changing: frozenset[str]
    _sections: dict[str, Any]
    _used: set[str]

    def __init__(self, **sections: Any) -> None:
        sections = checks.plain(sections)
        with collection_paused():
            vars(self).update(assemble(_complete(sections)), _sections=sections)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a Model never changes. Use model.replace({name}=...).")

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_sections, (self._sections,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._identity() == other._identity()

    def _identity(self) -> tuple[Any, ...]:
        return self._sections, [*self.species, *self.inputs, *self.derived]

    def __hash__(self) -> int:
        return hash((self.name, len(self.reactions), *self.species))

    def __repr__(self) -> str:
        return (
            f"<Model {self.name!r}: {len(self.species)} species, {len(self.reactions)} reactions, "
            f"{len(self.parameters)} parameters>"
        )

    @property
    def sections(self) -> dict[str, Any]:
        """A copy of the sections as given: `Model(**model.sections)` is the same model."""
        return dict(checks.plain(self._sections))

    def replace(self, **sections: Any) -> Model:
        """A changed copy. `species` and `parameters` are merged by name; the rest are replaced.

        A new value for a name that varies between cells becomes its median.
        """
        changed = self.sections | checks.plain(sections)
        given = _complete(checks.plain(sections))
        for section in sections.keys() & {"species", "parameters"}:
            changed[section] = self._sections.get(section, {}) | given[section]
        values = given["species"] | given["parameters"]
        before = {**self.species, **self.parameters}
        for entry in [] if "variability" in sections else changed.get("variability", []):
            for index, name in enumerate(entry["names"]):
                if "median" in entry and values.get(name, before[name]) != before[name]:
                    entry["median"] = checks.vector(entry["median"], "median").tolist()
                    entry["median"][index] = values[name]
        # A name that only its variability declared keeps its median when that is replaced.
        for population in self.variability if "variability" in sections else ():
            for name in population.names:
                section = "species" if name in self.species else "parameters"
                changed.setdefault(section, {}).setdefault(name, before[name])
        model = Model(**changed)
        for section in ("species", "parameters"):
            for name in given[section].keys() - before.keys() - model._used:
                raise ModelError(unknown("name", name, getattr(self, section)))
        return model

    @property
    def formulas(self) -> list[Expr]:
        """Every expression that the counts depend on: propensities, events, inputs and starts."""
        return [
            *(reaction.propensity for reaction in self.reactions),
            *(
                part
                for event in self.events
                for part in (event.trigger, *event.assignments.values())
            ),
            *(transport.signal for transport in self.transports),
            *map(symbol, self.species),
        ]

    def conservation_laws(self) -> list[dict[str, int]]:
        """The minimal sums of species that no reaction changes, as name -> whole weight.

        An input that moves molecules, or an event, can still change such a sum.
        """
        return conservation_laws(list(self.species), [r.change for r in self.reactions])


def _from_sections(sections: dict[str, Any]) -> Model:
    return Model(**sections)


def _complete(sections: dict[str, Any]) -> dict[str, Any]:
    """Every section, of the right container type."""
    for section in sections.keys() - SECTIONS:
        raise ModelError(unknown("section", section, SECTIONS))
    complete: dict[str, Any] = {"name": str(sections.get("name", "model"))}
    for section in (*_LISTS, *_TABLES):
        with within(section):
            if section in _LISTS:
                complete[section] = checks.listing(sections.get(section, []))
            else:
                complete[section] = checks.table(sections.get(section, {}))
            checks.few_enough(len(complete[section]), "entries in a section")
    return complete
