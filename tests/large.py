"""What the tests of streaming, summaries and executors share."""

from contextlib import contextmanager

import torch
import xarray as xr

import torchssa as ts

#: Every way for cells to differ, and every kind of recorded value.
VARIED = ts.Model(
    reactions=["-> M : k * u", "M -> : g", "M -> M + time : r", "time -> : 1"],
    species={"M": "Poisson(k / g)", "big": "floor(70000 * g**30)"},
    parameters={"g": 1},
    inputs={"u": {"times": [0, 1], "values": [1, 2], "interpolate": "step"}},
    derived={"ratio": "time / M", "gap": "M - time", "dose": "exp(-g * t) * M"},
    variability=[
        {"names": ["k"], "distribution": torch.distributions.Gamma(4.0, 1.0)},
        {"names": ["r"], "median": [1], "log_cov": [[0.1]]},
    ],
)


def varied(cells=9_000, **changes):
    """The keywords of a run of more than two pages of draws."""
    sweep = {"g": torch.linspace(0.7, 1.6, cells)}
    return {"model": VARIED, "times": [0, 0.5, 2], "parameters": sweep, "seed": 3} | changes


def assert_same(found, expected):
    """Cohorts or summaries, to the last bit, with the same types and in the same order."""
    with found.to_xarray() as ours, expected.to_xarray() as theirs:
        xr.testing.assert_equal(ours, theirs)
        assert [*ours.dtypes.items()] == [*theirs.dtypes.items()]
    assert (found.seed, found.cells, found.run.given) == (
        expected.seed,
        expected.cells,
        expected.run.given,
    )


@contextmanager
def disk_of(size):
    """No file of this process can grow beyond `size` bytes."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
