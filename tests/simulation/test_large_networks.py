"""Networks with a deep tree, counts that many laws read, and counts large enough to have slack."""

import math

import numpy as np
import pytest
from scipy import integrate, linalg, stats

import torchssa as ts
from tests.truth import assert_distribution, assert_moments, assert_poisson, last, master_equation

TABLE = {"method": "table", "seed": 1}


def test_a_large_network_with_an_input_and_an_event_has_its_poisson_counts(device):
    """Molecules that enter at random and move alone stay Poisson, with the means of the ODE."""
    rng, size = np.random.default_rng(0), 150
    moves = [(a, b, rng.uniform(0.1, 1)) for a in range(size) for b in rng.choice(size, 3)]
    moves += [(0, b, 0.05) for b in range(1, size)]
    model = ts.Model(
        reactions=["-> S0 : 300 * (1 + sin(3 * t))", "-> S1 : k * u"]
        + [f"S{a} -> S{b} : {rate}" for a, b, rate in moves if a != b],
        parameters={"k": 10},
        inputs={"u": {"times": [0, 0.5], "values": [0, 2], "interpolate": "step"}},
        events=[{"when": "t >= 1.5", "set": {"k": 60}}],
    )
    rates = np.zeros((size, size))
    for a, b, rate in moves:
        np.add.at(rates, ([b, a], a), [rate, -rate])

    def arrivals(time):
        entering = [300 * (1 + np.sin(3 * time)), 0 if time < 0.5 else 20 if time < 1.5 else 120]
        return linalg.expm(rates * (2 - time))[:, :2] @ entering

    means = integrate.quad_vec(arrivals, 0, 2, points=[0.5, 1.5], epsrel=1e-5)[0]
    cohort = ts.simulate(model, [2], 3_000, seed=1, device=device)
    assert cohort.run.method == "table" and len(model.reactions) > 512
    for species in (0, 1, 2, 75, 149):
        assert_poisson(last(cohort, f"S{species}"), means[species])
    scores = [(last(cohort, f"S{j}").mean() - m) / np.sqrt(m / 3_000) for j, m in enumerate(means)]
    assert stats.chi2.sf(np.square(scores).sum(), size) > 1e-5


@pytest.mark.parametrize("copies", [1, 9])
def test_counts_with_slack_follow_their_master_equation(copies, device):
    """With nine copies of each reaction, every count is one that many laws read."""
    channels = {
        "2 A -> B": ((-2, 1), "0.01 * A * (A - 1)", lambda a, b: 0.01 * a * (a - 1)),
        "B -> 2 A": ((2, -1), "0.5 * B", lambda a, b: 0.5 * b),
        "A + B -> B": ((-1, 0), "0.01 * A * B", lambda a, b: 0.01 * a * b),
        "3 B -> 2 B": ((0, -1), "B * (B - 1) * (B - 2) / 900", lambda a, b: math.perm(b, 3) / 900),
        "A -> ": ((-1, 0), "4 * A / (9 + B)", lambda a, b: 4 * a / (9 + b)),
    }
    model = ts.Model(
        reactions=[f"{text} := {law} / {copies}" for text, (_, law, _) in channels.items()]
        * copies,
        species={"A": 40, "B": 20},
    )
    laws = [(change, lambda state, law=law: law(*state)) for change, _, law in channels.values()]
    states, chances = master_equation((40, 20), laws, 1.5, most=80)
    cohort = ts.simulate(model, [1.5], 30_000, device=device, **TABLE)
    for name, counts in zip("AB", states.T, strict=True):
        assert_distribution(last(cohort, name), np.bincount(counts, chances))


def test_refused_candidates_are_neither_counted_nor_logged(device):
    model = ts.Model(reactions=["X -> : 1"], species={"X": 200})
    cohort = ts.simulate(model, [1], 4_000, device=device, **TABLE)
    assert cohort.events.equal(200 - cohort["X"][:, 0])
    assert_moments(last(cohort, "X"), 200 / np.e, 200 / np.e * (1 - 1 / np.e))
    paths = ts.simulate_paths(model, 1, 5, device=device, **TABLE)
    assert len(paths.to_pandas()) == 5 + cohort.events[:5].sum()


def test_an_event_that_sets_a_count_moves_its_range(device):
    model = ts.Model(
        reactions=["X -> Y : 1"], species={"X": 30}, events=[{"when": "t >= 1", "set": {"X": 500}}]
    )
    found = last(ts.simulate(model, [1.5], 4_000, device=device, **TABLE), "X")
    assert_distribution(found, stats.binom.pmf(np.arange(501), 500, np.exp(-0.5)))
