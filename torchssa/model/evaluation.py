"""Evaluating expressions on NumPy arrays or torch tensors, in float64."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from torchssa.model.expression import Expr, compute, fold


def evaluate(
    roots: Iterable[Expr], values: Mapping[Expr, Any], device: torch.device | None = None
) -> list[Any]:
    """The value of each root, broadcast over `values`: tensors on `device`, or else arrays."""
    library = np if device is None else torch

    def array(value: Any) -> Any:
        if device is None:
            return np.asarray(value)
        return torch.as_tensor(np.asarray(value), device=device)

    def visit(expr: Expr, args: list[Any]) -> Any:
        if expr.op in ("number", "truth"):
            return array(expr.value)
        if expr.op == "curve":
            return expr.value.at(args[0], array)
        return compute(expr.op, args, library)

    with np.errstate(all="ignore"):
        return fold(roots, visit, values)
