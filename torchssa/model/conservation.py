"""Minimal non-negative conservation laws, by Farkas' elimination in Python integers."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torchssa.model.errors import ModelError

MAX_CANDIDATES = 5_000


class _Candidate(NamedTuple):
    """A weighted sum of species, and how each remaining reaction changes it."""

    support: int  # one bit for each species with a weight
    weights: dict[int, int]
    changes: dict[int, int]


def conservation_laws(
    species: Sequence[str], changes: Sequence[Mapping[str, int]]
) -> list[dict[str, int]]:
    """Every non-negative sum that no change alters and that contains no smaller such sum."""
    by_name = {name: _Candidate(1 << s, {s: 1}, {}) for s, name in enumerate(species)}
    for reaction, change in enumerate(changes):
        for name, count in change.items():
            by_name[name].changes[reaction] = count
    candidates = list(by_name.values())
    # How many candidates each reaction raises (True) and lowers (False).
    signs = Counter((r, count > 0) for c in candidates for r, count in c.changes.items())

    def growth(key: tuple[int, bool]) -> int:
        raised, lowered = signs.get((key[0], True), 0), signs.get((key[0], False), 0)
        return raised * lowered - raised - lowered

    while signs := +signs:
        reaction = min(signs, key=growth)[0]
        touched = [c for c in candidates if reaction in c.changes]
        made = _cancel(reaction, touched, candidates)
        candidates = [c for c in candidates if reaction not in c.changes] + made
        signs.update((r, count > 0) for c in made for r, count in c.changes.items())
        signs.subtract((r, count > 0) for c in touched for r, count in c.changes.items())
    laws = sorted(sorted(c.weights.items()) for c in candidates)
    return [{species[s]: weight for s, weight in law} for law in laws]


def _cancel(
    reaction: int, touched: list[_Candidate], everyone: list[_Candidate]
) -> list[_Candidate]:
    """The minimal sums of two candidates that `reaction` leaves unchanged."""
    raised = [c for c in touched if c.changes[reaction] > 0]
    lowered = [c for c in touched if c.changes[reaction] < 0]
    if (
        len(everyone) + len(raised) * len(lowered) > MAX_CANDIDATES + len(touched)
        and min(len(raised), len(lowered)) > 1
    ):
        raise ModelError(
            f"the network has too many conservation laws to list: over {MAX_CANDIDATES:,} "
            "candidates."
        )
    made = []
    for up in raised:
        for down in lowered:
            support = up.support | down.support
            if any(
                c.support | support == support and c is not up and c is not down for c in everyone
            ):
                continue
            a, b = -down.changes[reaction], up.changes[reaction]
            weights = _sum(a, up.weights, b, down.weights)
            common = math.gcd(*weights.values())
            weights, changes = (
                {key: value // common for key, value in part.items()}
                for part in (weights, _sum(a, up.changes, b, down.changes))
            )
            made.append(_Candidate(support, weights, changes))
    return made


def _sum(a: int, left: dict[int, int], b: int, right: dict[int, int]) -> dict[int, int]:
    total = {key: a * left.get(key, 0) + b * right.get(key, 0) for key in left | right}
    return {key: value for key, value in total.items() if value}
