"""One set of exactness tests, run over every method and device."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

import torchssa as ts
from tests.truth import assert_distribution, assert_moments, assert_poisson, last, master_equation

CELLS = 20_000


def run(engine, times, cells=CELLS, **sections):
    return ts.simulate(ts.Model(**sections), times, cells, seed=1, **engine)


def test_birth_and_death_is_poisson(engine):
    cohort = run(engine, [0, 0.5, 3], reactions=["-> X : 12", "X -> : 0.7"])
    assert (cohort["X"][:, 0] == 0).all()
    for column, time in ((1, 0.5), (2, 3)):
        assert_poisson(cohort["X"][:, column].cpu().numpy(), 12 / 0.7 * -math.expm1(-0.7 * time))


def test_time_starts_at_zero_whatever_the_first_output(engine):
    cohort = run(engine, [4], reactions=["-> X : 2"])
    assert_poisson(last(cohort, "X"), 8)
    assert torch.equal(cohort.events, cohort["X"][:, 0])


def test_telegraph_reaches_its_beta_poisson_law(engine):
    cohort = ts.simulate(ts.load_model("telegraph"), [14], 10_000, seed=1, **engine)
    n, on, off, rate = np.arange(90), 0.5, 1.0, 40
    log_pmf = n * np.log(rate) - special.gammaln(n + 1) + special.betaln(on + n, off)
    pmf = np.exp(log_pmf - special.betaln(on, off)) * special.hyp1f1(on + n, on + off + n, -rate)
    assert_distribution(last(cohort, "M"), pmf)


@pytest.mark.parametrize("seed", range(10))
def test_random_networks_follow_their_master_equation(engine, seed):
    rng = np.random.default_rng(seed)
    names, lines, channels = "ABC", [], []
    for _ in range(rng.integers(3, 8)):
        order = rng.integers(0, 4)
        used = np.bincount(rng.integers(0, 3, order), minlength=3)
        made = np.bincount(
            rng.integers(0, 3, rng.integers(order == 0, max(order, 1) + 1)), minlength=3
        )
        rate = round(rng.uniform(0.5, 2) / 4.0 ** max(order - 1, 0), 4)
        inhibitor = rng.integers(0, 3) if rng.random() < 0.3 else None
        sides = (
            " + ".join(f"{n} {s}" for n, s in zip(side, names, strict=True))
            for side in (used, made)
        )
        law = rate if inhibitor is None else f"{rate} * 2 / (1 + ({names[inhibitor]} / 3)**1.5)"
        lines.append(f"{' -> '.join(sides)} : {law}")

        def propensity(state, used=used, rate=rate, inhibitor=inhibitor):
            scale = 1 if inhibitor is None else 2 / (1 + (state[inhibitor] / 3) ** 1.5)
            return rate * scale * math.prod(map(math.comb, state, used))

        channels.append((made - used, propensity))
    start = rng.integers(2, 7, 3)
    states, probabilities = master_equation(start, channels, 0.8, most=32)

    cohort = run(engine, [0.8], reactions=lines, species=dict(zip(names, start, strict=True)))
    codes = sum(last(cohort, name) * 40**j for j, name in enumerate(names))
    assert_distribution(codes, np.bincount(states @ 40 ** np.arange(3), probabilities))


def test_a_wide_network_uses_every_reaction(engine):
    rates = np.linspace(0.2, 3, 40)
    cohort = run(engine, [1], 5_000, reactions=[f"-> X{j} : {k}" for j, k in enumerate(rates)])
    for j, rate in enumerate(rates):
        assert_moments(last(cohort, f"X{j}"), rate, rate)


def test_a_model_without_reactions_stands_still(engine):
    assert run(engine, [0, 5], 3, species={"X": 4})["X"].tolist() == [[4, 4]] * 3


def test_step_input(engine):
    signal = {"times": [1, 2, 2.001, 5], "values": [0, 3000, 0, 2], "interpolate": "step"}
    cohort = run(engine, [6], reactions=["-> X : u"], inputs={"u": signal})
    assert_poisson(last(cohort, "X"), 3 + 2)


@pytest.mark.parametrize(
    "switch", ["where(t > t0, 1, 0)", "(t - t0 >= 0)", "(not t / t0 < 1)", "(2 * t0 - 2 * t < 0)"]
)
def test_a_switching_time_may_differ_between_cells(engine, switch):
    model = ts.Model(reactions=[f"-> X : 3 * {switch}"], parameters={"t0": 1})
    onsets = np.tile([0.5, 3, 9], 5_000)
    cohort = ts.simulate(model, [4], parameters={"t0": onsets}, seed=1, **engine)
    assert_poisson(last(cohort, "X")[0::3], 10.5)
    assert_poisson(last(cohort, "X")[1::3], 3)
    assert not last(cohort, "X")[2::3].any()


SMOOTH = {
    "30 * exp(-t) * (t > 1.3)": lambda t: 30 * np.exp(-t) * (t > 1.3),
    "4 * (1 + sin(3 * t))": lambda t: 4 * (1 + np.sin(3 * t)),
    "3 - 3 * cos(t)": lambda t: 3 - 3 * np.cos(t),
    "20 * (exp(-t) - exp(-2 * t))": lambda t: 20 * (np.exp(-t) - np.exp(-2 * t)),
    "4000 * exp(-((t - 3.3) / 0.001)**2)": lambda t: 4000 * np.exp(-(((t - 3.3) / 0.001) ** 2)),
    "5 / (1 + (2 / t)**2.5)": lambda t: 5 / (1 + (2 / t) ** 2.5),
    "where(t > 1, sqrt(t - 1), 0)": lambda t: np.sqrt(max(t - 1, 0)),
    "6 * ceil(sin(2 * t) - 0.5) * (sin(2 * t) > 0)": lambda t: 6 * (np.sin(2 * t) > 0.5),
    "abs(t - 2) + max(0, tanh(t - 4))": lambda t: abs(t - 2) + max(0, np.tanh(t - 4)),
}


@pytest.mark.parametrize("formula", SMOOTH)
def test_smooth_rates_are_thinned_exactly(kernel, formula):
    cohort = run(kernel, [6], reactions=[f"-> X : {formula}"])
    points = np.append(np.linspace(0, 6, 61)[1:-1], [3.295, 3.305])
    assert_poisson(
        last(cohort, "X"), integrate.quad(SMOOTH[formula], 0, 6, points=points, limit=500)[0]
    )


def test_competing_smooth_rates_that_depend_on_the_state(kernel):
    cohort = run(
        kernel,
        [3],
        reactions=["A -> B : 0.4 * t", "-> D : 5", "A -> C := A * exp(-t + 0 * D) * B**0"],
        species={"A": 30},
    )

    def alive(t):
        return np.exp(-0.2 * t * t - (1 - np.exp(-t)))

    for name, rate in (("B", lambda t: 0.4 * t), ("C", lambda t: np.exp(-t))):
        share = integrate.quad(lambda t, rate=rate: rate(t) * alive(t), 0, 3)[0]
        assert_distribution(last(cohort, name), stats.binom.pmf(np.arange(31), 30, share))
    assert_poisson(last(cohort, "D"), 15)


def test_time_compared_with_a_count(kernel):
    """The k-th molecule can come only after time k - 1, and then comes almost at once."""
    cohort = run(kernel, [0.5, 1.5, 3.5], 200, reactions=["-> X := 1000 * (t > X)"])
    assert cohort["X"].unique(dim=0).tolist() == [[1, 2, 4]]


def test_linear_input_holds_its_end_values(kernel):
    signal = {"times": [1, 2, 2.5, 2.6, 4], "values": [2, 6, 0, 30, 1], "interpolate": "linear"}
    cohort = run(kernel, [5], reactions=["-> X : u"], inputs={"u": signal})
    assert_poisson(last(cohort, "X"), 2 + np.trapezoid(signal["values"], signal["times"]) + 1)


def test_unevenly_tabulated_input(kernel):
    times = np.geomspace(1e-4, 1e4, 300)
    signal = {"times": times, "values": 1 / times, "interpolate": "linear"}
    cohort = run(kernel, [times[200]], reactions=["-> X : u"], inputs={"u": signal})
    assert_poisson(last(cohort, "X"), 1 + np.trapezoid(1 / times[:201], times[:201]))


def test_smoothed_input(kernel):
    times = np.linspace(0, 6, 31)
    signal = {"times": times, "values": 3 + 2 * np.sin(times), "interpolate": "rbf"}
    cohort = run(kernel, [6], reactions=["-> X : u"], inputs={"u": signal})
    assert_poisson(last(cohort, "X"), 18 + 2 * (1 - np.cos(6)))


def test_varying_rates_give_a_log_normal_mixture_of_poissons(engine):
    variability = [{"names": ["k"], "median": [5], "log_cov": [[0.3]]}]
    cohort = run(engine, [2], reactions=["-> X : k"], variability=variability)
    z = np.linspace(-7, 7, 1401)
    means = 10 * np.exp(np.sqrt(0.3) * z)
    pmf = stats.poisson.pmf(np.arange(200)[:, None], means) @ stats.norm.pdf(z) * (z[1] - z[0])
    assert_distribution(last(cohort, "X"), pmf)


def test_hog1_matches_an_independent_simulation(engine):
    """That one, of 10,000 cells, gave a mean STL1 of 208 +- 3, and 253 +- 3 without variability."""
    model, cells = ts.load_model("hog1"), 2_000 if engine["method"] == "torch" else 10_000
    mean_totals = {"RSC": round(80 * math.exp(0.6)), "PTP2": round(20 * math.exp(0.2))}
    for initial, mean in ((None, 208), (mean_totals, 253)):
        cohort = ts.simulate(model, [2000], cells, seed=1, initial=initial, **engine)
        counts = last(cohort, "STL1")
        assert abs(counts.mean() - mean) < 4 * math.hypot(3, stats.sem(counts))
        rsc = sum(cohort[name][:, 0] for name in ("RSC", "HOG1P_RSC", "HOG1P_RSC_GENE"))
        assert torch.equal(rsc, cohort.extrinsic["RSC"])
