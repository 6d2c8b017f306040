"""Choosing a method for a network, and the engine that runs it."""

import importlib.util
import warnings

import torch

from torchssa.model.errors import SimulationError, unknown
from torchssa.model.expression import walk
from torchssa.model.model import Model
from torchssa.simulation.dynamics import dynamics_of
from torchssa.simulation.job import Engine, Job
from torchssa.simulation.population import cell_values
from torchssa.simulation.program import program_of

METHODS = ("auto", "generated", "table", "torch")
#: The largest network, in operations of one step, that gets the generated selector.
MOST_GENERATED = 900


def choose_method(model: Model, method: str, device: torch.device) -> str:
    """What "auto" stands for. It never depends on the cohort, so that a seed fixes each cell."""
    if method not in METHODS:
        raise SimulationError(unknown("method", method, METHODS))
    has_kernel = device.type == "cpu" or (
        device.type == "cuda" and importlib.util.find_spec("numba_cuda") is not None
    )
    if method != "torch" and not has_kernel:
        missing = f"there is no compiled kernel for {device.type}"
        if device.type == "cuda":
            missing = (
                "the fast CUDA kernel needs the 'cuda' extra (pip install '.[cuda]' in a clone)"
            )
        if method != "auto":
            raise SimulationError(f"method={method!r} cannot be used: {missing}.")
        warnings.warn(f"Using the much slower method='torch': {missing}.", stacklevel=4)
        return "torch"
    if method != "auto":
        return method
    operations = sum(4 + len(reaction.change) for reaction in model.reactions)
    if operations <= MOST_GENERATED:
        operations += len(walk(reaction.propensity for reaction in model.reactions))
    return "generated" if operations <= MOST_GENERATED else "table"


def kernel_source(model: Model) -> str:
    """The source that is generated for a model on the CPU, for reading."""
    dynamics = dynamics_of(model, cell_values(model, 1, 0, {}), end=1.0)
    program = program_of(dynamics, choose_method(model, "auto", torch.device("cpu")))
    return program.source(program.selector.cpu_lanes)


def engine_of(job: Job, method: str) -> Engine:
    # Imported here so that each path loads only the compiler that it uses.
    if method == "torch":
        from torchssa.simulation.tensor import TensorEngine

        return TensorEngine(job)
    if job.device.type == "cuda":
        from torchssa.simulation.cuda import CudaEngine

        return CudaEngine(job, program_of(job.dynamics, method))
    from torchssa.simulation.cpu import CpuEngine

    return CpuEngine(job, program_of(job.dynamics, method))
