"""A propensity's coefficient: its factors that mention free parameters and nothing else."""

from collections.abc import Iterable, Sequence

import numpy as np

from torchssa.model.algebra import factors, mentions, split_factors
from torchssa.model.expression import ONE, Expr, symbol, symbols


def split_law(law: Expr, parameters: set[Expr]) -> tuple[Expr, Expr]:
    """The coefficient, and the rest."""

    def is_free(factor: Expr) -> bool:
        return bool(found := symbols(factor)) and parameters.issuperset(found)

    return split_factors(law, is_free)


def rate_groups(names: Iterable[str], coefficients: Sequence[Expr]) -> list[dict[str, np.ndarray]]:
    """The names that occur only as plain factors, each with a mask of its coefficients. No two in
    a group share a coefficient."""
    groups: list[dict[str, np.ndarray]] = []
    sides = list(map(factors, coefficients))
    for name in names:
        own = symbol(name)
        uses = [
            [f for f in above if mentions(f, {own})] + [ONE for f in below if mentions(f, {own})]
            for above, below in sides
        ]
        if any(uses) and all(found in ([], [own]) for found in uses):
            mask = np.array([bool(found) for found in uses], float)
            apart = (g for g in groups if not any(mask @ other for other in g.values()))
            if (group := next(apart, None)) is None:
                groups.append(group := {})
            group[name] = mask
    return groups
