"""A model as text for a person to read."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable

from torchssa.model.errors import ModelError
from torchssa.model.model import Model
from torchssa.model.reactions import equation_text
from torchssa.model.variability import LogNormalPopulation


def describe(model: Model) -> str:
    sections = model.sections
    parts = {
        "Species": [f"{name} = {value}" for name, value in model.species.items()],
        "Parameters": [f"{name} = {value}" for name, value in model.parameters.items()],
        "Reactions": sections.get("reactions", []),
        "Inputs": _inputs(sections.get("inputs", {})),
        "Derived": [f"{name} = {text}" for name, text in sections.get("derived", {}).items()],
        "Events": [
            f"{event.name}: when {entry['when']}, set "
            + ", ".join(f"{name} = {value}" for name, value in entry["set"].items())
            for event, entry in zip(model.events, sections.get("events", []), strict=True)
        ],
        "Variability": _variability(model),
        "Observations": _distributed(sections.get("observations", {})),
        "Priors": _distributed(sections.get("priors", {})),
        "Conservation laws": _laws(model),
    }
    lines = [f"{model.name}: {len(model.species)} species, {len(model.reactions)} reactions"]
    for title, entries in parts.items():
        if body := "\n".join(entries):
            lines += ["", title, textwrap.indent(body, "  ")]
    return "\n".join(lines)


def _distributed(entries: dict[str, object]) -> list[str]:
    return [f"{name} ~ {law}" for name, law in entries.items()]


def _inputs(entries: dict[str, dict[str, object]]) -> Iterable[str]:
    for name, entry in entries.items():
        times = entry.get("times")
        points = len(times) if isinstance(times, list) else 1
        shape = entry.get("formula", f"{entry.get('interpolate')} through {points} points")
        moves = "".join(f"; {key} {entry[key]}" for key in ("adds", "removes") if key in entry)
        yield f"{name} = {shape}{moves}"


def _variability(model: Model) -> Iterable[str]:
    for population in model.variability:
        if isinstance(population, LogNormalPopulation):
            law = f"log-normal, median {population.median.tolist()}"
            law += f", log-covariance {population.log_cov.tolist()}"
        else:
            law = str(population.distribution)
        yield f"{', '.join(population.names)}: {law}"


def _laws(model: Model) -> Iterable[str]:
    try:
        laws = model.conservation_laws()
    except ModelError as error:
        yield f"not listed: {error}"
        return
    movers = {f"input {t.name}": {t.adds, t.removes} for t in model.transports}
    movers |= {f"event {event.name}": set(event.assignments) for event in model.events}
    moving = defaultdict(list)
    for place, (mover, moved) in enumerate(movers.items()):
        for name in moved:
            moving[name].append((place, mover))
    for law in laws:
        by = [mover for _, mover in sorted({found for name in law for found in moving[name]})]
        note = f"  (changed by {', '.join(by)})" if by else ""
        yield equation_text(law, {}, "") + note
