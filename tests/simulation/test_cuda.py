"""The CUDA path, without a card and with one. With a card, the `engine` tests use it too."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import torchssa as ts
from tests.conftest import NO_CARD
from torchssa.simulation.methods import choose_method


@pytest.mark.parametrize("method", ["generated", "table"])
@pytest.mark.parametrize("check", ["simulator", "ptx"])
def test_kernel(check, method):
    if not importlib.util.find_spec("numba_cuda") and not os.environ.get("CI"):
        pytest.skip("needs the 'cuda' extra")
    script = Path(__file__).with_name("cuda_without_a_card.py")
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": str(int(check == "simulator"))}
    done = subprocess.run(
        [sys.executable, script, check, method], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]


def test_without_the_extra_cuda_falls_back_and_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba_cuda", None)
    model, card = ts.load_model("hog1"), torch.device("cuda", 0)
    with pytest.warns(UserWarning, match=r"method='torch'.*\[cuda\]"):
        assert choose_method(model, "auto", card) == "torch"
    with pytest.raises(ts.SimulationError, match="'cuda' extra"):
        choose_method(model, "table", card)


@NO_CARD
@pytest.mark.parametrize("method", ["generated", "table"])
def test_a_card_takes_the_cpus_paths_on_a_stream_of_the_users(method):
    """Rounding can change a path only where a draw falls within it of an edge, which is rare."""
    arguments = ts.load_model("hog1"), np.linspace(0, 2000, 21), 20_000
    with torch.cuda.stream(torch.cuda.Stream()):
        card = ts.simulate(*arguments, seed=1, method=method, device="cuda")
        found = {name: card[name].cpu() for name in card}
        events, drawn = card.events.cpu(), {n: v.cpu() for n, v in card.extrinsic.items()}
    cpu = ts.simulate(*arguments, seed=1, method=method, initial=drawn)
    assert events.equal(cpu.events) and all(found[name].equal(cpu[name]) for name in cpu)
