"""Positive hyperparameters of gpytorch modules, kept as logarithms so that any size is exact."""

import math
from typing import Any

import gpytorch
import torch
from torch import Tensor


def logarithmic() -> Any:
    return gpytorch.constraints.Positive(transform=torch.exp, inv_transform=torch.log)


class PositiveValue:
    """Reads and sets `name` through the parameter `raw_name`, as gpytorch's own modules do."""

    def __set_name__(self, _: type, name: str) -> None:
        self.raw = f"raw_{name}"

    def __get__(self, module: Any, _: type | None = None) -> Tensor:
        return module.constraint_for_parameter_name(self.raw).transform(getattr(module, self.raw))

    def __set__(self, module: Any, value: Any) -> None:
        raw, constraint = getattr(module, self.raw), module.constraint_for_parameter_name(self.raw)
        value = torch.as_tensor(value, dtype=raw.dtype, device=raw.device)
        module.initialize(**{self.raw: constraint.inverse_transform(value)})

    @staticmethod
    def register(module: Any, shape: tuple[int, ...], **values: float) -> None:
        for name, value in values.items():
            raw = torch.nn.Parameter(torch.full(shape, math.log(value)))
            module.register_parameter(f"raw_{name}", raw)
            module.register_constraint(f"raw_{name}", logarithmic())
