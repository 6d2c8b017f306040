"""Evaluating expressions on NumPy arrays or torch tensors, in float64."""

from collections.abc import Callable, Iterable, Mapping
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
                if args:
                    found[expr] = _applied(expr, args, library, self._table)
        return [found[root] if root in found else values[root] for root in self._roots]


def evaluate(
    roots: Iterable[Expr], values: Mapping[Expr, Any], device: torch.device | None = None
) -> list[Any]:
    return Evaluator(roots, device)(values)


def known_value(expr: Expr, known: dict[Expr, Any]) -> Any:
    """Its value as an array, or None if it has a symbol whose value is not `known`. Its parts are
    added to `known`, so that many formulas which share them take no longer than one."""
    for part in walk([expr], known.__contains__):
        if part in known:
            continue
        args = [known[arg] for arg in part.args]
        if part.op == "symbol" or any(arg is None for arg in args):
            known[part] = None
        else:
            with np.errstate(all="ignore"):
                known[part] = (
                    _applied(part, args, np, np.asarray) if args else np.asarray(part.value)
                )
    return known[expr]


def _applied(expr: Expr, args: list[Any], library: Any, table: Callable[[np.ndarray], Any]) -> Any:
    return expr.value.at(args[0], table) if expr.op == "curve" else compute(expr.op, args, library)
