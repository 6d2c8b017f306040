"""`method="simulation"` for traces."""

import numpy as np
import pytest
import torch
from scipy import stats

import torchssa as ts
from torchssa.inference.identifiability import undetermined
from torchssa.likelihoods.measured import Measured
from torchssa.likelihoods.smoothed import simulated_rows
from torchssa.likelihoods.summaries import groups_of

# The event rules linear noise out, and the decay is far too slow to see.
MODEL = ts.Model(
    reactions=["-> X : k * on", "X -> : g"],
    parameters={"g": 1e-5, "on": 1},
    events=[{"when": "t >= 3", "set": {"on": 0}}],
    variability=[{"names": ["k"], "median": [150], "log_cov": [[0.2]]}],
    observations={"y": "Normal(X, 40)"},
)


def ragged(cohort):
    """A fifth of the readings are missing, and a third of the traces end early."""
    table, rng = cohort.observe(seed=2), np.random.default_rng(0)
    early = (table["cell"] % 3 == 0) & (table["time"] > 4)
    return ts.read_traces(table[~early & ((rng.random(len(table)) > 0.2) | (table["time"] == 1))])


@pytest.fixture(scope="module")
def fitted():
    cohort = ts.simulate(MODEL, np.arange(1, 7), 120, seed=1)
    with pytest.warns(UserWarning, match="do not determine g"):
        return cohort, ts.fit(
            MODEL, ragged(cohort), ["k", "g"], start={"k": 280, "g": 0.01}, seed=1
        )


def test_the_population_is_that_of_the_cells_own_rates(fitted):
    cohort, fit = fitted
    assert (fit.method, fit.approximate, fit.undetermined) == ("simulation", True, ("g",))
    logs, found = cohort.extrinsic["k"].log().numpy(), fit.summary()
    # The traces give each rate to about 7%, so the posterior is nearly that of the true rates.
    errors = {"mu[k]": stats.sem(logs), "Sigma[k,k]": logs.var() * np.sqrt(2 / 120)}
    for (name, error), value in zip(errors.items(), (logs.mean(), logs.var()), strict=True):
        assert found["mean"][name] == pytest.approx(value, abs=1.5 * error)
        assert 0.8 * error < found["sd"][name] < 1.6 * error


def test_a_rate_too_slow_to_see_has_only_an_upper_bound(fitted):
    low, high = fitted[1].summary().loc["g", ["q05", "q95"]]
    assert low < 1e-7 and 1e-5 < high < 0.02


def test_each_cells_own_values_and_hidden_counts_cover(fitted, tmp_path):
    cohort, fit = fitted
    fit.save(tmp_path / "fit.nc")
    low, high = (
        ts.load(tmp_path / "fit.nc").cells["k"][0].quantile(torch.tensor([0.05, 0.95]).double(), 0)
    )
    inside = (low <= cohort.extrinsic["k"]) & (cohort.extrinsic["k"] <= high)
    assert inside.double().mean() == pytest.approx(0.9, abs=4 * np.sqrt(0.09 / 120))
    assert (high / low).median() < 1.5
    bands = fit.hidden(cells=list(map(str, range(30)))).query("name == 'X' and time == 1")
    truth = cohort["X"][:30, 0].numpy()
    assert ((bands["lower"] <= truth) & (truth <= bands["upper"])).mean() > 0.9 - 4 * 0.055
    assert fit.log_likelihood(ts.read_traces(cohort.observe(3)[:6]), draws=1).isfinite()


def test_simulated_cells_are_read_as_the_real_ones_were():
    """Long traces at uneven times, which are thinned and rounded."""
    table = ts.simulate(MODEL, np.arange(1, 301) / 50, 1_500, seed=1).observe(seed=2)
    data = ts.read_traces(table.sample(frac=0.3, random_state=0).sort_index())
    measured = Measured(MODEL, data)
    (group,) = groups_of(measured)
    found = group.summaries(simulated_rows(MODEL, measured, 0, group.times, 6_000, {"seed": 3}))
    scores = (found.mean(0) - group.seen.mean(0)) / np.hypot(
        stats.sem(found), stats.sem(group.seen)
    )
    assert 150 < len(group.times) <= 160 and np.abs(scores).max() < 4.5


def test_a_few_traces_are_refused():
    data = ts.read_traces(ts.simulate(MODEL, [1, 2], 20, seed=1).observe(2))
    with pytest.raises(ts.DataError, match="needs 100 traces"):
        ts.fit(MODEL, data, "k", method="simulation")


def test_each_flat_direction_is_named_by_itself():
    flat = np.linalg.qr(np.array([[1, 0.01, 0.02, 0], [0, 1, 1, 0.01], [0.03, 0, 1, -1]]).T)[0]
    found = undetermined(50 * (np.eye(4) - flat @ flat.T), "abcd")
    assert len(set(found)) == 3 and "a" in found
