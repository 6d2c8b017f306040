"""Run by test_cuda.py in a process of its own, since Numba reads its CUDA settings at import."""

import sys
from contextlib import nullcontext
from unittest import mock

import numba
import numpy as np
import pandas as pd
import pytest
from numba import cuda

import torchssa as ts
from torchssa.likelihoods.traces import particle
from torchssa.simulation import cuda as launcher
from torchssa.simulation import particles, plan
from torchssa.simulation.dynamics import dynamics_of
from torchssa.simulation.population import cell_values
from torchssa.simulation.program import program_of

EVERYTHING = ts.Model(
    reactions=[
        "-> M : k * u * (1 + sin(t))",
        "M -> M + P := M / (1 + (P / 20)**n) * where(t > 1, 2, 1)",
        "-> P := floor(tanh(P)) + abs(P - M)**n / 99",
        "M -> : exp(-t) + log(1 + t) + sqrt(t)",
        "2 P -> := 0.01 * max(0, P - 1)",
    ],
    parameters={"n": 1.7},
    inputs={"u": {"times": [0, 1, 3], "values": [1, 3, 0], "interpolate": "linear"}},
    events=[{"when": "P > 8", "set": {"P": "floor(P / 2)"}}],
    derived={"ratio": "P / (1 + M)"},
    variability=[{"names": ["k"], "median": [3], "log_cov": [[0.2]]}],
)
MODELS = [(ts.load_model("hog1"), 250), (EVERYTHING, 4)]
JIT = cuda.jit  # the simulator's takes no limit on registers


class OnTheHost(launcher.CudaEngine):
    """The CUDA launcher, with the simulator reading CPU tensors where a card would read its own."""

    def _on_device(self, tensors):
        return nullcontext((self._kernel[2, 4], [tensor.numpy() for tensor in tensors]))


def on_the_host(job, method):
    return OnTheHost(job, program_of(job.dynamics, method))


def filtered(model, threads=None):
    """Some of the particles run away, and the rest go on from two readings' states."""
    data = ts.read_traces(pd.DataFrame({"time": [0.5, 1.5], "y": [1, 2]}))
    with (
        mock.patch.object(particle, "_LEAST_EVENTS", 60),
        mock.patch.object(particle, "_RUNAWAY", 1),
    ):
        return ts.log_likelihood(model, data, particles=8, seed=1)


def on_the_simulator(*args, simulate=ts.simulate, **options):
    with (
        mock.patch.object(plan, "engine_of", on_the_host),
        mock.patch.object(particles, "engine_of", on_the_host),
        # The loop's functions are compiled, so they need arrays without the simulator's wrapper.
        mock.patch("numba.cuda.simulator.kernel.FakeWithinKernelCUDAArray", lambda fake: fake._ary),
        mock.patch.object(cuda, "jit", lambda max_registers=None, **rest: JIT(**rest)),
        mock.patch("torchssa.simulation.schedule.CPU_BLOCK", 5_000),
    ):
        return simulate(*args, threads=1, **options)


def simulator(method):
    for model, end in MODELS:
        arguments = model, np.linspace(0, end, 6), 7
        found = on_the_simulator(*arguments, seed=3, method=method)
        expected = ts.simulate(*arguments, seed=3, method=method)
        assert found.events.equal(expected.events) and found.events.min() > 0
        assert all(found[name].equal(expected[name]) for name in expected)
    found = on_the_simulator(EVERYTHING, 2, 3, simulate=ts.simulate_paths, seed=3, method=method)
    assert found.to_pandas().equals(
        ts.simulate_paths(EVERYTHING, 2, 3, seed=3, method=method).to_pandas()
    )
    with pytest.raises(ts.SimulationError, match=r"cell 0 .* max_events = 5"):
        on_the_simulator(EVERYTHING, [4], 1, seed=3, method=method, max_events=5)
    if method == "generated":
        model = ts.Model(
            reactions=["X -> 2 X := 1e3 * X", "-> Y : 2"],
            species={"X": "Binomial(1, 0.3)"},
            observations={"y": "Normal(Y, 1)"},
        )
        assert on_the_simulator(model, simulate=filtered) == filtered(model)


def ptx(method):
    reals, ints = numba.float64[::1], numba.int64[::1]
    signature = numba.void(
        numba.float64[:, ::1], ints, ints, ints, reals, ints, ints, numba.int64, numba.int64
    )
    card = mock.Mock(compute_capability=(9, 0))
    for (model, end), traced in zip(MODELS, (False, True), strict=True):
        program = program_of(dynamics_of(model, cell_values(model, 2, 0, {}), end), method)
        with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=card):
            kernel = launcher.kernel_of(launcher.kernel_source(program, traced))
            code, _ = cuda.compile_ptx(kernel.py_func, signature, cc=(9, 0))
        assert ".entry" in code
        if model.name == "hog1":
            assert ".local" not in code, "the state should be in registers"
        print(code)


if __name__ == "__main__":
    {"simulator": simulator, "ptx": ptx}[sys.argv[1]](sys.argv[2])
