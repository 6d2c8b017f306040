"""Finding the jump that makes a cell's path impossible."""

from collections.abc import Mapping, Sequence

import numpy as np

from torchssa.likelihoods.record import Record
from torchssa.likelihoods.terms import columns_of
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import Expr


def first_fault(
    record: Record,
    cell: int,
    laws: Sequence[Expr],
    hidden: Mapping[str, Expr],
    values: Mapping[Expr, np.ndarray],
) -> str:
    """`laws` and the `hidden` counts are in terms of the record's data and of `values`."""
    rows, label = np.arange(record.offsets[cell], record.offsets[cell + 1]), record.labels[cell]

    def along(expr: Expr) -> np.ndarray:
        (found,) = evaluate([expr], {**columns_of(record, expr, rows), **values})
        return np.broadcast_to(found, len(rows))

    for name, formula in hidden.items():
        counts = along(formula)
        for row in np.flatnonzero((counts < 0) | (np.abs(counts - np.rint(counts)) > 1e-6))[:1]:
            place = record.place(rows[row] - 1) if row else f"cell {label} at t = 0"
            return f"{place}: the conserved total leaves {counts[row]:g} of the hidden {name!r}."
    propensities, reactions = [along(law) for law in laws], record.model.reactions
    channels = list(record.channels.values())
    for row, channel in enumerate(record.channel[rows]):
        place = record.place(rows[row])
        for reaction, own in zip(reactions, propensities, strict=True):
            if not 0 <= own[row] < np.inf:
                return f"{place}: reaction {reaction.name!r} has the propensity {own[row]:g}."
        if channel >= 0 and not any(propensities[index][row] > 0 for index in channels[channel]):
            names = " or ".join(repr(reactions[index].name) for index in channels[channel])
            return f"{place}: it needs reaction {names}, whose propensity is zero then."
    return (
        f"cell {label}: a propensity is negative between two jumps, or its totals do not agree "
        "with its first row."
    )
