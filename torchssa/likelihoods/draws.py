"""What paths leave open of each cell's drawn counts, and what they rule out."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from torchssa.likelihoods.protocol import CellValues
from torchssa.likelihoods.record import Record
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import Expr, apply, substitute, symbol


def cell_values(record: Record, varying: Sequence[str], device: torch.device) -> CellValues:
    solved, cells = record.recovery.solved, len(record.labels)
    least = np.zeros((len(varying), cells))
    directions = np.zeros((len(record.recovery.open), len(varying)))
    for direction, name in zip(directions, record.recovery.open, strict=True):
        direction[varying.index(name)] = 1
        for (kind, other), equation in solved.items():
            weights = {key: weight for key, weight in equation.items() if key[0] == "draw"}
            weight = float(weights.get(("draw", name), 0))
            if kind == "draw":
                direction[varying.index(other)] = weight
            if weight > 0 and len(weights) == 1:
                known = record.by_cell[symbol(f"#{'draw' if kind == 'draw' else 'least'} {other}")]
                row = varying.index(name)
                least[row] = np.maximum(least[row], np.ceil(-known / weight - 1e-6))
    at_least = {symbol(name): least[varying.index(name)] for name in record.recovery.open}
    for name, value in record.draws.items():
        least[varying.index(name)] = evaluate([value], record.by_cell | at_least)[0]
    whole = tuple(name in record.model.species for name in varying)
    tensors = (torch.as_tensor(array, device=device) for array in (directions, least))
    return CellValues(tuple(varying), whole, *tensors)


def tests_of(record: Record, draws: Mapping[Expr, Expr]) -> list[Expr]:
    """That hidden counts are whole and never negative, and that the draws agree with the data.
    `draws` maps each varying species to the symbol of its draw."""
    tests = []
    for lowest in (substitute(own, draws) for own in record.lowest.values()):
        whole = apply("abs", lowest - apply("floor", lowest + 0.5)) < 1e-6
        tests.append((lowest > -1e-6) & whole)
    for name, value in record.draws.items():
        tests.append(apply("abs", substitute(value, draws) - draws[symbol(name)]) < 1e-6)
    return tests
