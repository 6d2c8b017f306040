"""What a set of expression data must have before it can be fitted."""

from typing import Any

import torch

from torchssa.data.expression import Expression
from torchssa.gp.paper import MOST_READINGS
from torchssa.model.errors import DataError

MOST_GENES, MOST_VALUES, MOST_REPLICATES = 2_000, 200_000, 100


def check_expression(data: Any) -> None:
    if not isinstance(data, Expression):
        raise DataError(f"expected what ts.gp.read_expression returns, not {type(data).__name__}.")


def check_fittable(data: Any, method: str) -> None:
    check_expression(data)
    present = ~data.values.isnan()
    if len(data.genes) > MOST_GENES or present.sum() > MOST_VALUES:
        raise DataError(
            f"there are {len(data.genes):,} genes with {int(present.sum()):,} readings; a fit "
            f"takes up to {MOST_GENES:,} and {MOST_VALUES:,}. Fit the known targets "
            "(data.select), and score the rest with fit.rank."
        )
    if not data.genes or len(data.series) > MOST_REPLICATES:
        raise DataError(f"a fit needs at least one gene, and at most {MOST_REPLICATES} replicates.")
    for gene, values, seen in zip(data.genes, data.values, present, strict=True):
        if (count := len(data.times[seen].unique())) < 3:
            raise DataError(f"gene {gene!r} has readings at {count} times, and needs at least 3.")
        if values[seen].min() == values[seen].max():
            raise DataError(f"gene {gene!r} always reads {values[seen][0]:g}. Leave it out.")
    each = torch.zeros(len(data.series)).index_add(0, data.series_index, present.sum(0).float())
    if not each.all():
        raise DataError(f"replicate {data.series[each.argmin()]!r} has no readings. Leave it out.")
    if method != "default" and each.max() > MOST_READINGS:
        raise DataError(
            f"{method} takes up to {MOST_READINGS} readings in a replicate, and there are "
            f"{int(each.max()):,}. Use the default method, whose cost is linear."
        )
    if method == "GPlog" and (wrong := data.values <= 0).any():
        gene, sample = wrong.nonzero()[0].tolist()
        raise DataError(
            f"GPlog needs readings above zero, and {int(wrong.sum())} are not: gene "
            f"{data.genes[gene]!r} reads {data.values[gene, sample]:g} at time "
            f"{data.times[sample]:g} in replicate {data.replicates[sample]}. Use another method."
        )
