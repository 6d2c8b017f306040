"""Posteriors against answers that can be written down or enumerated."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import torchssa as ts

RATES = ["c3", "c6", "c8", "c11", "c12"]


def assert_mean(draws, expected):
    """Within 4.5 Monte Carlo standard errors. `draws` is [chains, draws]."""
    draws = np.asarray(draws.cpu().double())
    assert abs(draws.mean() - expected) <= 4.5 * array_stats.mcse(draws) + 1e-12


def assert_matches(draws, grid, log_density):
    """The first two moments, against a density on a grid."""
    weights = np.exp(log_density - log_density.max())
    mean = np.average(grid, weights=weights)
    assert_mean(draws, mean)
    assert_mean((draws - mean) ** 2, np.average((grid - mean) ** 2, weights=weights))


@pytest.mark.parametrize("start", [None, dict.fromkeys(RATES, 0.01) | {"RSC": 1000, "PTP2": 500}])
def test_hog1_pins_its_totals_and_has_gamma_rates(start, device):
    model = ts.load_model("hog1").replace(priors=dict.fromkeys(RATES, "Gamma(2, 1)"))
    paths = ts.simulate_paths(model, 2000, 50, seed=1)
    hidden = paths.hide("HOG1P_RSC", "HOG1P_PTP2")
    posterior = ts.fit(model, hidden, [*RATES, "RSC", "PTP2"], start=start, seed=1, device=device)
    summary = posterior.summary()
    assert len(summary) == 10 and summary["r_hat"].max() < 1.01 and summary["ess"].min() > 2000
    assert all((posterior.cells[n].cpu() == paths.extrinsic[n]).all() for n in ("RSC", "PTP2"))

    x = paths.to_pandas()
    after = x.groupby("cell").shift(-1)
    dwell, jump = after["time"].fillna(2000) - x["time"], after - x
    made, freed = jump["STL1"] == 1, jump["PTP2"] == 1
    for name, fired, reactants in (
        ("c3", made & (x["HOG1P_GENE"] == 1), x["HOG1P_GENE"]),
        ("c8", made & (x["HOG1P_RSC_GENE"] == 1), x["HOG1P_RSC_GENE"]),
        ("c6", jump["HOG1P_RSC_GENE"] == 1, x["HOG1P_RSC"] * x["GENE"]),
        ("c11", freed & (jump["HOG1P"] == 1), x["HOG1P_PTP2"]),
        ("c12", freed & (jump["HOG1"] == 1), x["HOG1P_PTP2"]),
    ):
        gamma = stats.gamma(2 + fired.sum(), scale=1 / (1 + reactants @ dwell))
        assert_mean(posterior[name], gamma.mean())
        assert_mean((posterior[name] - gamma.mean()) ** 2, gamma.var())
    logs = np.log([paths.extrinsic["RSC"], paths.extrinsic["PTP2"]])
    moments = [*logs.mean(1), *np.cov(logs)[np.triu_indices(2)]]
    assert ((summary["mean"][5:] - moments).abs() < 0.3 * summary["sd"][5:]).all()


@pytest.mark.filterwarnings("ignore:The fit has not converged")
@pytest.mark.parametrize("sampler", ["adaptive", "batmh"])
def test_uncertain_totals_and_a_rate_against_enumeration(sampler, device):
    model = ts.Model(
        reactions=["A <-> B : 1, k"],
        species={"A": 2},
        parameters={"k": 0.5},
        variability=[{"names": ["B"], "median": [8], "log_cov": [[0.4]]}],
        priors={"k": "LogNormal(-0.7, 0.15)"},
    )
    paths = ts.simulate_paths(model, 0.6, 3, seed=1).hide("B")
    length = {"warmup": 1_000, "draws": 2_500, "chains": 128} if sampler == "batmh" else {}
    posterior = ts.fit(model, paths, "k", sampler=sampler, seed=1, device=device, **length)

    draws, k = np.arange(200), np.linspace(0.15, 1.4, 400)[:, None]
    prior = np.diff(stats.lognorm(0.4**0.5, scale=8).cdf(np.append(0, draws + 0.5)))
    joints = []
    for _, rows in paths.to_pandas().groupby("cell"):
        a, dwell = rows["A"].to_numpy(), np.diff(np.append(rows["time"], 0.6))
        b, up = draws[:, None] + 2 - a, np.diff(a) > 0
        joints.append(
            prior
            * (b.min(1) >= 0)
            * b[:, :-1][:, up].prod(1)
            * k ** up.sum()
            * np.exp(-k * (b @ dwell))
        )
    density = stats.lognorm(0.15, scale=np.exp(-0.7)).pdf(k[:, 0]) * np.prod(
        [j.sum(1) for j in joints], 0
    )
    assert_matches(posterior["k"], k[:, 0], np.log(density))
    for cell, joint in enumerate(joints):
        with np.errstate(divide="ignore"):
            assert_matches(
                posterior.cells["B"][..., cell], draws + 2, np.log(density / joint.sum(1) @ joint)
            )


@pytest.mark.filterwarnings("ignore:The fit has not converged")
@pytest.mark.parametrize("sampler", ["adaptive", "batmh"])
def test_a_population_of_rates_against_quadrature(sampler, device):
    variability = [{"names": ["k"], "median": [3], "log_cov": [[0.15]]}]
    model = ts.Model(
        reactions=["-> X : k"], variability=variability, priors={"k": "LogNormal(1, 0.5)"}
    )
    paths = ts.simulate_paths(model, 4, 25, seed=3)
    length = {"warmup": 4_000, "draws": 4_000, "chains": 64} if sampler == "batmh" else {}
    posterior = ts.fit(model, paths, "k", sampler=sampler, seed=1, device=device, **length)

    mu, sd = np.meshgrid(np.linspace(0.3, 2, 120), np.linspace(0.005, 1.3, 130))
    z = np.linspace(-6, 6, 121)
    logs = mu[..., None] + sd[..., None] * z
    density = stats.norm.logpdf(mu, 1, 0.5) + stats.t.logpdf(sd / 2.5, 2)
    for n in paths.at([4])["X"][:, 0].tolist():
        density += np.log(np.exp(n * logs - 4 * np.exp(logs) - z**2 / 2).sum(-1))
    assert_matches(posterior["mu[k]"], mu, density)
    assert_matches(posterior["Sigma[k,k]"].sqrt(), sd, density)


@pytest.mark.filterwarnings("ignore:The fit has not converged")
def test_a_population_that_the_data_say_nothing_about_keeps_its_prior():
    """Each standard deviation is half-t, and the correlation is uniform."""
    variability = [{"names": ["a", "b"], "median": [1, 1], "log_cov": np.eye(2)}]
    model = ts.Model(
        reactions=["X -> : 1 + 1e-9 * tanh(a + b)"], species={"X": 1}, variability=variability
    )
    paths = ts.simulate_paths(model, 1, 4, seed=1)
    posterior = ts.fit(model, paths, ["a"], chains=64, draws=1_000, seed=1)
    assert np.isfinite(posterior.summary()).all(axis=None)
    sds = posterior["Sigma[a,a]"].sqrt(), posterior["Sigma[b,b]"].sqrt()
    assert_mean(sds[0] < 2.5 * stats.t.ppf(0.75, 2), 0.5)
    assert_mean((posterior["Sigma[b,a]"] / sds[0] / sds[1]).abs() < 0.4, 0.4)
    assert_mean(posterior["mu[b]"].abs() < 5, 2 * stats.norm.cdf(1) - 1)


def test_rates_with_no_conditional_against_a_grid(device):
    model = ts.Model(
        reactions=["-> P := v / (1 + P / K)", "-> P : 1", "P -> : 1"],
        parameters={"v": 12, "K": 4},
        priors={"v": "Uniform(2, 40)", "K": "Gamma(4, 1)"},
    )
    paths = ts.simulate_paths(model, 6, 5, seed=1)
    posterior = ts.fit(model, paths, ["v", "K"], seed=1, device=device)
    x = paths.to_pandas()
    after = x.groupby("cell").shift(-1)
    v, k = np.meshgrid(np.linspace(2, 40, 200), np.linspace(0.1, 20, 200))
    rate = v[..., None] / (1 + x["P"].to_numpy() / k[..., None])
    density = np.log1p(rate) @ (after["P"] > x["P"]).to_numpy() + stats.gamma.logpdf(k, 4)
    density -= rate @ (after["time"].fillna(6) - x["time"]).to_numpy()
    assert_matches(posterior["v"], v, density)
    assert_matches(posterior["K"], k, density)


@pytest.mark.parametrize("line", ["A + B <-> C : k, 1", "2 A <-> C : k, 1"])
def test_totals_tied_to_one_another_or_to_parity(line):
    """With C hidden the two totals move together, or one moves in steps of two."""
    variability = [{"names": ["A", "B"], "median": [20, 30], "log_cov": 0.2 * np.eye(2)}]
    model = ts.Model(
        reactions=[line, "B -> B + Y : 0.1"], parameters={"k": 0.05}, variability=variability
    )
    paths = ts.simulate_paths(model, 3, 8, seed=1)
    posterior = ts.fit(model, paths.hide("C"), "k", seed=1)
    extra = {name: posterior.cells[name] - paths.extrinsic[name] for name in "AB"}
    assert extra["A"].any()
    assert extra["A"].equal(extra["B"]) if "B" in line else not (extra["A"] % 2 + extra["B"]).any()

    hidden, logs = paths.hide("C"), np.log(0.05) + np.linspace(-0.4, 0.4, 41)
    density = [ts.log_likelihood(model, hidden, {"k": np.exp(own)}).item() for own in logs]
    assert_matches(posterior["k"].log(), logs, density + stats.norm.logpdf(logs, np.log(0.05), 5))
