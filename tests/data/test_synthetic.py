import numpy as np
import pytest

import torchssa as ts

STILL = ts.Model(reactions=["M -> : k"], species={"M": 20}, parameters={"k": 0})


def run(model, times=(0, 1, 2), cells=6, **keywords):
    return ts.simulate(model, times, cells, seed=1, method="torch", **keywords)


@pytest.mark.parametrize(
    ("law", "mean", "variance"),
    [
        ("Normal(2 * M, 3)", 40, 9),
        ("LogNormal(log(M), 0.2)", 20 * np.exp(0.02), 400 * np.exp(0.04) * np.expm1(0.04)),
        ("Poisson(M)", 20, 20),
        ("Binomial(M, 0.25)", 5, 3.75),
        ("NegativeBinomial(M, 4)", 20, 120),
    ],
)
def test_moments(law, mean, variance):
    y = run(STILL.replace(observations={"y": law}), cells=5000).observe(seed=2)["y"]
    for terms, expected in ((y, mean), ((y - mean) ** 2, variance)):
        assert abs(terms.mean() - expected) < 4 * terms.sem()


def test_exact_counts_and_conditions():
    cohort = run(STILL.replace(derived={"d": "M / 2"}), parameters={"k": np.arange(6) / 4})
    table = cohort.observe()
    assert list(table) == ["cell", "time", "M", "k"]
    traces = ts.read_traces(table)
    assert (traces["M"].reshape(6, 3) == cohort["M"]).all()
    once = cohort.observe(snapshots=True)
    assert once["time"].tolist() == [0, 1, 2, 0, 1, 2]
    assert once["M"].tolist() == [cohort["M"][i, i % 3] for i in range(6)]
    assert ts.read_snapshots(once)["k"].tolist() == (np.arange(6) / 4).tolist()


def test_each_cell_has_its_own_parameters():
    model = STILL.replace(
        parameters={"s": 2, "gain": "s * b", "b": "3 * c", "c": 1, "d": "b + 1"},
        variability=[{"names": ["s"], "log_cov": [[0.3]]}],
        observations={"y": "Normal(gain * M + d * t, 0)"},
    )
    cohort = run(model, parameters={"c": 2})
    table = cohort.observe()
    assert list(table) == ["cell", "time", "y", "c"]
    expected = 120 * cohort.extrinsic["s"].numpy()[table["cell"]] + 7 * table["time"]
    np.testing.assert_allclose(table["y"], expected)


def test_seed():
    cohort = run(STILL.replace(observations={"M": "Normal(M, 1)"}))
    assert cohort.observe(3).equals(cohort.observe(3))
    assert not cohort.observe(3).equals(cohort.observe(4))
    with pytest.raises(ts.DataError, match="seed"):
        cohort.observe(-1)


def test_what_must_be_recorded():
    model = STILL.replace(
        species={"P": 1}, derived={"all": "M + P"}, observations={"y": "Normal(all, 0)"}
    )
    assert (run(model, record="all").observe()["y"] == 21).all()
    with pytest.raises(ts.DataError, match="observation 'y': 'P' was not recorded"):
        run(model, record="M").observe()


def test_a_parameter_that_an_event_changes():
    model = STILL.replace(
        parameters={"g": 1},
        events=[{"when": "t >= 1.5", "set": {"g": 2}}],
        observations={"y": "Normal(g * M, 0)"},
    )
    with pytest.raises(ts.DataError, match="an event changes the parameter 'g'"):
        ts.simulate(model, [0, 2], 1).observe()
    recorded = ts.simulate(model.replace(derived={"gain": "g"}), [0, 2], 1)
    assert recorded.observe()["y"].tolist() == [20, 40]


@pytest.mark.parametrize(
    ("law", "message"),
    [
        ("Normal(M, 1 - t)", "cell 0 at t = 2: Normal's sd is -1"),
        ("LogNormal(log(M - 20), 1)", "mean of log is -inf"),
        ("Poisson(-M)", "mean is -20"),
        ("Binomial(M / 3, 0.5)", "whole number"),
        ("Binomial(M, 2)", "from 0 to 1"),
        ("NegativeBinomial(M, 0)", "above zero"),
        ("Poisson(1e30)", "cannot be drawn"),
    ],
)
def test_invalid_arguments(law, message):
    with pytest.raises(ts.ModelError, match=f"observation 'y'.*{message}"):
        run(STILL.replace(observations={"y": law})).observe()
