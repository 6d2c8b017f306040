"""`simulate`: from a model and output times to a `Cohort`."""

import importlib.util
import secrets
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from torchssa.data.cohort import Cohort, Run
from torchssa.model.errors import SimulationError, unknown
from torchssa.model.expression import symbol, walk
from torchssa.model.initial import MAX_CHANGING_COUNT
from torchssa.model.model import Model
from torchssa.simulation import arguments, resources, schedule
from torchssa.simulation.dynamics import dynamics_of
from torchssa.simulation.job import Engine, Job
from torchssa.simulation.population import cell_values
from torchssa.simulation.program import program_of
from torchssa.simulation.recording import Recording

METHODS = ("auto", "generated", "table", "torch")
DEFAULT_CELLS = 1_000
#: A pass of the tensor method takes thousands of times longer than a kernel's step.
DEFAULT_MAX_EVENTS, DEFAULT_MAX_EVENTS_TORCH = 10**8, 10**6
#: The largest network, in operations of one step, that gets the generated selector.
MOST_GENERATED = 900


def simulate(
    model: Model,
    times: Any,
    cells: int | None = None,
    *,
    seed: int | None = None,
    device: str | torch.device = "cpu",
    parameters: Mapping[str, Any] | None = None,
    initial: Mapping[str, Any] | None = None,
    record: str | Iterable[str] | None = None,
    method: str = "auto",
    threads: int | None = None,
    max_events: float | None = None,
    progress: bool | None = None,
) -> Cohort:
    """Simulate independent cells exactly, each from time 0.

    Args:
        model: From `load_model` or `Model`.
        times: Increasing output times. They have no effect on the paths.
        cells: How many. By default the length of any per-cell values, or else 1,000.
        seed: Fixes every cell. By default a fresh one, which the cohort keeps.
        device: Where to simulate, and where the result lives.
        parameters: Name -> a number, or one value for each cell. A varying name stops varying.
        initial: The same for initial counts.
        record: The species and derived quantities to keep. By default all.
        method: "generated" or "table" forces that selector; "torch" uses tensor operations only.
        threads: CPU threads. By default all cores.
        max_events: The most reactions that one cell may fire: 1e8, or 1e6 for "torch".
        progress: Show a progress bar. By default on long runs in a terminal or notebook.
    """
    if not isinstance(model, Model):
        raise SimulationError(f"expected a Model, not {model!r:.80}. Get one from load_model().")
    grid, names = arguments.output_times(times), arguments.recorded_names(model, record)
    given = arguments.given_values(model, parameters, initial)
    cells = arguments.cohort_size(cells, given, DEFAULT_CELLS)
    seed = secrets.randbits(63) if seed is None else arguments.whole(seed, "seed", 0, 2**64 - 1)
    threads = resources.cores() if threads is None else arguments.whole(threads, "threads", 1, 4096)
    device = resources.usable_device(device)
    method = choose_method(model, method, device)
    max_events = _event_limit(model, method, max_events)

    own = {name for population in model.variability for name in population.names}
    own |= {name for name, start in model.initial.items() if start.distribution} | given.keys()
    shape = f"{cells:,} cells x {len(grid):,} times x {len(names):,} species"
    resources.require_memory(8 * cells * (len(grid) * len(names) + 1 + 2 * len(own)), shape, device)
    values = cell_values(model, cells, seed, given)
    recording = Recording(model, names, cells, len(grid), device)
    dynamics = dynamics_of(model, values, grid[-1])
    job = Job(dynamics, grid, values, recording.columns, seed, max_events, device)
    parallel = device.type == "cpu" and method != "torch"
    schedule.run(job, _engine(job, method), recording, threads if parallel else 1, progress)

    extrinsic = {
        name: torch.as_tensor(values[symbol(name)])
        .to(device, torch.int64 if name in model.species else torch.float64)
        .expand(cells)
        for name in (*model.species, *model.parameters)
        if name in own or values[symbol(name)].ndim
    }
    per_cell = {name: bool(value.ndim) for name, value in given.items()}
    run = Run(model, seed, method, str(device), max_events, per_cell)
    return Cohort(
        torch.tensor(grid, device=device), recording.values, recording.events, extrinsic, run
    )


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
        warnings.warn(f"Using the much slower method='torch': {missing}.", stacklevel=3)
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


def _event_limit(model: Model, method: str, max_events: float | None) -> int:
    if max_events is None:
        return DEFAULT_MAX_EVENTS_TORCH if method == "torch" else DEFAULT_MAX_EVENTS
    # Within this many firings no count can leave the range that float64 holds exactly.
    burst = max((count for r in model.reactions for count in r.change.values()), default=1)
    return min(arguments.whole(max_events, "max_events"), int(MAX_CHANGING_COUNT) // max(burst, 1))


def _engine(job: Job, method: str) -> Engine:
    # Imported here so that each path loads only the compiler that it uses.
    if method == "torch":
        from torchssa.simulation.tensor import TensorEngine

        return TensorEngine(job)
    if job.device.type == "cuda":
        from torchssa.simulation.cuda import CudaEngine

        return CudaEngine(job, program_of(job.dynamics, method))
    from torchssa.simulation.cpu import CpuEngine

    return CpuEngine(job, program_of(job.dynamics, method))
