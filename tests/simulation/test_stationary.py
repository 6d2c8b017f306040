"""`initial="stationary"` against closed forms, and the cases in which it must refuse."""

import math

import numpy as np
import pytest
import torch
import xarray as xr
from scipy import special, stats

import torchssa as ts
from tests.truth import assert_poisson
from torchssa.data.cohort import Stationary

CELLS = 4_000
BIRTH_DEATH = ts.Model(reactions=["-> X : k", "X -> : g"], parameters={"k": 12, "g": 0.5})
BINDING = ts.Model(
    reactions=["A <-> B : 1, 3"],
    variability=[{"names": ["A"], "median": [40], "log_cov": [[0.25]]}],
)


def settled(model, times=(0,), cells=CELLS, **options):
    return ts.simulate(model, times, cells, **{"seed": 1, "initial": "stationary"} | options)


def counts(cohort, name, column=0):
    return cohort[name][:, column].cpu().numpy()


def assert_standard(values, mean, variance):
    """Each value has its own mean and variance."""
    scores = (values - mean) / np.sqrt(variance)
    for moment in scores, scores**2 - 1:
        assert abs(moment.mean()) < 4 * stats.sem(moment)


def test_birth_and_death_starts_poisson_and_counts_no_burn_in(engine):
    cohort = settled(BIRTH_DEATH, **engine)
    assert_poisson(counts(cohort, "X"), 24)
    assert not cohort.events.any()
    assert not cohort.extrinsic


@pytest.mark.parametrize(("on", "off"), [(0.6, 1.5), (1e-3, 2e-3)])
def test_the_telegraph_law_even_behind_a_slow_promoter(on, off):
    reactions = [f"Off <-> On : {on}, {off}", "On -> On + M : 4", "M -> : 1"]
    seen = counts(settled(ts.Model(reactions=reactions, species={"Off": 1}), cells=2_000), "M")
    m = np.arange(9)
    law = 4.0**m / special.factorial(m) * special.poch(on, m) / special.poch(on + off, m)
    law *= special.hyp1f1(on + m, on + off + m, -4.0)
    found = np.bincount(seen.clip(max=9), minlength=10)
    assert stats.chisquare(found, len(seen) * np.append(law, 1 - law.sum())).pvalue > 1e-4


def test_a_slow_exchange_between_two_fast_cycles():
    reactions = ["A <-> B : 1, 1", "B <-> C : 1e-3, 1e-3", "C <-> D : 1, 1"]
    cohort = settled(ts.Model(reactions=reactions, species={"A": 1}), cells=1_000)
    assert stats.binomtest(int((cohort["C"] + cohort["D"]).sum()), 1_000).pvalue > 1e-4


def test_a_start_far_from_the_mean_is_forgotten():
    model = BIRTH_DEATH.replace(species={"X": 20_000}, parameters={"k": 0.05})
    assert_poisson(counts(settled(model), "X"), 0.1)


def test_a_varying_total_is_kept_and_shared_out_binomially(kernel):
    cohort = settled(BINDING, **kernel)
    drawn = ts.simulate(BINDING, [0], CELLS, seed=1, **kernel).extrinsic["A"]
    assert torch.equal(cohort.extrinsic["A"], drawn)
    assert torch.equal((cohort["A"] + cohort["B"])[:, 0], drawn)
    total = drawn.cpu().numpy()
    assert_standard(counts(cohort, "B"), total / 4, total * 3 / 16)


def test_each_cell_settles_under_its_own_parameters():
    decay = np.ones(CELLS)
    decay[1:200] = 0.01
    cohort = settled(BIRTH_DEATH, parameters={"g": decay, "k": 1})
    assert_poisson(counts(cohort, "X")[1:200], 100)
    assert_poisson(counts(cohort, "X")[200:], 1)


@pytest.mark.parametrize(
    "entry",
    [
        {"times": [0, 1], "values": [3, 20], "interpolate": "step"},
        {"formula": "where(t >= 1, 20, 3)"},
    ],
)
def test_a_step_input_follows_a_stationary_start(entry, kernel):
    model = ts.Model(reactions=["-> X : u", "X -> : 1"], inputs={"u": entry})
    cohort = settled(model, [0, 1, 2], **kernel)
    for column, mean in enumerate([3, 3, 20 - 17 / math.e]):
        assert_poisson(counts(cohort, "X", column), mean)


def test_time_events_and_moved_molecules_wait_for_the_run():
    model = ts.Model(
        reactions=["-> X : k * (1 + t)", "X -> : 1"],
        species={"Y": 2},
        parameters={"k": 5},
        inputs={"dose": {"formula": "3 * t", "adds": "Y"}},
        events=[{"when": "t >= 0.5", "set": {"k": 0, "X": 0}}],
    )
    cohort = settled(model, [0, 1])
    assert_poisson(counts(cohort, "X"), 5)
    assert not cohort["X"][:, 1].any()
    assert (cohort["Y"] == torch.tensor([2, 5])).all()


def test_the_run_does_not_replay_the_burn_in():
    cohort = settled(BIRTH_DEATH, [0, 1])
    start, kept = counts(cohort, "X"), math.exp(-0.5)
    mean, variance = 24 + (start - 24) * kept, (24 + start * kept) * (1 - kept)
    assert_standard(counts(cohort, "X", 1), mean, variance)


@pytest.mark.parametrize(
    ("reactions", "end"), [(["X -> : 1"], 0), (["2 X -> : 1"], 1), (["X -> : t"], 9), ([], 9)]
)
def test_a_process_that_comes_to_rest(reactions, end):
    assert (settled(ts.Model(reactions=reactions, species={"X": 9}))["X"] == end).all()


@pytest.mark.parametrize(
    ("reactions", "message"),
    [
        (["-> X : 5"], "'X' had not settled"),
        (["-> X : 1e-3", "<-> M : 0.1, 1"], "'X' had not settled"),
        (["X -> 2 X : 1"], "trial run.*max_events"),
        (["-> X : 2", "X -> := X / (1 + X)"], "trial run.*max_events"),
    ],
)
def test_without_a_stationary_law_it_stops(reactions, message):
    with pytest.raises(ts.SimulationError, match=f"initial='stationary'.*{message}"):
        settled(ts.Model(reactions=reactions, species={"X": 1}), cells=10**6, max_events=1e6)


def test_a_misspelling_is_refused():
    with pytest.raises(ts.SimulationError, match='or is "stationary"'):
        settled(BIRTH_DEATH, initial="steady")


def test_paths_start_where_the_cohort_does(device):
    paths = ts.simulate_paths(BINDING, 1, 50, seed=1, initial="stationary", device=device)
    cohort = settled(BINDING, [0, 1], 50, device=device)
    assert torch.equal(paths["B"][paths.offsets[:-1]], cohort["B"][:, 0])
    assert torch.equal(paths["B"][paths.offsets[1:] - 1], cohort["B"][:, 1])


@pytest.mark.parametrize("initial", ["stationary", Stationary(A=7)])
def test_a_seed_and_a_file_repeat_the_run(initial, tmp_path):
    cohort = settled(BINDING, [0, 1], 50, initial=initial)
    cohort.save(tmp_path / "cohort.nc")
    for arguments in cohort.arguments, ts.load(tmp_path / "cohort.nc").arguments:
        assert torch.equal(ts.simulate(**arguments, threads=1)["B"], cohort["B"])
    assert not torch.equal(settled(BINDING, [0, 1], 50, initial=initial, seed=2)["B"], cohort["B"])


def test_a_file_that_does_not_say_had_an_ordinary_start(tmp_path):
    ts.simulate(BINDING, [1], 5).save(tmp_path / "new.nc")
    dataset = xr.load_dataset(tmp_path / "new.nc")
    del dataset.attrs["stationary"]
    dataset.to_netcdf(tmp_path / "old.nc")
    assert ts.load(tmp_path / "old.nc").arguments["initial"] == {}
