"""Evaluating expressions on NumPy arrays or torch tensors, in float64."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from torchssa.model.expression import Expr, compute, walk


class Evaluator:
    """Expressions made ready for many evaluations: on tensors on `device`, or else on arrays.

    Constants are copied to the device once, so a call transfers nothing.
    """

    def __init__(self, roots: Iterable[Expr], device: torch.device | None = None) -> None:
        self._roots, self._device = list(roots), device
        self._nodes = [expr for expr in walk(self._roots) if expr.op != "symbol"]
        self._tables: dict[int, Any] = {}
        self._constants = {e: self._array(e.value) for e in self._nodes if not e.args}

    def _array(self, value: Any) -> Any:
        array = np.asarray(value)
        return array if self._device is None else torch.as_tensor(array, device=self._device)

    def _table(self, table: np.ndarray) -> Any:
        if id(table) not in self._tables:
            self._tables[id(table)] = self._array(table)
        return self._tables[id(table)]

    def __call__(self, values: Mapping[Expr, Any]) -> list[Any]:
        """The value of each root, broadcast over the `values` of its symbols."""
        library = np if self._device is None else torch
        if not self._nodes:
            return [values[root] for root in self._roots]
        found = dict(self._constants)
        with np.errstate(all="ignore"):
            for expr in self._nodes:
                args = [found[arg] if arg in found else values[arg] for arg in expr.args]
                if expr.op == "curve":
                    found[expr] = expr.value.at(args[0], self._table)
                elif args:
                    found[expr] = compute(expr.op, args, library)
        return [found[root] if root in found else values[root] for root in self._roots]


def evaluate(
    roots: Iterable[Expr], values: Mapping[Expr, Any], device: torch.device | None = None
) -> list[Any]:
    return Evaluator(roots, device)(values)
