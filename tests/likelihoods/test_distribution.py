import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

import torchssa as ts


def birth_death(rate, **sections):
    sections["parameters"] = {"k": 10, "g": 1} | sections.get("parameters", {})
    return ts.Model(reactions=[f"-> M := {rate}", "M -> : g"], **sections)


def distance(found, truth):
    """In total variation, with whatever the projection left out."""
    exact = truth(np.arange(len(found)))
    return (np.abs(found.detach().numpy() - exact).sum() + 1 - exact.sum()) / 2


@pytest.mark.parametrize(
    ("rate", "formula", "turns"),
    [
        ("k * (1 + sin(3 * t))", lambda t: 10 * (1 + np.sin(3 * t)), []),
        ("k * where(t > 1.3, 4, 0)", lambda t: 40 * (t > 1.3), [1.3]),
        (
            "max(0, k * cos(2 * t))",
            lambda t: max(0, 10 * np.cos(2 * t)),
            np.pi / 4 * np.arange(1, 6),
        ),
        ("k * floor(t / 0.7)", lambda t: 10 * (t // 0.7), 0.7 * np.arange(1, 8)),
        (
            "1 + 1e3 * exp(-((t - 3.1) / 0.004)**2)",
            lambda t: 1 + 1e3 * np.exp(-(((t - 3.1) / 0.004) ** 2)),
            [3.07, 3.1, 3.13],
        ),
        (
            "where(t > 3.3 and t < 3.3001, 1e5, 1)",
            lambda t: 1e5 if 3.3 < t < 3.3001 else 1,
            [3.3, 3.3001],
        ),
        ("k * ramp", lambda t: 10 * np.interp(t, [0, 1, 1.5], [0, 3, 1]), [1, 1.5]),
        ("k * steps", lambda t: 10 * (3 if 1 <= t < 1.5 else t >= 1), [1, 1.5]),
    ],
)
def test_poisson_under_a_rate_that_changes(rate, formula, turns):
    points = {"times": [0, 1, 1.5], "values": [0, 3, 1]}
    inputs = {"ramp": points | {"interpolate": "linear"}, "steps": points | {"interpolate": "step"}}
    found = ts.distribution(birth_death(rate, inputs=inputs), [0, 1, 4], "M")
    for row, end in zip(found, [0, 1, 4], strict=True):
        inside = [t for t in turns if t < end] or None
        mean = integrate.quad(lambda t, e=end: formula(t) * np.exp(t - e), 0, end, points=inside)[0]
        assert distance(row, stats.poisson(mean).pmf) < 1e-6


@pytest.mark.parametrize(("k_on", "k_off"), [(0.5, 1), (1e-3, 4e-3), (3e3, 1e4)])
def test_the_telegraph_models_stationary_law(k_on, k_off):
    def law(n):
        nodes = stats.beta(k_on, k_off)
        if k_on > 1:
            x = np.linspace(*nodes.ppf([1e-12, 1 - 1e-12]), 400)
            return stats.poisson.pmf(n[:, None], 40 * x) @ nodes.pdf(x) * (x[1] - x[0])
        logs = n * np.log(40) - special.gammaln(n + 1) + special.betaln(k_on + n, k_off) - 40
        return np.exp(logs - special.betaln(k_on, k_off)) * special.hyp1f1(
            k_off, k_on + k_off + n, 40
        )

    values = {"k_on": k_on, "k_off": k_off}
    found = ts.distribution(
        ts.load_model("telegraph"), [0, 3], "M", parameters=values, initial="stationary"
    )
    assert max(distance(row, law) for row in found) < 1e-6


@pytest.mark.parametrize("variance", [0.01, 0.3])
def test_a_log_normal_mixture_of_poissons(variance):
    model = birth_death("k", variability=[{"names": ["k"], "log_cov": [[variance]]}])
    z = np.linspace(-8, 8, 2001)
    means = 10 * np.exp(variance**0.5 * z) * (1 - np.exp(-2))
    (found,) = ts.distribution(model, [2], "M")
    assert (
        distance(
            found, lambda n: stats.poisson.pmf(n[:, None], means) @ special.softmax(-z * z / 2)
        )
        < 1e-6
    )
    assert 0 <= 1 - found.sum() < 1e-7


def test_a_total_that_varies_with_a_rate_matches_the_simulator(device):
    model = ts.Model(
        reactions=["A <-> B : k, 1", "2 B -> C : 0.1", "-> X := 3 / (1 + (B / K)**2)", "X -> : 1"],
        species={"X": "Binomial(4, 0.3)"},
        parameters={"K": 2},
        variability=[
            {"names": ["A", "k"], "median": [4, 1], "log_cov": [[0.05, 0.03], [0.03, 0.08]]}
        ],
    )
    (found,) = ts.distribution(model, [1.5], ["B", "X"], tolerance=1e-4, device=device).cpu()
    cohort = ts.simulate(model, [1.5], 200_000, seed=1, device=device)
    counts = torch.zeros_like(found).index_put_(
        (cohort["B"][:, 0].cpu(), cohort["X"][:, 0].cpu()),
        torch.tensor(1.0).double(),
        accumulate=True,
    )
    usual = found > 1e-4
    squares = ((counts - 2e5 * found) ** 2 / (2e5 * found))[usual].sum()
    assert stats.chi2.sf(squares, int(usual.sum())) > 1e-3


def test_a_law_that_mixes_time_with_counts():
    """Each of 6 sites fills at a rate of t, written so that it does not factor."""
    model = ts.Model(reactions=["-> X := max(0, 6 * t - X * t)"])
    (found,) = ts.distribution(model, [1.2])
    assert distance(found, stats.binom(6, 1 - np.exp(-0.72)).pmf) < 1e-6


def test_unread_species_cost_nothing_and_too_many_states_are_refused():
    model = ts.Model(
        reactions=["-> M : 5", "M -> : 1", "M -> M + P : 1e4", "P -> Q : 1", "Q -> : 1"]
    )
    assert distance(ts.distribution(model, [30], "M")[0], stats.poisson(5).pmf) < 1e-6
    with pytest.raises(ts.ModelError, match="master equation"):
        ts.distribution(model, [30], "Q")


def test_faults_are_named():
    with pytest.raises(ts.ModelError, match=r"'-> M'.*negative"):
        ts.distribution(birth_death("k * cos(t)"), [3])
    with pytest.raises(ts.ModelError, match="below zero"):
        ts.distribution(ts.Model(reactions=["M -> := 1"], species={"M": 2}), [3])
    with pytest.raises(ts.ModelError, match="no events"):
        ts.distribution(birth_death("k", events=[{"when": "t > 1", "set": {"M": 0}}]), [3])
