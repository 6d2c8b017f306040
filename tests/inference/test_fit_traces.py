from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats

import torchssa as ts
from tests.likelihoods.test_traces import GENE, HIGH, forward_algorithm, traces
from torchssa.inference import checkpoint, particle_count
from torchssa.inference.sampler import Sampler
from torchssa.likelihoods.measured import Measured
from torchssa.likelihoods.protocol import SEEDS, fresh_seeds
from torchssa.likelihoods.traces.particle import ParticleFilter

pytestmark = pytest.mark.filterwarnings("ignore:The fit has not converged")

COUNTER = ts.Model(
    reactions=["-> X : k * g"],
    parameters={"k": 3, "g": 1},
    observations={"y": "Poisson(X + 1)"},
    priors={"g": "LogNormal(0, 0.5)"},
)
VARYING = COUNTER.replace(variability=[{"names": ["k"], "log_cov": [[0.2]]}])
SHORT = {"warmup": 30, "draws": 30, "seed": 1}


def measured(model, times, cells, **options):
    return ts.read_traces(ts.simulate(model, times, cells, seed=1, **options).observe(2))


def assert_mean(fit, name, grid, logs):
    weights, found = special.softmax(logs), fit.summary().loc[name]
    mean = weights @ grid
    sd = np.sqrt(weights @ (grid - mean) ** 2)
    assert found["mean"] == pytest.approx(mean, abs=4 * sd / found["ess"] ** 0.5)
    assert found["sd"] == pytest.approx(sd, rel=4 / found["ess"] ** 0.5) and found["ess"] > 150


@pytest.mark.parametrize(("model", "cells"), [(COUNTER, 1), (COUNTER, 8), (VARYING, 8)])
def test_a_few_particles_still_give_the_exact_posterior(model, cells, device):
    data, counts, z = measured(model, [1], cells), np.arange(120), np.linspace(-5, 5, 101)
    g, spread = np.exp(0.5 * z), 0.2**0.5 * (model is VARYING)
    rates = 3 * g[:, None, None] * np.exp(spread * z)[:, None]
    chances = special.softmax(-z * z / 2) @ stats.poisson.pmf(counts, rates)
    logs = np.log(chances @ stats.poisson.pmf(data["y"].numpy(), counts[:, None] + 1)).sum(1)
    options = {"particles": 3, "chains": 32, "warmup": 60, "draws": 200, "device": device}
    fit = ts.fit(model, data, "g", method="particle", seed=1, **options)
    assert (fit.method, fit.approximate) == ("particle", False)
    assert_mean(fit, "g", g, logs - z * z / 2)


def test_the_population_blocks_leave_the_posterior_as_it_is(device):
    """With readings that say nothing, the draws must be the priors'."""
    model = ts.Model(
        reactions=["-> X : a * b"],
        variability=[{"names": ["a", "b"], "median": [2, 3], "log_cov": [[0.3, 0], [0, 0.3]]}],
        observations={"y": "Normal(1 / (1 + X**2), 1e6)"},
        priors={"a": "LogNormal(0.5, 0.4)", "b": "LogNormal(1, 0.7)"},
    )
    data = traces(cell=range(4), time=[0] * 4, y=[0] * 4)
    with pytest.warns(UserWarning, match="do not determine"):
        fit = ts.fit(
            model, data, "a", method="lna", chains=48, warmup=100, draws=150, seed=1, device=device
        )
    z = np.linspace(-6, 6, 201)
    assert_mean(fit, "mu[a]", 0.5 + 0.4 * z, -z * z / 2)
    assert_mean(fit, "mu[b]", 1 + 0.7 * z, -z * z / 2)


@pytest.fixture(scope="module")
def high():
    model = HIGH.replace(variability=[{"names": ["k", "t0"], "log_cov": [[0.1, 0], [0, 0.05]]}])
    cohort = ts.simulate(model, np.arange(1, 13) / 2, 40, seed=1)
    start = {"k": 5, "t0": 0.4, "sigma": 0.2}
    data = ts.read_traces(cohort.observe(2))
    return cohort, ts.fit(model, data, ["k", "sigma"], start=start, warmup=100, draws=150, seed=1)


def test_high_counts_get_the_checked_approximation_and_their_own_values(high):
    cohort, fit = high
    assert (
        fit.method == "lna"
        and "differs from the exact filter" in repr(fit)
        and not fit.report.doubts
    )
    found = fit.summary()
    truth = [0.03, np.log(2), np.log(0.7), 0.1, 0, 0.05]
    assert ((found["mean"] - truth).abs() < 4 * found["sd"]).all()
    for name, draws in fit.cells.items():
        scores = (draws.mean((0, 1)) - cohort.extrinsic[name]) / draws.std((0, 1))
        assert scores.square().mean() < 1 + 4 * np.sqrt(2 / 40)


def test_hidden_bands_cover_and_variance_splits(high):
    cohort, fit = high
    bands = fit.hidden().query("name == 'p' and time > 1")
    truth = cohort["p"][:, 2:].flatten().numpy()
    inside = (
        ((bands["lower"] <= truth) & (truth <= bands["upper"])).to_numpy().reshape(40, -1).mean(1)
    )
    assert inside.mean() == pytest.approx(0.9, abs=4 * stats.sem(inside))
    parts = fit.variance([6], 4000, seed=1).loc["measured:y"].iloc[0]
    expected = fit["sigma"].mean().item() ** 2 * (parts["mean"] ** 2 + parts["total"])
    assert parts["measurement"] == pytest.approx(expected, rel=4 * np.sqrt(5 / 4000))
    assert parts[["intrinsic", "extrinsic", "measurement"]].sum() == pytest.approx(parts["total"])
    alone = fit.variance([6], 4000, seed=1, record="y")
    assert list(alone.index) == [("measured:y", 6)] and alone.iloc[0].equals(parts)


def test_saving_and_plotting(high, tmp_path):
    high[1].save(tmp_path / "fit.nc")
    again = ts.load(tmp_path / "fit.nc")
    assert repr(again) == repr(high[1]) and again.cells["k"].equal(high[1].cells["k"])
    assert [len(again.plot(kind).axes) for kind in ("cells", "predictive")] == [15, 2]


def test_a_file_of_format_version_1_opens_whole():
    fit = ts.load(Path(__file__).with_name("trace_fit_v1.nc"))
    assert (fit.method, fit.report.particles, fit.cells["k"].shape) == ("particle", 8, (2, 5, 3))
    assert fit.observed["y"].equal(measured(VARYING, [1, 2], 3)["y"]) and len(fit.hidden()) == 12


@pytest.mark.filterwarnings("ignore:The data do not determine")
def test_hidden_counts_from_particles_are_the_exact_ones():
    times, y = [0.5, 1.6, 2], [0.3, 3.3, 4.4]
    model = GENE.replace(priors={"k": "LogNormal(1.6094379, 0.001)"})
    fit = ts.fit(model, traces(time=times, y=y), "k", **SHORT)
    shares = forward_algorithm(times, y)[1].sum(0).cumsum()
    last = fit.hidden(level=0.8).query("name == 'M'").iloc[-1]
    assert fit.method == "particle"
    assert list(last[["median", "lower", "upper"]]) == list(shares.searchsorted([0.5, 0.1, 0.9]))


def test_a_poor_approximation_is_never_silent():
    model = GENE.replace(parameters={"k_on": 0.3, "k": 30})
    data = measured(model, np.arange(1, 9), 6)
    with pytest.warns(UserWarning, match="approximation may be poor"):
        ts.fit(model, data, "k", sampler="map", seed=1)


def test_traces_unlike_the_models_are_reported():
    data = measured(HIGH, np.arange(1, 13) / 2, 60, parameters={"sigma": 0.3})
    data = ts.read_traces(data.to_pandas().drop(columns="sigma"))
    with pytest.warns(UserWarning) as warned:
        ts.fit(HIGH, data, "k", sampler="map", seed=1)
    assert any("does not reproduce the roughness" in str(one.message) for one in warned)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "method", "killed_at"),
    [
        (VARYING, "particle", 14),
        (VARYING, "particle", 47),
        (VARYING, "lna", 16),
        (COUNTER, "lna", 40),
    ],
)
def test_a_killed_fit_resumes_to_the_same_result(
    model, method, killed_at, tmp_path, monkeypatch, device
):
    data, calls, iterate = measured(VARYING, [1, 2], 5), [], Sampler.iterate
    options = SHORT | {"method": method, "device": device}
    whole = ts.fit(model, data, ["g", "k"], **options)

    def counted(self, gain):
        calls.append(gain)
        if len(calls) == killed_at:
            raise KeyboardInterrupt
        iterate(self, gain)

    monkeypatch.setattr(checkpoint, "INTERVAL", 0)
    monkeypatch.setattr(Sampler, "iterate", counted)
    options |= {"checkpoint": tmp_path / "fit.pt"}
    with pytest.raises(KeyboardInterrupt):
        ts.fit(model, data, ["g", "k"], **options)
    resumed = ts.fit(model, data, ["g", "k"], **options | {"seed": None})
    assert len(calls) == 61 and resumed.report == whole.report
    assert all(torch.equal(resumed[name], whole[name]) for name in whole)
    assert all(own.equal(whole.cells[name]) for name, own in resumed.cells.items())
    with pytest.raises(ts.DataError, match="checkpoint of another fit"):
        ts.fit(model, data, "g", **options)


def test_another_file_is_not_overwritten_by_a_checkpoint(tmp_path):
    pd.DataFrame({"a": [1]}).to_csv(tmp_path / "data.csv")
    with pytest.raises(ts.DataError, match="not a checkpoint"):
        ts.fit(COUNTER, measured(COUNTER, [1], 1), "g", checkpoint=tmp_path / "data.csv")


def test_a_stationary_start_is_lengthened_to_suit_the_fit():
    model = ts.Model(
        reactions=["-> X : 50", "X -> : g"],
        parameters={"g": 0.1},
        observations={"y": "Normal(X, 3)"},
    )
    data = measured(model, [0, 5], 30, initial="stationary")
    fit = ts.fit(model, data, "g", initial="stationary", start={"g": 0.5}, sampler="map", seed=1)
    assert fit.report.burn_in >= 120 and not fit.warnings
    assert fit.optimum["g"] == pytest.approx(0.1, abs=4 * fit.summary()["sd"]["g"])


def test_hard_traces_get_more_particles_and_stay_unbiased():
    readings = [[1.0, 2.0]] * 10 + [[1.0, 9.0]]
    data = traces(cell=np.repeat(range(11), 2), time=[1, 2] * 11, y=np.ravel(readings))
    exact = ParticleFilter(GENE, Measured(GENE, data), [], [], torch.device("cpu"), particles=32)
    generator = torch.Generator().manual_seed(1)
    particle_count.favour_hard_cells(exact, {}, generator)
    assert exact.effort[:10].max() == 1 and exact.effort[10] > 1
    found = exact.log_density({SEEDS: fresh_seeds((600, 11), generator)}).numpy()
    for cell in (0, 10):
        ratios = np.exp(found[:, cell] - forward_algorithm([1, 2], readings[cell])[0])
        assert ratios.mean() == pytest.approx(1, abs=4 * stats.sem(ratios))


def test_linear_noise_keeps_hidden_counts_within_their_conserved_totals():
    model = ts.Model(
        reactions=["Off <-> On : 3, 3", "On -> On + P : k", "P -> : 1"],
        species={"Off": 1},
        parameters={"k": 200},
        observations={"y": "Normal(P, 15)"},
    )
    # The sudden fall would take the mean of On below zero.
    table = pd.DataFrame({"time": [3, 4, 5, 5.3, 5.4, 5.5], "y": [95, 110, 160, 5, 20, 10]})
    with pytest.warns(UserWarning, match="may be poor"):
        fit = ts.fit(model, ts.read_traces(table), "k", sampler="map", seed=1)
    upper = fit.hidden().groupby("name")["upper"].max()
    assert upper[["Off", "On"]].tolist() == pytest.approx([1, 1]) and upper["P"] > 50
