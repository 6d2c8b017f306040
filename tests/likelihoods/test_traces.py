import numpy as np
import pandas as pd
import pytest
import torch
from scipy import linalg, special, stats

import torchssa as ts
from experiments import trace_models

GENE = ts.Model(
    reactions=["Off <-> On : k_on * where(t > t0, 1, 0), 0.8", "On -> On + M : k", "M -> : 1"],
    species={"Off": 1, "M": "Poisson(1)"},
    parameters={"k_on": 1.5, "k": 5, "t0": 0.7},
    observations={"y": "Normal(M, 0.8)"},
)
HIGH = ts.Model(
    reactions=["m -> : 0.3 * on", "m -> m + p : k * on", "p -> : 0.1"],
    species={"m": "Poisson(400)"},
    parameters={"k": 2, "t0": 0.7, "sigma": 0.03},
    inputs={"on": {"formula": "where(t > t0, 1, 0)"}},
    observations={"y": "LogNormal(log(2 * p + 50), sigma)"},
)


def traces(**columns):
    return ts.read_traces(pd.DataFrame(columns))


def forward_algorithm(times, readings, top=40):
    """GENE's exact likelihood, and the last filtered distribution [promoter, count]."""
    counts = np.arange(top)
    decay, birth = np.diag(counts[1:] * 1.0, 1), np.diag(np.full(top - 1, 5.0), -1)

    def generator(k_on):
        matrix = np.block([[decay, 0.8 * np.eye(top)], [k_on * np.eye(top), decay + birth]])
        return matrix - np.diag(matrix.sum(0))

    chances, total, now = np.append(stats.poisson.pmf(counts, 1), 0 * counts), 0, 0
    for time, y in zip(times, readings, strict=True):
        onset = np.clip(0.7, now, time)
        chances = (
            linalg.expm(generator(1.5) * (time - onset))
            @ linalg.expm(generator(0) * (onset - now))
            @ chances
        )
        chances = chances * (1 if np.isnan(y) else np.tile(stats.norm.pdf(y, counts, 0.8), 2))
        total, chances, now = total + np.log(chances.sum()), chances / chances.sum(), time
    return total, chances.reshape(2, top)


@pytest.mark.parametrize("particles", [3, 40])
def test_the_particle_estimate_is_unbiased(particles, device):
    """Two traces with their own times, lengths and gaps, each copied many times."""
    cases = [([0, 0.5, 1.6, 2], [1.2, 0.3, np.nan, 2.4]), ([1, 3.5], [0.9, 3.1])]
    cell = np.repeat(np.arange(20_000), [4, 2] * 10_000)
    time, y = (np.tile(np.concatenate(side), 10_000) for side in zip(*cases, strict=True))
    options = {"particles": particles, "seed": 1, "per_cell": True, "device": device}
    found = ts.log_likelihood(GENE, traces(cell=cell, time=time, y=y), **options).cpu().view(-1, 2)
    for estimates, case in zip(found.T.numpy(), cases, strict=True):
        ratios = np.exp(estimates - forward_algorithm(*case)[0])
        assert (
            ratios.mean() == pytest.approx(1, abs=4 * stats.sem(ratios))
            and stats.sem(ratios) < 0.02
        )


def test_the_filter_carries_events_and_moved_molecules_across_readings(device):
    model = ts.Model(
        reactions=["X -> : 0"],
        inputs={"pump": {"formula": "3 * t", "adds": "X"}},
        events=[{"when": "X >= 4", "set": {"Y": "Y + 1"}}],
        species={"Y": 0},
    )
    data = traces(time=[1, 2, 3], X=[3, 6, 9], Y=[0, 1, 1])
    assert ts.log_likelihood(model, data, particles=5, device=device).item() == 0


@pytest.mark.parametrize(
    ("table", "mean", "sd"), [("LVnoise10", -143.97, 0.26), ("LVpreyNoise10", -73.38, 0.2)]
)
def test_wilkinsons_series(data, table, mean, sd, device):
    model, series = trace_models.lotka_volterra(data, table)
    found = [
        ts.log_likelihood(model, series, particles=2000, seed=s, device=device).item()
        for s in range(5)
    ]
    assert np.mean(found) == pytest.approx(mean, abs=4 * sd * np.sqrt(1 / 5 + 1 / 20))


def test_runaway_particles_are_dropped_without_bias(device):
    """A third of the particles explode. The rest stay at 0, so the answer is their share."""
    model = ts.Model(
        reactions=["X -> 2 X := 50 * X * X"],
        species={"X": "Binomial(1, 1 / 3)"},
        observations={"y": "Poisson(X)"},
    )
    found = ts.log_likelihood(model, traces(time=[5], y=[0]), particles=900, seed=1, device=device)
    assert found.exp().item() == pytest.approx(2 / 3, abs=4 * np.sqrt(2 / 9 / 900))


def test_the_kalman_filter_is_the_closed_form_gaussian(device):
    model = ts.Model(
        reactions=["-> A : k", "-> A + 2 B := 30 * t"],
        species={"A": "Normal(100, 6)", "B": 50},
        parameters={"k": 40},
        observations={"a": "Normal(A, 2)", "b": "Normal(3 * B - A, 5)"},
    )
    t, a, b = np.array([0, 0.4, 1.5, 2]), [103, 117, np.nan, 250], [45, 43, 160, 270]
    early = np.minimum.outer(t, t)
    shocks = [([1, -1], 36 + 40 * early), ([1, 5], 15 * early**2)]
    covariance = sum(np.kron(np.outer(v, v), k) for v, k in shocks) + np.diag(np.repeat([4, 25], 4))
    mean = np.concatenate([100 + 40 * t + 15 * t**2, 50 - 40 * t + 75 * t**2])
    seen = ~np.isnan(y := np.concatenate([a, b]))
    truth = stats.multivariate_normal(mean[seen], covariance[seen][:, seen]).logpdf(y[seen])
    for k in (40, torch.tensor(40.0, requires_grad=True)):
        found = ts.log_likelihood(
            model, traces(time=t, a=a, b=b), {"k": k}, method="lna", device=device
        )
        assert found.item() == pytest.approx(truth, abs=1e-9)


def test_the_two_filters_agree_at_high_counts():
    data = ts.read_traces(ts.simulate(HIGH, np.arange(1, 9), 12, seed=1).observe(2))
    exact = ts.log_likelihood(HIGH, data, per_cell=True, particles=1000, seed=1)
    gaps = ts.log_likelihood(HIGH, data, per_cell=True, method="lna") - exact
    assert gaps.abs().max() < 0.5 and abs(gaps.mean()) < 4 * gaps.std() / 12**0.5


def test_gradients_match_finite_differences_for_an_onset_too(device):
    data = ts.read_traces(ts.simulate(HIGH, np.arange(1, 9) / 2, 5, seed=1).observe(2))
    values = {"t0": 0.66, "k": 2.2, "sigma": 0.04}
    leaves = {
        n: torch.tensor(v, dtype=torch.float64, requires_grad=True) for n, v in values.items()
    }
    ts.log_likelihood(HIGH, data, leaves, method="lna", device=device).backward()
    for name, value in values.items():
        up, down = (
            ts.log_likelihood(HIGH, data, values | {name: value + h}, method="lna")
            for h in (1e-6, -1e-6)
        )
        assert abs(leaves[name].grad) > 1
        assert leaves[name].grad.item() == pytest.approx((up - down).item() / 2e-6, rel=1e-5)


@pytest.mark.parametrize("method", ["lna", "particle"])
def test_variability_is_integrated_out(method):
    model = ts.Model(
        reactions=["-> X : k"],
        variability=[{"names": ["k"], "median": [300], "log_cov": [[0.2]]}],
        observations={"y": "Normal(X, 15)"},
    )
    z = np.linspace(-7, 7, 4001)
    k = 300 * np.exp(0.2**0.5 * z)
    truth = np.log(stats.norm.pdf(410, k, np.sqrt(k + 225)) @ special.softmax(-z * z / 2))
    data = traces(cell=range(30), time=[1] * 30, y=[410] * 30)
    found = ts.log_likelihood(model, data, method=method, per_cell=True, seed=1).numpy()
    assert found.mean() == pytest.approx(truth, abs=4 * stats.sem(found) + 0.01)


def test_what_cannot_be_done_is_said():
    with pytest.raises(ts.ModelError, match='method="lna"'):
        ts.log_likelihood(GENE, traces(time=[1], y=[1]), {"k": torch.ones((), requires_grad=True)})
    with pytest.raises(ts.DataError, match="cell b: the model does not come near"):
        ts.log_likelihood(GENE, traces(cell=["a", "b"], time=[0.5, 0.5], On=[0, 1]))
    with pytest.raises(ts.DataError, match=r"row 2, column 'k' changes within cell"):
        ts.log_likelihood(GENE, traces(time=[1, 2], y=[1, 2], k=[1, 2]))


@pytest.mark.parametrize("method", ["lna", "particle"])
def test_a_stationary_start_before_a_step(method):
    """The count is Poisson throughout, with a mean that relaxes from 400 to 800."""
    model = ts.Model(
        reactions=["-> X : 100 * u", "X -> : 0.25"],
        inputs={"u": {"times": [0, 1], "values": [1, 2], "interpolate": "step"}},
        observations={"y": "Normal(X + t, 10)"},
    )
    times, y = np.array([0, 3.0] * 10), np.array([420, 540] * 10)
    means, counts = 800 - 400 * np.exp(-0.25 * (times - 1).clip(0)), np.arange(900)[:, None]
    truth = np.log(
        (stats.poisson.pmf(counts, means) * stats.norm.pdf(y, counts + times, 10)).sum(0)
    )
    data, options = traces(cell=range(20), time=times, y=y), {"particles": 200, "seed": 1}
    found = ts.log_likelihood(
        model, data, initial="stationary", method=method, per_cell=True, **options
    )
    assert abs((found.numpy() - truth).mean()) < 4 * stats.sem(found.numpy() - truth) + 0.02


def test_one_busy_cell_raises_the_limit_on_events_and_leaves_the_others_as_they_were():
    model = ts.Model(reactions=["-> X : k"], parameters={"k": 5}, observations={"y": "Poisson(X)"})
    table = pd.DataFrame({"cell": [0, 1, 2], "time": 1, "y": [4, 60_000, 7], "k": [5, 6e4, 5]})
    options = {"method": "particle", "particles": 200, "seed": 1, "per_cell": True}
    found = ts.log_likelihood(model, ts.read_traces(table), **options)
    calm = ts.log_likelihood(model, ts.read_traces(table.assign(k=5)), **options)
    assert found[[0, 2]].equal(calm[[0, 2]])
    # One particle's weight has a relative sd of 0.4.
    exact = stats.norm.logpdf(0, 0, np.sqrt(120_000))
    assert found[1].item() == pytest.approx(exact, abs=4 * 0.4 / np.sqrt(200))
