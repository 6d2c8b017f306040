"""Every code block of the README and the manual runs, page by page, in a folder of its own."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torchssa as ts

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(p.read_text())
]
#: The names that examples give to public files.
PUBLIC = {
    "p53.csv": "p53/p53_mas5_5genes.csv",
    "array.csv.gz": "p53/p53_mas5_array_values.csv.gz",
    "array_sds.csv.gz": "p53/p53_mas5_array_sds.csv.gz",
}


def python(block, names):
    exec(block, names)


def toml(block, names):
    Path("model.toml").write_text(block)
    assert ts.simulate(ts.load_model("model.toml"), [0, 60], 20, seed=1).events.sum() > 0


def csv(block, names):
    Path("table.csv").write_text(block)
    assert ts.gp.read_expression("table.csv").genes


def sh(block, names):
    """Millions of cells become 2,000, and Dask gets a free port.

    `make` would set up another environment, so it only says what it would do.
    `tests/installed.sh` runs it in full.
    """
    with socket.create_server(("127.0.0.1", 0)) as spare:
        block = block.replace("8786", str(spare.getsockname()[1]))
    block = re.sub(r"--cells \d{7,}", "--cells 2000", block)
    block = re.sub(r"^make ", f"make --dry-run -C '{ROOT}' ", block, flags=re.M)
    script = f"trap 'kill $(jobs -p) 2> /dev/null || true; wait' EXIT\n{block}"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    subprocess.run(["bash", "-ec", script], env=environment, check=True, timeout=900)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch, request):
    blocks = BLOCK.findall(page.read_text())
    for name, source in PUBLIC.items():
        if any(name in block for _, block in blocks):
            (tmp_path / name).symlink_to(request.getfixturevalue("data").resolve() / source)
    monkeypatch.chdir(tmp_path)
    Path("signal.csv").write_text(
        "dose,minutes,mean\n" + "".join(f"0.2,{t},{t % 3}\n" for t in range(9))
    )
    names, runners = {"ts": ts, "torch": torch}, {f.__name__: f for f in (python, toml, csv, sh)}
    for language, block in blocks:
        runners[language](block, names)
