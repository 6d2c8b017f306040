import numpy as np
import pytest
from matplotlib import pyplot

import torchssa as ts


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_the_hog1_figure_shows_two_modes():
    cohort = ts.simulate(ts.load_model("hog1"), np.linspace(0, 2000, 21), 50_000, seed=1)
    paths, spread, final = cohort.plot().axes[:3]
    assert paths.lines[3].get_ydata().tolist() == cohort["STL1"][3].tolist()
    np.testing.assert_allclose(spread.lines[0].get_ydata(), cohort["STL1"].double().mean(0))
    heights, edges, _ = final.patches[0].get_data()
    errors = np.sqrt(heights / cohort.cells / np.diff(np.log10(1 + edges)))
    low, dip, high = np.searchsorted(edges, [20, 80, 300]) - 1
    for mode in (low, high):
        assert heights[mode] - heights[dip] > 3 * np.hypot(errors[mode], errors[dip])


def test_a_summary_and_a_large_file_are_drawn_as_their_cells_are(tmp_path, monkeypatch):
    arguments = ts.load_model("telegraph"), [0, 1, 5], 3_000
    expected = ts.simulate(*arguments, seed=1).plot("M").axes
    monkeypatch.setattr("torchssa.plots.cohort._MOST_READ", 100)
    stored = ts.simulate(*arguments, seed=1, out=tmp_path / "c.nc").plot("M").axes
    assert stored[0].lines[5].get_ydata().tolist() == expected[0].lines[5].get_ydata().tolist()
    for *_, spread, final in (stored, ts.summarise(*arguments, seed=1).plot("M").axes):
        np.testing.assert_allclose(spread.lines[0].get_ydata(), expected[1].lines[0].get_ydata())
        np.testing.assert_equal(final.patches[0].get_data(), expected[2].patches[0].get_data())


@pytest.mark.parametrize("species", [None, "X", ["ratio", "X"]])
def test_one_cell_at_one_time_can_be_drawn(species):
    model = ts.Model(name=r"$\oops$", species={"X": 0}, derived={"ratio": "X / X"})
    figure = ts.simulate(model, [1], 1).plot(species)
    figure.canvas.draw()
    assert len(figure.axes) == (3 if species == "X" else 6)
    ts.summarise(model, [1], 1).plot(species).canvas.draw()
