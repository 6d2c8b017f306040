import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats

import torchssa as ts
from experiments.hog1_smfish_model import counts_of, model_of, published

MODEL = ts.Model(reactions=["-> M : k * dose", "M -> : g"], parameters={"k": 10, "g": 1, "dose": 1})


def snapshots(**columns):
    return ts.read_snapshots(pd.DataFrame(columns))


@pytest.mark.parametrize(("gene", "stored"), [("STL1", 105881.20), ("CTT1", 178085.23)])
def test_the_published_hog1_likelihoods(data, gene, stored):
    folder = data / "hog1_smfish"
    model, cells = model_of(gene, published(gene, folder)), counts_of(gene, folder)[0]
    assert len(cells) == 52_468
    assert -ts.log_likelihood(model, cells).item() == pytest.approx(stored, abs=3)


def test_conditions_gaps_and_far_tails_are_exact(device):
    time, dose = np.array([0, 0.5, 0.5, 2, 2, 9, 9, 1]), np.array([1, 1, 3, 1, 3, 1, 1, 1])
    counts = np.array([0, 4, 13, np.nan, 20, 11, 95, 55])
    data = snapshots(time=time, dose=dose, M=counts)
    found = ts.log_likelihood(MODEL, data, per_cell=True, device=device).cpu()
    truth = np.nan_to_num(stats.poisson.logpmf(counts, 10 * dose * (1 - np.exp(-time))))
    assert truth.min() < -70 and found.numpy() == pytest.approx(truth, abs=1e-4)


@pytest.mark.parametrize(
    ("law", "density"),
    [
        ("Binomial(M, 0.3)", lambda y, m: stats.binom.pmf(y, m, 0.3)),
        ("Poisson(2 * M)", lambda y, m: stats.poisson.pmf(y, 2 * m)),
        ("NegativeBinomial(M + 1, 4)", lambda y, m: stats.nbinom.pmf(y, 4, 4 / (5 + m))),
        ("Normal(3 * M + t * dose, 1)", lambda y, m: stats.norm.pdf(y, 3 * m + 2, 1)),
        ("LogNormal(log(50 * M + 9), 0.1)", lambda y, m: stats.lognorm.pdf(y, 0.1, 0, 50 * m + 9)),
    ],
)
def test_observation_models_sum_over_the_hidden_count(law, density):
    model, counts = MODEL.replace(observations={"y": law}), np.arange(80)
    table = ts.simulate(model, [2], 3000, seed=1).observe(seed=2)
    truth = np.log(
        density(table["y"].to_numpy()[:, None], counts)
        @ stats.poisson.pmf(counts, 10 * (1 - np.exp(-2)))
    )
    data = ts.read_snapshots(table)
    assert ts.log_likelihood(model, data).item() == pytest.approx(truth.sum(), abs=5e-3)
    assert ts.log_likelihood(model, data, per_cell=True).numpy() == pytest.approx(truth, abs=5e-3)


def test_a_varying_scale_beside_an_exact_count():
    model = MODEL.replace(
        observations={"y": "Normal(size * M, 2)"},
        variability=[{"names": ["size"], "median": [3], "log_cov": [[0.04]]}],
    )
    counts, y, z = np.array([7, 12, 9]), np.array([25.0, 30.5, np.nan]), np.linspace(-8, 8, 801)
    given = stats.norm.pdf(y[:, None], counts[:, None] * 3 * np.exp(0.2 * z), 2) @ special.softmax(
        -z * z / 2
    )
    truth = np.nansum(np.log(given)) + stats.poisson.logpmf(counts, 10).sum()
    found = ts.log_likelihood(model, snapshots(time=[1] * 3, M=counts, y=y), initial="stationary")
    assert found.item() == pytest.approx(truth, abs=1e-4)


@pytest.mark.parametrize("initial", [None, "stationary"])
def test_gradients_match_finite_differences(initial):
    values = {"k_on": 0.7, "k": 6, "K": 5, "t0": 0.8, "tau": 1.5, "m0": 2, "p": 0.6}
    values |= {"mu[g]": 0.1, "Sigma[g,g]": 0.03}
    model = ts.Model(
        reactions=[
            "Off <-> On : k_on * where(t > t0, 3, 1), max(0.2, 2 - sqrt(t / tau))",
            "-> M := k * On / (1 + M / K)",
            "M -> : g",
        ],
        species={"Off": 1, "M": "Poisson(m0)"},
        parameters={name: value for name, value in values.items() if "[" not in name},
        variability=[{"names": ["g"], "median": [1], "log_cov": [[0.05]]}],
        observations={"y": "Binomial(M, p)"},
    )
    if initial:
        del values["tau"]
    data = ts.read_snapshots(
        ts.simulate(model, [0.5, 2, 6], 300, seed=1).observe(2, snapshots=True)
    )
    leaves = {
        name: torch.tensor(float(v), dtype=torch.float64, requires_grad=True)
        for name, v in values.items()
    }
    ts.log_likelihood(model, data, leaves, initial=initial, tolerance=1e-8).backward()
    for name, value in values.items():
        up, down = (
            ts.log_likelihood(
                model, data, values | {name: value + step}, initial=initial, tolerance=1e-8
            )
            for step in (1e-4, -1e-4)
        )
        assert leaves[name].grad.item() == pytest.approx(
            (up - down).item() / 2e-4, rel=1e-3, abs=2e-3
        ), name


def test_other_given_counts_start_elsewhere():
    data = snapshots(time=[1.0], M=[3])
    for start in (5, 40, 7):
        found = ts.log_likelihood(MODEL, data, {"k": 0}, initial={"M": start})
        assert found.item() == pytest.approx(stats.binom.logpmf(3, start, np.exp(-1)), abs=1e-4)


def test_simulation_estimates_what_cannot_be_solved(device):
    data = ts.read_snapshots(ts.simulate(MODEL, [1, 3], 400, seed=1).observe(snapshots=True))
    moved = MODEL.replace(events=[{"when": "t > 9", "set": {"M": 0}}])
    with pytest.warns(UserWarning, match="estimate from simulated cells"):
        found = ts.log_likelihood(moved, data, per_cell=True, seed=2, device=device).cpu()
    errors = found - ts.log_likelihood(MODEL, data, per_cell=True)
    assert abs(errors.mean()) < 4 * errors.std() / 20 and errors.std() < 0.1


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"M": [1, -2, -1]}, r"row 2, column 'M' is -2, but a count.*1 more"),
        ({"M": [1, 2, 2.5]}, r"row 3, column 'M' is 2\.5"),
        ({"M": [3, 2, 1]}, r"1 row\(s\) are impossible.*row 1.*M = 3 at time 0"),
        ({"m": [0, 2, 1]}, r"none of the columns \(m\)"),
        ({"M": [0, 2, 1], "dose": [1, np.nan, 1]}, "needs its condition"),
        ({"M": [0, 2, 1], "dose": [1, 0, 0]}, r"2 row\(s\) are impossible"),
    ],
)
def test_bad_rows_are_named(columns, message):
    with pytest.raises(ts.DataError, match=message):
        ts.log_likelihood(MODEL, snapshots(time=[0, 1, 1], **columns))


def test_unknown_columns_are_listed():
    with pytest.warns(UserWarning, match="left out: area"):
        ts.log_likelihood(MODEL, snapshots(time=[1], M=[3], area=[2.5], replicate=[1]))
