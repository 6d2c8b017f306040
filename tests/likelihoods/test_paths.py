"""The path likelihood against sums and integrals written out here."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, special, stats

import torchssa as ts

HOG1 = ts.load_model("hog1")
HIDDEN = "HOG1P_RSC", "HOG1P_PTP2"


def event_by_event(paths, channels, integral=None, is_input=lambda *_: False):
    """A channel is (change, propensity(state, time)); `integral` takes a law and two times."""
    total = 0.0
    for _, rows in paths.to_pandas().groupby("cell"):
        states = rows.to_dict("records")
        for state, after in zip(states, [*states[1:], None], strict=True):
            end = after["time"] if after else paths.t_end
            for _, law in channels:
                if integral:
                    total -= integral(
                        lambda t, law=law, state=state: law(state, t), state["time"], end
                    )
                else:
                    total -= law(state, end) * (end - state["time"])
            change = after and {
                n: after[n] - state[n] for n in paths.species if after[n] != state[n]
            }
            if after and not is_input(change):
                total += math.log(sum(law(state, end) for own, law in channels if own == change))
    return total


def hog1_channels(c):
    def law(k, *names):
        return lambda x, t: c[k] * math.prod(x[name] for name in names)

    channels = [
        ({"STL1": 1}, law("c3", "HOG1P_GENE")),
        ({"STL1": 1}, law("c8", "HOG1P_RSC_GENE")),
        ({"STL1": -1}, law("c9", "STL1")),
        ({"HOG1P_PTP2": -1, "HOG1": 1, "PTP2": 1}, law("c12", "HOG1P_PTP2")),
    ]
    for a, b, on, off in (
        ("HOG1P", "GENE", "c1", "c2"), ("HOG1P", "RSC", "c4", "c5"),
        ("HOG1P_RSC", "GENE", "c6", "c7"), ("HOG1P", "PTP2", "c10", "c11"),
    ):  # fmt: skip
        channels.append(({a: -1, b: -1, f"{a}_{b}": 1}, law(on, a, b)))
        channels.append(({a: 1, b: 1, f"{a}_{b}": -1}, law(off, f"{a}_{b}")))
    return channels


@pytest.fixture(scope="module")
def hog1():
    """Some of these cells have so little PTP2 that the input's removals must wait."""
    return ts.simulate_paths(HOG1, 2000, 6, seed=2, initial={"PTP2": [2, 3, 20, 20, 50, 1]})


def test_hog1_observed_or_hidden(hog1, device):
    rates = {"c3": 0.13, "c6": 0.0002, "c11": 0.02}
    moves = ({"HOG1P": 1}, {"HOG1": -1})
    expected = event_by_event(
        hog1, hog1_channels({**HOG1.parameters, **rates}), is_input=moves.__contains__
    )
    assert (hog1.times.diff() == 0).any()
    for data in (hog1, hog1.hide(*HIDDEN)):
        found = ts.log_likelihood(HOG1, data, rates, initial=hog1.extrinsic, device=device)
        assert found.item() == pytest.approx(expected, rel=1e-10)


def test_tables_with_merged_or_rounded_rows_give_the_same(hog1):
    table, expected = hog1.to_pandas(), ts.log_likelihood(HOG1, hog1).item()
    merged = ts.read_paths(table.drop_duplicates(["cell", "time"], keep="last"), 2000)
    assert len(merged.times) < len(hog1.times)
    assert ts.log_likelihood(HOG1, merged).item() == pytest.approx(expected, rel=1e-12)
    rounded = ts.read_paths(table.round({"time": 3}), 2000)
    assert ts.log_likelihood(HOG1, rounded).item() == pytest.approx(expected, abs=0.1)


def test_general_laws_and_two_reactions_behind_one_jump(device):
    model = ts.Model(
        reactions=["-> P := v / (1 + (P / K)**n)", "P -> 2 P : g", "2 P -> : d", "P -> P : 3"],
        parameters={"v": 9, "K": 4, "n": 1.5, "g": 0.2, "d": 0.05},
    )
    paths = ts.simulate_paths(model, 8, 4, seed=1)
    channels = [
        ({"P": 1}, lambda x, t: 7 / (1 + (x["P"] / 5) ** 2.2)),
        ({"P": 1}, lambda x, t: 0.3 * x["P"]),
        ({"P": -2}, lambda x, t: 0.04 * math.comb(x["P"], 2)),
    ]
    values = torch.tensor([7, 5, 2.2, 0.3, 0.04], dtype=torch.float64, requires_grad=True)

    def of(values):
        return ts.log_likelihood(
            model, paths, dict(zip(model.parameters, values, strict=True)), device=device
        )

    assert of(values).item() == pytest.approx(event_by_event(paths, channels), rel=1e-10)
    assert torch.autograd.gradcheck(of, values)


TIMED = {
    "k * (1.1 + sin(w * t))": lambda t, x, w: 1.1 + math.sin(w * t),
    "k * where(t > w, 2, 0.5)": lambda t, x, w: 2 if t > w else 0.5,
    "k * (0.1 + max(0, t - w) * exp(-t))": lambda t, x, w: 0.1 + max(0, t - w) * math.exp(-t),
    "k * u / (w + X * u)": lambda t, x, w: 1 / (w / np.interp(t, [1, 2.5, 4], [1, 3, 0.5]) + x),
    "k * w * (1 + 90 * exp(-((t - 3.3) / 0.002)**2))": lambda t, x, w: (
        w * (1 + 90 * math.exp(-(((t - 3.3) / 0.002) ** 2)))
    ),
    "k * w * (1 + (sin(t) > 0.5))": lambda t, x, w: w * (1 + (math.sin(t) > 0.5)),
}


@pytest.mark.parametrize("law", TIMED)
def test_rates_that_change_with_time(law, device):
    inputs = {"u": {"times": [1, 2.5, 4], "values": [1, 3, 0.5], "interpolate": "linear"}}
    model = ts.Model(
        reactions=[f"-> X := {law}", "X -> : 1"], parameters={"k": 3, "w": 2}, inputs=inputs
    )
    paths = ts.simulate_paths(model, 6, 3, seed=1)
    kinks = [1, 2.5, 4, 2.9, 3.29, 3.3, 3.31, math.pi / 6, 5 * math.pi / 6]

    def integral(f, a, b):
        return integrate.quad(
            f, a, b, points=[p for p in kinks if a < p < b] or None, epsabs=1e-13, epsrel=1e-13
        )[0]

    def of(values):
        return ts.log_likelihood(model, paths, {"k": values[0], "w": values[1]}, device=device)

    channels = [
        ({"X": 1}, lambda x, t: 4 * TIMED[law](t, x["X"], 2.9)),
        ({"X": -1}, lambda x, t: x["X"]),
    ]
    values = torch.tensor([4, 2.9], dtype=torch.float64, requires_grad=True)
    assert of(values).item() == pytest.approx(event_by_event(paths, channels, integral), rel=1e-10)
    assert torch.autograd.gradcheck(of, values)


def test_varying_rates_are_integrated_out(device):
    variability = [{"names": ["a", "b"], "median": [2, 0.3], "log_cov": [[0.5, 0.3], [0.3, 0.8]]}]
    model = ts.Model(reactions=["-> A : a", "-> B : b"], variability=variability)
    paths = ts.simulate_paths(model, 5, 6, seed=1)
    y = np.stack(np.meshgrid(*[np.linspace(-9, 6, 1001)] * 2), -1)
    prior = stats.multivariate_normal(np.log([2, 0.3]), variability[0]["log_cov"]).logpdf(y)
    counts = torch.cat(list(paths.at([5]).values()), 1).numpy()
    expected = [
        special.logsumexp(prior + y @ n - 5 * np.exp(y).sum(-1)) + 2 * math.log(0.015)
        for n in counts
    ]
    found = ts.log_likelihood(model, paths, per_cell=True, device=device)
    np.testing.assert_allclose(found.cpu(), expected, atol=1e-6)


def test_uncertain_totals_are_summed_over(device):
    variability = [{"names": ["B"], "median": [8], "log_cov": [[0.4]]}]
    model = ts.Model(
        reactions=["A <-> B : 1, k"],
        species={"A": 2},
        parameters={"k": 0.5},
        variability=variability,
    )
    paths = ts.simulate_paths(model, 0.5, 5, seed=1).hide("B")
    draws = np.arange(400)
    prior = np.diff(stats.lognorm(0.4**0.5, scale=8).cdf(np.append(0, draws + 0.5)))
    expected = 0
    for _, rows in paths.to_pandas().groupby("cell"):
        a, dwell = rows["A"].to_numpy(), np.diff(np.append(rows["time"], 0.5))
        b = draws[:, None] + 2 - a
        jumps = np.where(np.diff(a) > 0, 0.5 * b[:, :-1], a[:-1]).prod(1)
        expected += math.log(prior @ (jumps * np.exp(-(a + 0.5 * b) @ dwell) * (b.min(1) >= 0)))
    assert ts.log_likelihood(model, paths, device=device).item() == pytest.approx(
        expected, rel=1e-10
    )

    def of(values):
        return ts.log_likelihood(
            model, paths, dict(zip(["k", "mu[B]", "Sigma[B,B]"], values, strict=True))
        )

    assert torch.autograd.gradcheck(
        of, torch.tensor([0.4, 2, 0.3], dtype=torch.float64, requires_grad=True)
    )


def test_known_totals_add_the_probability_of_their_rounding(hog1):
    known = ts.log_likelihood(HOG1, hog1, initial=hog1.extrinsic, per_cell=True)
    found = ts.log_likelihood(HOG1, hog1, per_cell=True) - known
    normal = stats.multivariate_normal(np.log([80, 20]), [[1.2, 0.6], [0.6, 0.4]])
    totals = (hog1.extrinsic[name].tolist() for name in ("RSC", "PTP2"))
    for own, rsc, ptp2 in zip(found, *totals, strict=True):
        box = np.log([rsc - 0.5, rsc + 0.5, ptp2 - 0.5, ptp2 + 0.5])
        mass = integrate.dblquad(lambda y, x: normal.pdf([x, y]), *box, epsabs=0)[0]
        assert own.item() == pytest.approx(math.log(mass), abs=1e-7)


def test_conditions_set_a_parameter_for_their_cells():
    model = ts.Model(reactions=["-> X : k * dose"], parameters={"k": 2, "dose": 1})
    paths = ts.simulate_paths(model, 3, parameters={"dose": [1, 4]}, seed=1)
    n = paths.at([3])["X"][:, 0].numpy()
    for data in (paths, ts.read_paths(paths.to_pandas(), 3)):
        assert ts.log_likelihood(model, data).item() == pytest.approx(n @ np.log([2, 8]) - 30)


def table(**columns):
    return ts.read_paths(pd.DataFrame({"cell": "c7", "time": [0, 1, 2]} | columns), 3)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"M": [0, 0, 2], "On": [0, 1, 1]}, "cell c7, jump 2 at t = 2: no reaction .* M \\+2"),
        ({"M": [0, 1, 2], "On": [0, 0, 0]}, "cell c7, jump 1 at t = 1: .*'On -> On \\+ M', whose"),
        ({"M": [0, 0, 0], "On": [0, 1, 2]}, "cell c7, jump 2 at t = 2: .* -1 of the hidden 'Off'"),
        ({"M": [0, 0.5, 1], "On": [1, 1, 1]}, "cell c7 at t = 1: M is 0.5"),
        ({"On": [0, 1, 0]}, "M would have to be observed"),
        ({"M": [0, 1, 2]}, "On would have to be observed"),
        ({"m_rna": [0, 1, 2]}, "no column is a species"),
    ],
)
def test_impossible_data_are_named(columns, message):
    model = ts.load_model("telegraph")
    with pytest.raises(ts.DataError, match=message):
        ts.log_likelihood(model, table(**columns))
    with pytest.raises(ts.DataError, match=message):
        ts.fit(model, table(**columns), ["k_on"])


def test_a_missing_step_of_the_input_is_named():
    inputs = {"u": {"times": [0, 1.5], "values": [0, 1], "interpolate": "step", "adds": "X"}}
    with pytest.raises(ts.DataError, match=r"cell c7: input 'u' moves molecules at t = 1\.5"):
        ts.log_likelihood(ts.Model(reactions=["-> X : 1"], inputs=inputs), table(X=[0, 1, 2]))
