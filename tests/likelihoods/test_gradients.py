"""Gradients through a simulation, and the likelihood inside a user's Pyro model."""

import math

import pyro
import pytest
import torch
from pyro.infer import MCMC, NUTS

import torchssa as ts

BIRTH_DEATH = ts.Model(reactions=["-> X : k", "X -> : g"], parameters={"k": 5, "g": 0.7})


@pytest.mark.parametrize("varying", [False, True])
def test_gradients_match_closed_forms(device, varying):
    model = BIRTH_DEATH
    if varying:
        variability = [{"names": ["size"], "median": [math.exp(-0.05)], "log_cov": [[0.1]]}]
        model = model.replace(reactions=["-> X : k * size", "X -> : g"], variability=variability)
    rates = torch.tensor([5, 0.7], dtype=torch.float64, requires_grad=True)
    mean = rates[0] / rates[1] * (1 - (-2 * rates[1]).exp())
    square = mean + mean**2 * (math.exp(0.1) if varying else 1)
    for of, exact in (("X", mean), (lambda cohort: cohort["X"] ** 2, square)):
        runs = []
        for seed in range(200):
            options = {"parameters": {"k": rates[0], "g": rates[1]}, "seed": seed, "device": device}
            runs.append(
                torch.autograd.grad(ts.expectation(model, [2], of, 2_000, **options), rates)[0]
            )
        runs, (expected,) = torch.stack(runs), torch.autograd.grad(exact, rates, retain_graph=True)
        error = runs.std(0) / math.sqrt(len(runs))
        assert ((runs.mean(0) - expected).abs() < 4.5 * error).all()
        # Twenty runs are good to 2%. The spread is close to that, so measuring it takes many more.
        assert (runs.std(0) / math.sqrt(20) < 0.02 * expected.abs()).all()


@pytest.mark.parametrize(
    ("sections", "value", "reason"),
    [
        ({"reactions": ["-> X : (t > k)"]}, 1.0, "comparison"),
        ({"species": {"X": "k"}}, 1.0, "initial count"),
        ({}, 0.0, "above zero"),
    ],
)
def test_what_the_estimator_would_get_wrong_is_refused(sections, value, reason):
    k = torch.tensor(value, requires_grad=True)
    with pytest.raises(ts.SimulationError, match=reason):
        ts.expectation(BIRTH_DEATH.replace(**sections), [1], "X", parameters={"k": k})


def test_nuts_finds_the_gamma_posterior():
    model = ts.Model(reactions=["-> X : k"], parameters={"k": 3})
    paths = ts.simulate_paths(model, 4, 10, seed=1)

    def program():
        k = pyro.sample("k", pyro.distributions.Gamma(torch.tensor(2.0, dtype=torch.float64), 1.0))
        pyro.factor("paths", ts.log_likelihood(model, paths, {"k": k}))

    with torch.random.fork_rng():
        torch.manual_seed(0)
        run = MCMC(NUTS(program), 400, 150, disable_progbar=True)
        run.run()
    shape, rate = 2 + len(paths.times) - 10, 1 + 40
    error = math.sqrt(shape) / rate / math.sqrt(run.diagnostics()["k"]["n_eff"])
    assert abs(run.get_samples()["k"].mean() - shape / rate) < 4 * error


@pytest.mark.parametrize("value", [0.0, math.inf, math.nan])
def test_a_wild_trial_step_is_rejected_and_not_an_error(value):
    paths, k = ts.simulate_paths(BIRTH_DEATH, 2, 3, seed=1), torch.tensor(value, requires_grad=True)
    assert ts.log_likelihood(BIRTH_DEATH, paths, {"k": k}) == -math.inf


def test_an_expectations_gradient_does_not_depend_on_how_many_paths_are_read_at_once(monkeypatch):
    def gradient():
        rates = torch.linspace(5, 20, 50, dtype=torch.float64, requires_grad=True)
        model = ts.load_model("telegraph")
        ts.expectation(model, [2], "M", parameters={"k_tx": rates}, seed=1).sum().backward()
        return rates.grad

    whole = gradient()
    monkeypatch.setattr("torchssa.likelihoods.expectation._ROWS_AT_ONCE", 300)
    assert whole.count_nonzero() > 25  # all but the cells whose gene never opens
    torch.testing.assert_close(gradient(), whole)
