"""Exact stochastic simulation of cohorts of cells, on the CPU and on CUDA."""

import importlib
from typing import TYPE_CHECKING, Any

from torchssa.version import __version__

if TYPE_CHECKING:
    from torchssa.data.cohort import Cohort
    from torchssa.formats.models import load_model
    from torchssa.formats.results import load
    from torchssa.model.errors import DataError, Error, ModelError, SimulationError
    from torchssa.model.model import Model
    from torchssa.simulation.simulate import simulate

__all__ = [
    "Cohort",
    "DataError",
    "Error",
    "Model",
    "ModelError",
    "SimulationError",
    "__version__",
    "load",
    "load_model",
    "simulate",
]

# Names load on first use, so that the command line answers --help without importing torch.
_HOMES = {
    "Cohort": "data.cohort",
    "Model": "model.model",
    "load": "formats.results",
    "load_model": "formats.models",
    "simulate": "simulation.simulate",
    **dict.fromkeys(["DataError", "Error", "ModelError", "SimulationError"], "model.errors"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'torchssa' has no attribute {name!r}")
    return getattr(importlib.import_module(f"torchssa.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
