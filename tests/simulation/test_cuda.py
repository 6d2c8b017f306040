"""What can be checked of the CUDA path on any machine. With a card, the `engine` tests use it."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torchssa as ts
from torchssa.simulation.plan import choose_method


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
