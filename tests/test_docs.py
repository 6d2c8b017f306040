"""The manual's Python and TOML examples run."""

import re
from pathlib import Path

import pytest
import torch

import torchssa as ts

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|toml)\n(.*?)^```", re.M | re.S)
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(p.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("signal.csv").write_text(
        "dose,minutes,mean\n" + "".join(f"0.2,{t},{t % 3}\n" for t in range(9))
    )
    names = {"ts": ts, "torch": torch}
    for language, block in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(block, names)
        else:
            Path("model.toml").write_text(block)
            assert ts.simulate(ts.load_model("model.toml"), [0, 60], 20, seed=1).events.sum() > 0
