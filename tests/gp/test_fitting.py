from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import torchssa as ts
from experiments.regulator_sets import coverage, drawn_set, errors, p53_scores, respond, study_set
from torchssa.gp.design import Units

P21 = {"p21": {"D": 0.8, "S": 1}}


def test_p53_agrees_with_barenco(p53, data, device):
    fit = ts.gp.fit(p53, P21, device=device)
    scores = p53_scores(fit, data)
    assert scores["D"] <= 0.002 and scores["S"] <= 0.04 and scores["correlation"] >= 0.97
    assert fit.ess >= 200 and not fit.complaint and not fit.kinetics["undetermined"].any()


def test_p53_optimum_matches_an_independent_prototype(p53):
    fit = ts.gp.fit(p53, P21, variances=False, ess=0)
    assert list(fit.kinetics["D"]) == pytest.approx([0.313, 0.602, 0.452, 0.8, 0.398], abs=1e-3)
    assert list(fit.kinetics["S"]) == pytest.approx([1.751, 0.667, 0.390, 1, 0.452], abs=1e-3)
    assert list(fit.kinetics["B"]) == pytest.approx([60.2, 33.5, 14.3, 9.4, 33.7], abs=0.1)
    assert fit.model.log_marginal().item() == pytest.approx(-540.54, abs=0.01)
    assert fit.activity()["lower"].isna().all()


@pytest.mark.parametrize("method", ts.gp.METHODS[1:])
def test_a_paper_method_maximises_its_gpytorch_models_likelihood(p53, data, method, device):
    fit = ts.gp.fit(p53, P21, method=method, device=device)
    model, band = fit.model, fit.predict(p53.times.unique(), noise=True)
    model.log_marginal().backward()
    free = model.mean_module.baseline, model.covar_module.sensitivity, model.likelihood.raw_noise
    assert max((part * part.grad).abs().max() for part in free) < 0.02
    inside = (band["lower"] <= p53.values.numpy().ravel()) & (
        p53.values.numpy().ravel() <= band["upper"]
    )
    assert inside.mean() >= 0.95 - 3 * np.sqrt(0.05 * 0.95 / 105)
    prototype = {"GP": (0.0011, 0.0640), "GPlog": (0.0033, 0.0402), "GPasinh": (0.0022, 0.0618)}
    if method in prototype:
        scores = p53_scores(fit, data)
        assert (scores["D"], scores["S"]) == pytest.approx(prototype[method], abs=5e-4)


def test_the_study_is_within_two_standard_errors_of_the_prototype():
    fits = ts.gp.fit([study_set(number) for number in range(200)], "g1", ess=0)
    means = pd.DataFrame(map(errors, fits)).mean()[:5]
    assert (
        means <= np.add([0.044, 0.102, 0.141, 0.099, 0.146], [0.004, 0.01, 0.018, 0.008, 0.018])
    ).all()


@pytest.mark.filterwarnings("ignore:.*need care")
def test_intervals_cover(device):
    truths = [drawn_set(number, 4, 1, 8) for number in range(24)]
    fits = ts.gp.fit([truth.data for truth in truths], ess=50, device=device)
    shares = pd.DataFrame(map(coverage, fits, truths))
    assert (shares.mean() >= 0.95 - 3 * shares.sem()).all()
    fits = ts.gp.fit([study_set(number) for number in range(8)], "g1", ess=50, device=device)
    assert pd.DataFrame(map(errors, fits))["covered"].mean() >= 0.85
    assert sum("D" in fit.kinetics["undetermined"]["g3"] for fit in fits) >= 7


@pytest.mark.filterwarnings("ignore:The anchor")
def test_draws_match_importance_sampling_from_the_priors():
    """One gene with three readings, where the priors alone are a good enough proposal."""
    times, y = np.array([0, 0.5, 1]), np.array([0.7, 1.25, 0.97])
    fit = ts.gp.fit(
        ts.gp.Expression(["g"], ["1"] * 3, times, y[None], y[None] * 0 + 0.04), ess=1000
    )
    level, score = (
        Units.of(fit.data).level,
        torch.randn(6, 100_000, generator=torch.Generator().manual_seed(0)).double(),
    )
    decay, baseline = 5 * (2 * score[0]).exp(), 0.5 * level * (2 * score[1]).exp()
    kernel = ts.gp.BasisKernel(1, 1.0, batch_shape=torch.Size([100_000])).double()
    kernel.initialize(decay=decay[:, None], length=0.2 * (0.5 * score[3, :, None]).exp())
    with torch.no_grad():
        (features,) = kernel.features(torch.tensor([[0, 0], [0.5, 0], [1, 0]]).double())
    weights = torch.randn(100_000, 32, 1, generator=torch.Generator().manual_seed(1)).double()
    sensitivity = 15 * level * (1 + ((decay + 3) / 8) ** 2).sqrt() * score[2]
    x = baseline[:, None] + sensitivity[:, None] * (features @ weights)[..., 0]
    a, b = (
        ((0.05 * level * score[4].exp()) ** 2 + 0.04).sqrt()[:, None],
        0.1 * score[5, :, None].exp(),
    )
    y = torch.tensor(y)
    misfit = ((b * y / a).asinh() - (b * x / a).asinh()) / b
    weight = (-(misfit**2) / 2 - (a**2 + (b * y) ** 2).log() / 2).sum(1).softmax(0)
    for name, values in (("decay", decay), ("baseline", baseline)):
        mean = weight @ values.log()
        error = (weight @ (values.log() - mean) ** 2 * (1 / 1000 + weight @ weight)).sqrt()
        assert fit.draws[name].log().mean() == pytest.approx(float(mean), abs=4 * float(error))


@pytest.mark.filterwarnings("ignore:The anchor")
@pytest.mark.parametrize("method", ts.gp.METHODS)
def test_units_do_not_matter(method):
    data = drawn_set(3, 3, 2, spread=0.5).data
    data = replace(data, values=data.values - data.values.min() + 0.2)
    other = replace(data, times=5 + 60 * data.times, values=1e-7 * data.values)
    one, two = (
        ts.gp.fit(each, {"g1": {"D": 0.4 / unit}}, method=method, ess=20)
        for each, unit in ((data, 1), (other, 60))
    )
    for rate, factor in {"B": 1e-7 / 60, "S": 1, "D": 1 / 60}.items():
        for column in (rate, f"{rate}_upper"):
            np.testing.assert_allclose(two.kinetics[column], factor * one.kinetics[column], 1e-6)
    bands = [fit.activity()[["median", "lower", "upper"]] * k for fit, k in ((one, 1), (two, 60e7))]
    np.testing.assert_allclose(*bands, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("method", ["default", "GPasinh"])
def test_gaps_and_times_of_each_genes_own(method):
    """Scattered readings take another layout, and must still give the model's own optimum."""
    rng, rates = np.random.default_rng(0), {"B": [1, 2, 3], "S": [1, -0.5, 2], "D": [0.8, 0.3, 0.5]}
    times = np.sort([0, *rng.uniform(0, 12, 45)])
    x = respond(lambda t: 3 * np.sin(t / 2) ** 2, times, **rates)
    y = ts.gp.durbin_noise(x, 0.03, 0.01, seed=1)
    y[(np.arange(46) % 3 != np.arange(3)[:, None]) & (times > 0)] = np.nan
    data = ts.gp.Expression("abc", ["wt"] * 46, times, y)
    fit = ts.gp.fit(data, {"a": {"D": 0.8}}, method=method, ess=0)
    for rate, truth in rates.items():
        assert list(fit.kinetics[rate]) == pytest.approx(truth, rel=0.15)
    fit.model.log_marginal().backward()
    assert fit.model.mean_module.baseline.grad.abs().max() < 1


def test_dense_readings_of_a_fast_activity_get_more_terms():
    times = np.linspace(0, 10, 120)
    x = respond(lambda t: np.sin(8 * t), times, [9, 4], [5, 3], [6, 2])
    data = ts.gp.Expression("ab", ["1"] * 120, times, ts.gp.durbin_noise(x, 0.02, 0.01, seed=0))
    fit = ts.gp.fit(data, {"a": {"D": 6, "S": 5}}, ess=0)
    assert np.abs(fit.activity(times)["median"] - np.sin(8 * times)).mean() < 0.05


def test_a_batch_of_unlike_sets_equals_single_fits():
    sets = [study_set(0), drawn_set(1, 3, 2).data, study_set(1)]
    for data, fit in zip(sets, ts.gp.fit(sets, "g2", ess=0, restarts=5), strict=True):
        alone = ts.gp.fit(data, "g2", ess=0).kinetics
        np.testing.assert_allclose(fit.kinetics[["B", "S", "D"]], alone[["B", "S", "D"]], 2e-3)


@pytest.mark.parametrize("factor", ["twi", "mef2"])
def test_drosophila_fits_with_default_settings(data, factor):
    targets = ts.gp.read_expression(data / f"drosophila/{factor}.csv", where={"role": "target"})
    fit = ts.gp.fit(targets)
    assert fit.converged and not fit.complaint and fit.activity()["time"].min() == 1
    fitted = fit.predict(targets.times.unique())["median"]
    assert np.corrcoef(fitted, targets.values.flatten())[0, 1] > 0.8


def test_an_anchor_that_does_not_respond_is_reported(p53):
    values = p53.values.clone()
    values[0] = ts.gp.durbin_noise(torch.full((7,), 200.0), 7, 0.1, seed=2).repeat(3).roll(1)
    values[0, 7:14] = 400 - values[0, :7]
    with pytest.warns(UserWarning, match="'DDB2' does not clearly respond"):
        ts.gp.fit(replace(p53, values=values), "DDB2", ess=50)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"anchor": "G1"}, "Did you mean 'g1'"),
        ({"anchor": {"g1": {"D": 0}}}, "D must be above zero"),
        ({"anchor": {"g1": {"S": 1}, "g2": {"S": 2}}}, "one gene only"),
        ({"anchor": {"g1": {"B": 1}}}, "unknown key 'B'"),
        ({"method": "gplog"}, "Did you mean 'GPlog'"),
        ({"method": "GPlog"}, "GPlog needs readings above zero.*gene 'g1'"),
        ({"restarts": 0}, "restarts must be"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(ts.Error, match=message):
        ts.gp.fit(study_set(0), **options)


def test_bad_data():
    data = study_set(0)
    for values, message in (
        (data.values.index_fill(1, torch.arange(4), torch.nan), "at 2 times"),
        (data.values.index_fill(0, torch.tensor(1), 0), "data set 1: gene 'g2' always reads 0"),
    ):
        with pytest.raises(ts.DataError, match=message):
            ts.gp.fit([data, replace(data, values=values)])
    array = ts.gp.Expression(range(3000), data.replicates, data.times, data.values.repeat(1000, 1))
    with pytest.raises(ts.DataError, match=r"fit\.rank"):
        ts.gp.fit(array)
