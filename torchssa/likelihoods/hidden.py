"""Recovering hidden species, and each cell's totals, from conservation laws."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from torchssa.model.errors import DataError
from torchssa.model.model import Model

#: A linear equation, as (kind, species) -> weight, that sums to zero. The kinds are a "hidden"
#: count, an "observed" count, the "first" observed count, a varying species' "draw", and the
#: "start" that the model gives a species that does not vary.
Equation = dict[tuple[str, str], Fraction]


@dataclass(frozen=True)
class Recovery:
    """Hidden counts and draws, each as a sum of known terms and of the draws left `open`."""

    open: list[str]
    solved: dict[tuple[str, str], Equation]
    #: Sums of known terms that must be zero.
    constraints: list[Equation]
    #: Varying species -> the first law that holds it.
    laws: dict[str, dict[str, int]]


def recover(model: Model, observed: Collection[str], varying: Sequence[str]) -> Recovery:
    moved = {name for t in model.transports for name in (t.adds, t.removes)}
    hidden = [name for name in model.species if name not in observed]
    equations: list[Equation] = []
    laws: dict[str, dict[str, int]] = {}
    for law in model.conservation_laws() if hidden or varying else []:
        unseen, drawn = (sum(name in names for name in law) for names in (hidden, varying))
        # A law that is fully observed matters only as the total of its one varying species.
        if moved.isdisjoint(law) and (unseen or drawn == 1):
            laws = {name: law for name in varying if name in law} | laws
            now = {
                ("hidden" if n in hidden else "observed", n): Fraction(w) for n, w in law.items()
            }
            then = {("draw" if n in varying else "start", n): -Fraction(w) for n, w in law.items()}
            equations.append(now | then)
    for name in set(varying) - laws.keys() - set(hidden):
        equations.append({("draw", name): Fraction(1), ("first", name): Fraction(-1)})

    solved: dict[tuple[str, str], Equation] = {}
    for unknown in [*(("hidden", name) for name in hidden), *(("draw", name) for name in varying)]:
        pivot = next((equation for equation in equations if unknown in equation), None)
        if pivot is not None:
            equations.remove(pivot)
            value = {
                key: -weight / pivot[unknown] for key, weight in pivot.items() if key != unknown
            }
            equations = [_substitute(equation, unknown, value) for equation in equations]
            solved = {key: _substitute(other, unknown, value) for key, other in solved.items()}
            solved[unknown] = value
    if missing := [name for name in hidden if ("hidden", name) not in solved]:
        raise DataError(
            f"the conservation laws cannot recover all the hidden species ({', '.join(hidden)}). "
            f"{', '.join(missing)} would have to be observed too."
        )
    open_draws = [name for name in varying if ("draw", name) not in solved]
    return Recovery(open_draws, solved, [equation for equation in equations if equation], laws)


def _substitute(equation: Equation, unknown: tuple[str, str], value: Equation) -> Equation:
    weight = equation.get(unknown, Fraction(0))
    total = {key: equation.get(key, 0) + weight * value.get(key, 0) for key in equation | value}
    return {key: own for key, own in total.items() if own and key != unknown}


def known_part(
    equation: Equation, known: Mapping[tuple[str, str], np.ndarray], size: int
) -> np.ndarray:
    """The sum of an equation's terms other than draws."""
    total = np.zeros(size)
    for key, weight in equation.items():
        if key[0] != "draw":
            total += float(weight) * known[key]
    return total
