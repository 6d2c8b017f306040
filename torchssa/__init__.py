"""Exact simulation of cohorts of cells, and inference of their kinetics, on the CPU and on CUDA."""

import importlib
from typing import TYPE_CHECKING, Any

from torchssa.version import __version__

if TYPE_CHECKING:
    from torchssa import gp
    from torchssa.data.cohort import Cohort
    from torchssa.data.cohort_summary import Summary
    from torchssa.data.measurements import Snapshots, Traces
    from torchssa.data.paths import Paths
    from torchssa.formats.measurements import read_snapshots, read_traces
    from torchssa.formats.models import load_model
    from torchssa.formats.paths import read_paths
    from torchssa.formats.results import load
    from torchssa.formats.shards import join
    from torchssa.inference.fit import fit
    from torchssa.inference.posterior import Posterior
    from torchssa.likelihoods.distribution import distribution
    from torchssa.likelihoods.expectation import expectation
    from torchssa.likelihoods.log_likelihood import log_likelihood
    from torchssa.model.errors import DataError, Error, ModelError, SimulationError
    from torchssa.model.model import Model
    from torchssa.simulation.paths import simulate_paths
    from torchssa.simulation.simulate import simulate, summarise

__all__ = [
    "Cohort",
    "DataError",
    "Error",
    "Model",
    "ModelError",
    "Paths",
    "Posterior",
    "SimulationError",
    "Snapshots",
    "Summary",
    "Traces",
    "__version__",
    "distribution",
    "expectation",
    "fit",
    "gp",
    "join",
    "load",
    "load_model",
    "log_likelihood",
    "read_paths",
    "read_snapshots",
    "read_traces",
    "simulate",
    "simulate_paths",
    "summarise",
]

# Names load on first use, so that the command line answers --help without importing torch.
_HOMES = {
    "Paths": "data.paths",
    "Posterior": "inference.posterior",
    "Snapshots": "data.measurements",
    "Traces": "data.measurements",
    "distribution": "likelihoods.distribution",
    "expectation": "likelihoods.expectation",
    "fit": "inference.fit",
    "log_likelihood": "likelihoods.log_likelihood",
    "read_paths": "formats.paths",
    "read_snapshots": "formats.measurements",
    "read_traces": "formats.measurements",
    "simulate_paths": "simulation.paths",
    "Cohort": "data.cohort",
    "Model": "model.model",
    "load": "formats.results",
    "load_model": "formats.models",
    "simulate": "simulation.simulate",
    "summarise": "simulation.simulate",
    "Summary": "data.cohort_summary",
    "join": "formats.shards",
    **dict.fromkeys(["DataError", "Error", "ModelError", "SimulationError"], "model.errors"),
}


def __getattr__(name: str) -> Any:
    if name == "gp":
        return importlib.import_module("torchssa.gp")
    if name not in _HOMES:
        raise AttributeError(f"module 'torchssa' has no attribute {name!r}")
    return getattr(importlib.import_module(f"torchssa.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
