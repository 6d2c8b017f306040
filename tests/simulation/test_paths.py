import numpy as np
import pytest

import torchssa as ts


def test_paths_are_the_cells_of_simulate(kernel):
    model, times = ts.load_model("hog1"), np.linspace(0, 900, 19)
    paths = ts.simulate_paths(model, 900, 150, seed=4, **kernel)
    cohort = ts.simulate(model, times, 150, seed=4, **kernel)
    assert all(counts.equal(cohort[name]) for name, counts in paths.at(times).items())
    assert paths.extrinsic["RSC"].equal(cohort.extrinsic["RSC"])


def test_there_is_a_row_for_every_event_and_no_other(kernel):
    model = ts.Model(reactions=["-> X : 9 * (1 + sin(t))", "X -> : 1"])
    paths = ts.simulate_paths(model, 7, 100, seed=1, **kernel)
    assert (paths.offsets.diff() - 1).equal(ts.simulate(model, [7], 100, seed=1, **kernel).events)
    within = paths.cell.diff() == 0
    assert (paths["X"].diff()[within].abs() == 1).all() and (paths.times.diff()[within] > 0).all()
    assert not paths.times[paths.offsets[:-1]].any()


def test_hiding_drops_the_jumps_that_no_longer_show():
    paths = ts.simulate_paths(ts.load_model("telegraph"), 9, 5, seed=1)
    gene = paths.hide("M")
    assert gene.species == ["Off", "On"] and (gene["On"].diff()[gene.cell.diff() == 0] != 0).all()
    assert gene.at([1, 5, 9])["On"].equal(paths.at([1, 5, 9])["On"])
    with pytest.raises(ts.DataError, match="Did you mean 'M'"):
        paths.hide("m")
