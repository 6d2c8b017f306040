"""A run in parts equals the run in one process, whoever does the parts."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
import torch

import torchssa as ts
from tests.large import VARIED, assert_same, varied
from torchssa import cli
from torchssa.model.expression import symbol
from torchssa.simulation import executors, order, resources
from torchssa.simulation.parts import narrowed
from torchssa.simulation.population import PAGE, cell_values

FAILING = {
    "model": ts.Model(reactions=["-> X : k"], parameters={"k": 1}),
    "times": [1],
    "parameters": {"k": [1] * 5_000 + [-1] + [1] * 99},
}


class AtOnce(Executor):
    """Neither of the standard library nor Dask's, so it is sent what a distant worker is."""

    submitted = 0

    def submit(self, function, *arguments):
        self.submitted += 1
        future = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


@pytest.mark.parametrize("initial", [{"time": torch.arange(4_500) % 7}, "stationary"])
def test_threads_give_the_same_cells(engine, initial, monkeypatch):
    monkeypatch.setattr(order, "_BATCH", 1)
    arguments = varied(4_500, initial=initial, **engine)
    with ThreadPoolExecutor(2) as pool:
        assert_same(ts.simulate(**arguments, executor=pool), ts.simulate(**arguments))


def test_a_cards_draws_are_the_same_in_parts(device):
    def draws(cells, first):
        card = torch.device(device)
        return cell_values(VARIED, cells, 1, {}, card, first)[symbol("r")]

    assert draws(70, PAGE).equal(draws(PAGE + 70, 0)[PAGE:])


def test_only_a_worker_needs_the_device(monkeypatch):
    """A worker is played by `AtOnce`, and its card by the CPU."""
    usable, working = resources.usable_device, threading.Event()

    class Distant(AtOnce):
        def submit(self, *arguments):
            working.set()
            future = super().submit(*arguments)
            working.clear()
            return future

    def device_of(name):
        assert working.is_set() == (name == "cuda")
        return usable("cpu")

    expected = ts.simulate(**varied(600, initial="stationary"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(resources, "usable_device", device_of)
    found = ts.simulate(**varied(600, initial="stationary"), device="cuda", executor=Distant())
    assert_same(found, expected)
    assert found.run.device == "cuda"


def test_few_parts_are_in_flight(monkeypatch):
    monkeypatch.setattr(executors, "IN_FLIGHT", 100_000)
    monkeypatch.setattr(AtOnce, "_max_workers", 1, raising=False)
    arguments = ts.load_model("telegraph"), range(10), 20_000, 1, "cpu", *[None] * 3, "auto"
    pool = AtOnce()
    workers = executors.Workers(order.Order.of(*arguments, None, None, None), pool, False)
    for taken, rows in enumerate(workers.rows()):
        assert pool.submitted <= taken + 4
        assert sum(values.nbytes for values in rows.values()) < 100_000 / 4 * 1.05
    assert taken > 20


@pytest.mark.parametrize(
    ("last", "size"), [(255, 1), (256, 2), (2**16, 4), (2**32 - 1, 4), (2**32, 8), (-1, 8)]
)
def test_narrowing_keeps_every_value(last, size):
    values = np.append(np.arange(199_999) % 200, last).reshape(-1, 100)
    assert np.array_equal(narrowed(values), values) and narrowed(values).itemsize == size


def test_errors_name_the_cell_in_the_whole_cohort(engine):
    with pytest.raises(ts.SimulationError, match=r"cell 5000 stopped .* with k = -1"):
        ts.simulate(**FAILING, **engine, executor=AtOnce())
    with pytest.raises(ts.SimulationError, match="cell 5000: the initial count of 'X' is -1"):
        ts.summarise(FAILING["model"], [1], initial={"X": FAILING["parameters"]["k"]})


def test_processes_and_what_goes_wrong_with_them():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert_same(ts.simulate(**varied(), executor=pool), ts.simulate(**varied()))
        pool.submit(os._exit, 1).exception()
        with pytest.raises(ts.SimulationError, match=r"executor failed \(BrokenProcessPool"):
            ts.simulate(**varied(), executor=pool)
    with pytest.raises(ts.SimulationError, match=r"must be a concurrent\.futures\.Executor"):
        ts.simulate(**varied(), executor=4)


@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
def test_ctrl_c_stops_parts_that_would_never_end():
    script = """
import os, signal, threading, torchssa as ts
from concurrent.futures import ThreadPoolExecutor
signal.signal(signal.SIGINT, signal.default_int_handler)
model = ts.load_model("telegraph")
ts.summarise(model, [1], 1)
with ThreadPoolExecutor(2) as pool:
    for executor in (None, pool):
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            ts.summarise(model, [1e12], 5000, max_events=1e15, executor=executor)
        except KeyboardInterrupt:
            print("stopped")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=300)
    assert (done.stdout, done.stderr) == (b"stopped\n" * 2, b"")


@pytest.mark.skipif(os.name == "nt", reason="sends SIGKILL")
def test_a_dask_cluster_that_loses_a_worker(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(executors, "IN_FLIGHT", 2**19)
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.Client(n_workers=2, threads_per_worker=1, **quiet) as client:
        executor, victims = client.get_executor(), [*client.run(os.getpid).values()][:1]
        assert executors._worker_count(executor) == 2
        assert_same(ts.summarise(**varied(), executor=executor), ts.summarise(**varied()))
        with pytest.raises(ts.SimulationError, match="cell 5000 stopped"):
            ts.simulate(**FAILING, executor=executor)
        with pytest.raises(ts.SimulationError, match="get_executor"):
            ts.simulate(**FAILING, executor=client)

        line = f"simulate telegraph --t-end 2 --points 3 --seed 1 --out {tmp_path}/t.nc --scheduler"
        cli.app([*line.split(), client.scheduler.address], standalone_mode=False)
        expected = ts.simulate(ts.load_model("telegraph"), [0, 1, 2], seed=1)
        assert_same(ts.load(tmp_path / "t.nc"), expected)

        submit, submitted = executor.submit, []

        def submit_and_kill(*arguments):
            submitted.append(None)
            if len(submitted) == 9:
                os.kill(victims.pop(), signal.SIGKILL)
            return submit(*arguments)

        monkeypatch.setattr(executor, "submit", submit_and_kill)
        found = ts.simulate(**varied(20_000), executor=executor, out=tmp_path / "c.nc")
    assert not victims and len(submitted) > 15
    assert_same(found, ts.simulate(**varied(20_000)))
