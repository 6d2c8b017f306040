"""A seed fixes each cell; and cells get the values that were given or drawn for them."""

import numpy as np
import pytest
import torch
from scipy import stats

import torchssa as ts
from tests.truth import assert_distribution, assert_moments, assert_poisson
from torchssa.model.expression import symbol
from torchssa.simulation import schedule
from torchssa.simulation.population import cell_values, placed

THINNED = ts.Model(
    reactions=["-> M : k * (1 + sin(t))", "M -> M + P := 3 * M / (1 + (P / 20)**n)", "M -> : 1"],
    species={"M": "Poisson(k)"},
    parameters={"n": 1.7},
    events=[{"when": "P > 30", "set": {"P": "floor(P / 2)"}}],
    variability=[{"names": ["k"], "distribution": torch.distributions.Gamma(4.0, 1.0)}],
)


@pytest.mark.parametrize(
    ("name", "method"),
    [(name, method) for name in ("hog1", "thinned") for method in ("generated", "table")]
    + [("hog1", "torch")],
)
def test_a_seed_fixes_each_cell(monkeypatch, name, method, device):
    model, end = (THINNED, 10) if name == "thinned" else (ts.load_model(name), 120)
    times = np.linspace(0, end, 41)
    engine = {"method": method, "device": device}
    whole = ts.simulate(model, times, 5_000, seed=7, threads=1, **engine)

    def assert_same(cells, columns=slice(None), **options):
        part = ts.simulate(model, times[columns], cells, seed=7, **engine, **options)
        for species in part:
            assert part[species].equal(whole[species][:cells, columns])
        for varying, values in part.extrinsic.items():
            assert values.equal(whole.extrinsic[varying][:cells])
        return part

    assert_same(1)
    assert_same(4_500, threads=3)
    assert assert_same(67, [3, 40], record=whole.species[1]).events.equal(whole.events[:67])
    assert_same(67, [0, 7, 8])
    monkeypatch.setattr(schedule, "CPU_BLOCK", 8_000)
    monkeypatch.setattr(schedule, "DEVICE_BLOCK", 8_000)
    assert_same(70, threads=2)
    other = ts.simulate(model, times, 100, seed=8, **engine)
    assert (other.events != whole.events[:100]).sum() > 80


def test_neighbouring_cells_and_seeds_are_independent(engine):
    model = ts.Model(reactions=["-> X : 5"])
    first, second = (ts.simulate(model, [1], 50_000, seed=s, **engine).events.cpu() for s in (1, 2))
    for a, b in ((first[1:], first[:-1]), (first, second), (first[1:], second[:-1])):
        assert abs(np.corrcoef(a, b)[0, 1]) < 4 / np.sqrt(len(a))


def test_without_a_seed_runs_differ_and_can_be_repeated():
    first, second = (ts.simulate(THINNED, [3], 50) for _ in range(2))
    assert not first["P"].equal(second["P"])
    assert ts.simulate(**first.arguments)["P"].equal(first["P"])


def test_log_normal_variability_has_its_covariance(device):
    log_cov, n = np.array([[1.2, 0.6], [0.6, 0.4]]), 100_000
    variability = [{"names": ["a", "b"], "median": [80, 20], "log_cov": log_cov}]
    model = ts.Model(reactions=["X -> : a + b"], variability=variability)
    cohort = ts.simulate(model, [0], n, seed=1, device=device)
    a, b = (cohort.extrinsic[name].log().cpu().numpy() for name in "ab")
    assert_moments(a, np.log(80), 1.2)
    assert_moments(b, np.log(20), 0.4)
    assert_moments(a - b, np.log(4), 1.2 + 0.4 - 2 * 0.6)


def test_a_cards_draws_are_normal_independent_and_fixed_by_the_seed(device):
    variability = [{"names": ["a", "b"], "median": [1, 1], "log_cov": np.eye(2)}]
    model, n = ts.Model(reactions=["X -> : a + b"], variability=variability), 200_000

    def normals(cells, seed):
        values = cell_values(model, cells, seed, {}, card=torch.device(device))
        return [values[symbol(name)].log().cpu().numpy() for name in "ab"]

    (a, b), (other, _) = normals(n, 1), normals(n, 2)
    assert stats.kstest(a, "norm").pvalue > 1e-3 and stats.kstest(b, "norm").pvalue > 1e-3
    for x, y in ((a, b), (a[1:], a[:-1]), (a, other), (a[1:], other[:-1]), (a**2, b**2)):
        assert abs(np.corrcoef(x, y)[0, 1]) < 4 / np.sqrt(n)
    assert np.array_equal(normals(64, 1)[0], a[:64])


def test_a_cards_draws_feed_formulas_and_are_checked(device):
    def values(median):
        model = ts.Model(
            reactions=["A -> : 1"],
            species={"B": "2 * A", "C": "Poisson(A)"},
            variability=[{"names": ["A"], "median": [median], "log_cov": [[1]]}],
        )
        found = cell_values(model, 9_000, 1, {}, card=torch.device(device))
        return [placed(found[symbol(name)]) for name in "ABC"]

    a, b, c = values(50)
    assert np.array_equal(a, np.rint(a)) and np.array_equal(b, 2 * a)
    assert abs((c - a).sum()) < 4 * np.sqrt(a.sum())
    with pytest.raises(ts.SimulationError, match=r"cell \d+: the initial count of 'A' .* large"):
        values(1e15)


def test_perfectly_correlated_names():
    variability = [{"names": ["a", "b"], "median": [1, 3], "log_cov": [[0.5, 0.5], [0.5, 0.5]]}]
    cohort = ts.simulate(ts.Model(reactions=["X -> : a + b"], variability=variability), [0], seed=1)
    torch.testing.assert_close(3 * cohort.extrinsic["a"], cohort.extrinsic["b"])


def test_a_given_name_stops_varying_and_leaves_the_others_alone():
    model = ts.load_model("hog1")
    free, fixed = (ts.simulate(model, [0], 50, seed=1, initial=i) for i in (None, {"RSC": 7}))
    assert fixed["RSC"].unique().tolist() == fixed.extrinsic["RSC"].unique().tolist() == [7]
    assert fixed["PTP2"].equal(free["PTP2"])


def test_initial_counts_follow_each_cells_parameters():
    species = {"A": "2 * half", "B": "Poisson(A)", "C": "Binomial(10, 0.3)"}
    species["D"] = "NegativeBinomial(4, 2)"
    model = ts.Model(species=species, parameters={"n": 1, "half": "n / 2"})
    cohort = ts.simulate(model, [0], parameters={"n": torch.tensor([3, 9]).repeat(9_000)}, seed=1)
    assert cohort["A"][:4, 0].tolist() == [3, 9, 3, 9]
    assert_poisson(cohort["B"][1::2, 0].numpy(), 9)
    assert_distribution(cohort["C"][:, 0].numpy(), stats.binom.pmf(np.arange(11), 10, 0.3))
    assert_moments(cohort["D"][:, 0].numpy(), 4, 4 + 4**2 / 2)


def test_a_torch_distribution_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    assert_moments(ts.simulate(THINNED, [0], 20_000, seed=1).extrinsic["k"].numpy(), 4, 4)
    assert torch.get_rng_state().equal(before)


def test_derived_quantities_need_not_have_their_species_recorded(engine):
    model = ts.load_model("telegraph").replace(derived={"total": "2 * M + On", "dose": "k_tx * M"})
    rates = torch.linspace(1, 50, 40, dtype=torch.float64)
    options = {"times": [0, 1, 2], "parameters": {"k_tx": rates}, "seed": 1} | engine
    whole = ts.simulate(model, record=["M", "On"], **options)
    derived = ts.simulate(model, record=["dose", "total"], **options)
    assert derived["total"].dtype == torch.int64
    assert derived["total"].equal(2 * whole["M"] + whole["On"])
    assert derived["dose"].cpu().equal(rates[:, None] * whole["M"].cpu())


def test_the_result_is_an_ordinary_tensor():
    cohort = ts.simulate(ts.load_model("telegraph"), [1], 10, seed=1)
    weight = torch.ones((), requires_grad=True)
    (weight * cohort["M"]).sum().backward()
    assert weight.grad == cohort["M"].sum()
