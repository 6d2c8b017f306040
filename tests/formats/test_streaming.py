"""`out=`: the file equals the run in memory, whatever happens on the way."""

import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import h5py
import pytest
import torch
import xarray as xr

import torchssa as ts
from tests.large import VARIED, assert_same, disk_of, varied
from torchssa.formats import chunks, streaming
from torchssa.formats.workspace import workspace
from torchssa.simulation import executors, resources

POSIX = pytest.mark.skipif(os.name == "nt", reason="forks, or limits the size of files")


@pytest.fixture(scope="module")
def cohort():
    return ts.simulate(**varied())


@pytest.fixture(autouse=True)
def small_steps(monkeypatch, tmp_path):
    """Parts of about a thousand cells that straddle chunks, and a commit after each."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(chunks, "_CHUNK", 2_000)
    monkeypatch.setattr(executors, "IN_FLIGHT", 2**19)
    monkeypatch.setattr(streaming, "INTERVAL", 0)
    monkeypatch.setattr(streaming, "INTERVAL_A_NAME", 0)


@contextmanager
def watching(stop_at=None):
    """The parts that are taken. Ctrl-C arrives while the one with cell `stop_at` is awaited."""
    parts, taken = executors.Workers._parts, []

    def watched(*arguments):
        for part, result in parts(*arguments):
            if stop_at in part:
                raise KeyboardInterrupt
            taken.append(part)
            yield part, result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executors.Workers, "_parts", watched)
        yield taken


def interrupted(verb=ts.simulate, **changes):
    """The number of cells that were done."""
    with watching(5_000) as taken, pytest.raises(KeyboardInterrupt):
        verb(**varied(**changes), out="c.nc")
    assert os.listdir() == ["c.nc.partial"]
    return taken[-1].stop


def test_the_file_is_the_cohort(cohort):
    stored = ts.simulate(**varied(), out="c.nc")
    assert os.listdir() == ["c.nc"] and isinstance(stored, ts.Cohort)
    for found in (stored, ts.load("c.nc"), pickle.loads(pickle.dumps(stored))):
        assert_same(found, cohort)
    assert ts.simulate(**stored.arguments)["dose"].equal(cohort["dose"])
    assert stored["time"].equal(cohort["time"]) and stored.events.equal(cohort.events)
    assert stored.read("gap", slice(600, 2_100), slice(1, 3)).equal(cohort["gap"][600:2_100, 1:])
    with xr.open_dataset("c.nc") as dataset:
        assert not dataset["M"].variable._in_memory and dataset["M"].dtype == "int64"
    with h5py.File("c.nc") as file:
        assert file["M"].id.get_storage_size() < 1.1 * cohort["M"].numel()
    stored.save("copy.nc")
    assert_same(ts.load("copy.nc"), cohort)
    ts.simulate(**varied(50), out="c.nc")
    with pytest.raises(ts.DataError, match="was changed"):
        stored["M"]


def test_a_file_too_large_for_memory_is_opened_lazily(monkeypatch):
    model = ts.Model(species={"X": 3})
    stored = ts.simulate(model, range(1_000), 2_200, out="c.nc")
    monkeypatch.setattr(resources, "free_memory", lambda device: 1e6)
    for read in (lambda: ts.load("c.nc"), lambda: stored["X"]):
        with pytest.raises(ts.DataError, match=r"GB of memory.*lazy=True"):
            read()
    assert ts.load("c.nc", lazy=True).read("X", times=slice(-1, None)).sum() == 3 * 2_200
    with pytest.raises(ts.SimulationError, match=r"out=.*summarise"):
        ts.simulate(model, range(1_000), 2_200)


def test_a_changed_byte_is_noticed():
    ts.simulate(**varied(500), out="c.nc")
    with h5py.File("c.nc") as file:
        offset = file["M"].id.get_chunk_info(0).byte_offset + 99
    content = bytearray(Path("c.nc").read_bytes())
    content[offset] ^= 1
    Path("c.nc").write_bytes(content)
    with pytest.raises(ts.DataError, match="damaged"):
        ts.load("c.nc")


@pytest.mark.parametrize("verb", [ts.simulate, ts.summarise])
def test_the_same_call_resumes_even_without_a_seed(verb):
    done = interrupted(verb, seed=None, initial="stationary")
    with pytest.raises(ts.DataError, match="has not finished"):
        ts.load("c.nc")
    with watching() as taken:
        found = verb(**varied(seed=None, initial="stationary"), threads=3, out="c.nc")
    assert taken[0].start == done > 0 and os.listdir() == ["c.nc"]
    assert_same(ts.load("c.nc"), verb(**varied(seed=found.seed, initial="stationary")))


def test_another_call_leaves_the_progress_alone(cohort):
    done = interrupted()
    gamma = {"names": ["k"], "distribution": torch.distributions.Gamma(4.5, 1.0)}
    for changes in (
        {"seed": 4},
        {"seed": None},
        {"times": [0, 0.5, 3]},
        {"record": "M"},
        {"method": "table"},
        {"initial": "stationary"},
        {"max_events": 1e5},
        {"shard": (1, 2)},
        {"parameters": {"g": torch.linspace(0.7, 1.61, 9_000)}},
        {"model": VARIED.replace(variability=[gamma, VARIED.sections["variability"][1]])},
    ):
        with pytest.raises(ts.DataError, match="progress of another run"):
            ts.simulate(**varied(**changes), out="c.nc")
    with pytest.raises(ts.DataError, match="progress of another run"):
        ts.summarise(**varied(), out="c.nc")
    with watching() as taken:
        assert_same(ts.simulate(**varied(max_events=1e9), out="c.nc"), cohort)
    assert taken[0].start == done


@pytest.mark.parametrize("name", ["progress", "unfinished"])
def test_damaged_progress_is_refused(name):
    interrupted()
    os.truncate(f"c.nc.partial/{name}", 500)
    with pytest.raises(ts.DataError, match=r"damaged\. Delete it"):
        ts.simulate(**varied(), out="c.nc")


@POSIX
@pytest.mark.parametrize("verb", [ts.simulate, ts.summarise])
def test_a_full_disk_is_an_error_that_can_be_resumed_from(verb):
    expected = verb(**varied())
    Path("c.nc").write_text("old")
    for size in (0, 3_000, 30_000, 300_000, 600_000) if verb is ts.simulate else (3_000,):
        with disk_of(size), pytest.raises(ts.DataError, match=r"c\.nc: File too large") as error:
            verb(**varied(), out="c.nc")
        assert Path("c.nc").read_text() == "old"
        assert (
            ("progress is kept" in str(error.value)) == (size > 100_000) == (len(os.listdir()) > 1)
        )
    with watching() as taken:
        verb(**varied(), out="c.nc")
    assert (taken[0].start > 0) == (verb is ts.simulate)
    assert_same(ts.load("c.nc"), expected)


#: Each forked child is killed at a later call that changes the disk, until one gets to the end.
KILLED = """
import itertools, os, pathlib, signal, sys
import torch, torchssa as ts
from tests.large import assert_same, varied
from torchssa.formats import chunks, streaming, transactions
from torchssa.simulation import executors

torch.set_num_threads(1)
os.chdir(sys.argv[1])
chunks._CHUNK, executors.PART_SECONDS, streaming.INTERVAL, streaming.INTERVAL_A_NAME = 300, 0, 0, 0
arguments = varied(700, record=["M", "dose"], threads=1)
expected = ts.simulate(**arguments)
ts.simulate(**arguments, out="warm.nc")

def run(fatal, writes):
    if pid := os.fork():
        return os.waitpid(pid, 0)[1]
    calls = itertools.count()
    def deadly(function):
        def call(*arguments, **keywords):
            if next(calls) == fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **keywords)
        return call
    def half_applied(path, length, patches, apply=transactions.apply):
        apply(path, length, patches[::2])
        deadly(apply)(path, length, patches)
    if writes:
        transactions.Transaction.write = deadly(transactions.Transaction.write)
    else:
        transactions.apply = half_applied
        os.fsync, pathlib.Path.unlink = deadly(os.fsync), deadly(pathlib.Path.unlink)
    ts.simulate(**arguments, out="c.nc")
    os._exit(0)

for writes, step in ((False, 1), (True, 17)):
    for kills, fatal in enumerate(itertools.count(0, step)):
        if not (status := run(fatal, writes)):
            break
        assert status == signal.SIGKILL
        if os.path.exists("c.nc"):
            assert_same(ts.load("c.nc"), expected)
        assert_same(ts.simulate(**arguments, out="c.nc"), expected)
        assert sorted(os.listdir()) == ["c.nc", "warm.nc"]
        os.unlink("c.nc")
    os.unlink("c.nc")
    print(kills)
"""


@POSIX
def test_a_kill_at_any_step_loses_and_doubles_nothing(tmp_path, pytestconfig):
    command = [sys.executable, "-c", KILLED, str(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert done.returncode == 0, done.stderr
    assert min(map(int, done.stdout.split())) >= 6


@POSIX
def test_a_second_writer_is_refused(cohort):
    holder = (
        "import fcntl; file = open('c.nc.partial/lock', 'w'); fcntl.lockf(file, fcntl.LOCK_EX); "
        "print(flush=True); input()"
    )
    with workspace("c.nc"), pytest.raises(ts.DataError, match="another run is writing"):
        ts.simulate(**varied(), out="c.nc")
    interrupted()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holder], **pipes) as process:
        process.stdout.readline()
        with pytest.raises(ts.DataError, match="another run is writing"):
            ts.simulate(**varied(), out="c.nc")
        assert sorted(os.listdir("c.nc.partial")) == ["lock", "progress", "unfinished"]
        process.kill()
    assert_same(ts.simulate(**varied(), out="c.nc"), cohort)


@pytest.mark.parametrize(("out", "message"), [("c.csv", r"must end in \.nc"), (3, "name of a")])
def test_bad_names(out, message):
    with pytest.raises(ts.DataError, match=message):
        ts.simulate(**varied(), out=out)
