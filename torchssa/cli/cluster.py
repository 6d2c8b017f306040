"""The executor behind `--scheduler`."""

import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

import torchssa as ts


@contextmanager
def cluster(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise ts.SimulationError(
            "--scheduler needs the 'dask' extra (pip install '.[dask]' in a clone)."
        ) from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ts.SimulationError(
            f"cannot reach a Dask scheduler at {address!r} ({error}). Give the address that "
            "`dask scheduler` shows, such as tcp://host:8786."
        ) from None
    with client:
        if not client.nthreads():
            print(f"Waiting for workers to join {address}.", file=sys.stderr)
        yield client.get_executor()
