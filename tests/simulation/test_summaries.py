from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import torchssa as ts
from tests.large import assert_same, varied
from torchssa.simulation import executors


@pytest.fixture(scope="module")
def summary():
    return ts.summarise(**varied(), threads=1)


def test_a_summary_is_of_the_cells_that_simulate_gives(summary):
    cohort = ts.simulate(**varied())
    assert summary.species == cohort.species and summary.events == cohort.events.sum()
    for name in ("M", "time", "big", "gap", "dose"):
        values = cohort[name].numpy()
        np.testing.assert_allclose(summary.mean(name), values.mean(0), rtol=1e-12)
        np.testing.assert_allclose(summary.variance(name), values.var(0), rtol=1e-12)
        counts, edges = summary.histogram(name)
        assert counts.tolist() == [np.histogram(column, edges)[0].tolist() for column in values.T]
        exact = np.quantile(values, [0, 0.05, 0.5, 1], axis=0, method="inverted_cdf")
        assert (
            abs(summary.quantile(name, [0, 0.05, 0.5, 1]).numpy() - exact).max() < np.diff(edges)[0]
        )
    assert summary.histogram("M")[1].diff().unique().tolist() == [1]
    assert summary.histogram("ratio")[0].sum(1).equal(cohort["ratio"].isfinite().sum(0))
    with pytest.raises(ts.Error, match="Did you mean 'M'"):
        summary.mean("m")


def test_no_bit_depends_on_the_parts(summary, monkeypatch, tmp_path):
    monkeypatch.setattr(executors, "CPU_PIECE", 100_000)
    with ThreadPoolExecutor(3) as pool:
        assert_same(ts.summarise(**varied(), executor=pool), summary)
    assert_same(ts.simulate(**varied(), out=tmp_path / "c.nc").summarise(), summary)


def test_a_summary_is_saved_whole(summary, tmp_path):
    summary.save(tmp_path / "s.nc")
    loaded = ts.load(tmp_path / "s.nc")
    assert_same(loaded, summary)
    assert loaded.to_pandas().query("species == 'M'")["mean"].tolist() == summary.mean("M").tolist()


def test_a_summary_of_format_version_1_opens_whole():
    summary = ts.load(Path(__file__).parents[1] / "formats/summary_v1.nc")
    assert (summary.cells, summary.seed, summary.species) == (4, 1, ["X", "half"])
    assert summary.mean("half").tolist() == [1.75] and summary.variance("X").tolist() == [7.25]
    assert [part.tolist() for part in summary.histogram("X")] == [[[3, 0, 1]], [0, 4, 8, 12]]


def test_bad_bins():
    for bins, message in ((1, "bins must be a whole number from 2"), (2**24, "fewer bins")):
        with pytest.raises(ts.SimulationError, match=message):
            ts.summarise(ts.load_model("telegraph"), range(100_000), bins=bins)
