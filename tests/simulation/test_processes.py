"""The kernel cache, progress and interruption, which take separate processes to see."""

import os
import signal
import subprocess
import sys

import pytest

import torchssa as ts
from tests.conftest import NO_CARD
from tests.large import disk_of
from torchssa.simulation import native

SCRIPT = """
import sys, torchssa as ts
cohort = ts.simulate(ts.load_model("telegraph"), [5], 50, seed=1)
assert ts.summarise(cohort.model, [5], 50, seed=1).events == cohort.events.sum()
print(int(cohort.events.sum()), "numba" in sys.modules)
"""


def start(script, cache=None):
    environment = os.environ | ({"TORCHSSA_CACHE": str(cache)} if cache else {})
    return subprocess.Popen(
        [sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE, text=True
    )


def test_the_cache_is_shared_reused_and_mended(tmp_path):
    expected = int(ts.simulate(ts.load_model("telegraph"), [5], 50, seed=1).events.sum())
    for racer in [start(SCRIPT, tmp_path) for _ in range(2)]:
        assert racer.communicate()[0].split()[0] == str(expected)
    assert [entry.suffix for entry in tmp_path.iterdir()] == [".o", ".o"]
    assert start(SCRIPT, tmp_path).communicate()[0] == f"{expected} False\n"
    (entry,) = tmp_path.glob("hook*")
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-100])
    assert start(SCRIPT, tmp_path).communicate()[0] == f"{expected} True\n"
    assert len(entry.read_bytes()) == len(whole)


@NO_CARD
def test_the_cuda_cache_is_shared_reused_and_mended(tmp_path):
    script = """
import torchssa as ts
from numba.cuda import dispatcher
compiled, compile_cuda = [], dispatcher.compile_cuda
dispatcher.compile_cuda = lambda *a, **k: compiled.append(1) or compile_cuda(*a, **k)
cohort = ts.simulate(ts.load_model("telegraph"), [5], 50, seed=1, device="cuda")
print(int(cohort.events.sum()), bool(compiled))
"""
    expected = int(ts.simulate(ts.load_model("telegraph"), [5], 50, seed=1).events.sum())
    assert start(script, tmp_path).communicate()[0] == f"{expected} True\n"
    assert start(script, tmp_path).communicate()[0] == f"{expected} False\n"
    (entry,) = tmp_path.rglob("*.nbc")
    entry.write_bytes(entry.read_bytes()[:-100])
    assert start(script, tmp_path).communicate()[0] == f"{expected} True\n"
    assert start(script, tmp_path).communicate()[0] == f"{expected} False\n"


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch, device):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TORCHSSA_CACHE", str(tmp_path / "file" / "cache"))
    model = ts.Model(reactions=["7 X -> 11 Y : 1000"], species={"X": 7})
    assert ts.simulate(model, [9], 1, device=device)["Y"].item() == 11


@pytest.mark.skipif(os.name == "nt", reason="limits the size of files")
def test_a_full_disk_leaves_nothing_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHSSA_CACHE", str(tmp_path))
    model = ts.Model(reactions=["5 X -> 13 Y : 1000"], species={"X": 5})
    with disk_of(100):
        cohort = ts.simulate(model, [9], 1)
    assert cohort["Y"].item() == 13 and not list(tmp_path.iterdir())


def test_other_rates_and_counts_compile_nothing():
    def model(rate, count):
        reactions = [f"A -> B : {rate}", "B -> A := v * B / (K + B)"]
        return ts.Model(reactions=reactions, species={"A": count}, parameters={"v": rate, "K": 3})

    ts.simulate(model(1, 10), [1], 5)
    loaded = set(native._loaded)
    ts.simulate(model(0.37, 99), [1, 2, 3], parameters={"K": [1, 2]}, record="B")
    assert set(native._loaded) == loaded


def test_cached_kernels_have_every_function_without_numba():
    script = """
import math, sys, torchssa as ts
from torchssa.model.expression import FUNCTIONS
sets = {f"r{j}": f"{f}(X * {1.5 if f == 'acosh' else 0.5})" for j, f in enumerate(FUNCTIONS)}
sets["r99"] = "(X + 1)**0.7"
model = ts.Model(
    species={"X": 1}, parameters=dict.fromkeys(sets, 0), events=[{"when": "t >= 1", "set": sets}],
    derived={f"error{r}": f"abs({r} - {formula})" for r, formula in sets.items()},
)
cohort = ts.simulate(model, [2], 1)
print(max(float(cohort[name]) for name in model.derived) < 1e-15, "numba" in sys.modules)
"""
    assert start(script).communicate()[0].startswith("True")
    assert start(script).communicate()[0] == "True False\n"


def test_simulation_needs_only_torch_numpy_and_numba():
    absent = "pandas", "xarray", "matplotlib", "libsbml", "rich", "typer", "scipy", "h5py"
    script = f"import sys; sys.modules.update(dict.fromkeys({absent}))\n{SCRIPT}"
    assert int(start(script).communicate()[0].split()[0]) > 0


@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
@pytest.mark.parametrize("method", ["generated", "torch"])
def test_ctrl_c_stops_a_run_that_would_never_end(method, device):
    script = f"""
import signal, threading, torchssa as ts
signal.signal(signal.SIGINT, signal.default_int_handler)
model = ts.load_model("telegraph")
ts.simulate(model, [1], 1, method="{method}", device="{device}")
threading.Timer(0.5, print, ["running"], {{"flush": True}}).start()
try:
    ts.simulate(model, [1e12], 1000, max_events=1e15, method="{method}", device="{device}")
except KeyboardInterrupt:
    print("stopped", sum(t.name.startswith("ThreadPool") for t in threading.enumerate()))
"""
    process = start(script)
    try:
        assert process.stdout.readline() == "running\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=120)[0] == "stopped 0\n"
    finally:
        process.kill()


def test_progress_is_shown_when_asked_for(capsys):
    model = ts.load_model("telegraph")
    ts.simulate(model, [1], 10)
    assert capsys.readouterr().err == ""
    ts.simulate(model, [1], 10, progress=True)
    assert "100%" in capsys.readouterr().err
