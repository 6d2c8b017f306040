import os
from pathlib import Path

import pytest
import torch

os.environ.setdefault("MPLBACKEND", "agg")

NO_CARD = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
KERNELS = [
    pytest.param({"method": method, "device": device}, id=f"{method}-{device}", marks=marks)
    for device, marks in (("cpu", ()), ("cuda", NO_CARD))
    for method in ("generated", "table")
]
TENSORS = [
    pytest.param({"method": "torch", "device": "cpu"}, id="torch-cpu"),
    pytest.param({"method": "torch", "device": "cuda"}, id="torch-cuda", marks=NO_CARD),
]


def pytest_configure(config):
    """Tests compile into a cache of their own, which their subprocesses share."""
    os.environ.setdefault("TORCHSSA_CACHE", str(config.rootpath / ".pytest_cache" / "kernels"))
    torch.set_num_threads(1)


@pytest.fixture(params=KERNELS)
def kernel(request):
    """Keywords of `simulate` for each compiled selector on each device."""
    return request.param


@pytest.fixture(params=KERNELS + TENSORS)
def engine(request):
    """The same, and `method="torch"` too."""
    return request.param


@pytest.fixture(scope="session")
def data(pytestconfig):
    """The folder of public test files, which keep their own licences and are not in the project."""
    folder = Path(os.environ.get("TORCHSSA_DATA", pytestconfig.rootpath / "../shared/data"))
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"the public test data are not in {folder}; set TORCHSSA_DATA")
    return folder


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_CARD)])
def device(request):
    return request.param
