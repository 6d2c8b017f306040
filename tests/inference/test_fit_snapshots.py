from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import torchssa as ts
from torchssa.inference.coordinates import Coordinates
from torchssa.inference.problem import Problem

MODEL = ts.Model(reactions=["-> M : k", "M -> : g"], parameters={"k": 10, "g": 1})
VARYING = MODEL.replace(variability=[{"names": ["k"], "log_cov": [[0.1]]}])


def measured(model, cells, seed=1, times=(0.5, 1, 4), **options):
    cohort = ts.simulate(model, times, cells, seed=seed, **options)
    return ts.read_snapshots(cohort.observe(seed, snapshots=True))


def test_the_posterior_is_the_conjugate_one(device):
    model, data = MODEL.replace(priors={"k": "Gamma(2, 0.5)"}), measured(MODEL, 6)
    exact = stats.gamma(
        2 + data["M"].sum().item(), scale=1 / (0.5 - (-data.times).expm1().sum().item())
    )
    fit = ts.fit(model, data, "k", start={"k": 300}, seed=1, device=device)
    found = fit.summary().loc["k"]
    assert fit.converged and found["ess"] >= 1000 and fit["k"].device.type == device
    assert found["mean"] == pytest.approx(exact.mean(), abs=4 * exact.std() / found["ess"] ** 0.5)
    assert found["sd"] == pytest.approx(exact.std(), rel=4 / found["ess"] ** 0.5)
    assert (fit.method, fit.approximate) == ("fsp", False) and fit.report.lost <= 1e-6


def test_a_populations_prior_is_the_one_that_paths_have():
    """Uniform correlations and half-t spreads, checked through the change of variables."""
    model = MODEL.replace(variability=[{"names": ["k", "g"], "log_cov": [[0.1, 0], [0, 0.1]]}])
    own = Coordinates(Problem(model, "k", torch.device("cpu")))
    points = torch.randn(3, 5, generator=torch.Generator().manual_seed(0)).double()
    values, found = own.constrained(points)
    assert own.unconstrained(values).allclose(points)
    truths = []
    for point, (*mean, a, b, c) in zip(points, values.tolist(), strict=True):
        slopes = torch.autograd.functional.jacobian(lambda x: own.constrained(x[None])[0][0], point)
        covariance = np.array([[a, b], [b, c]])
        scales = np.log(2 * np.linalg.inv(covariance).diagonal() + 2.5**-2).sum()
        density = -3 * np.linalg.slogdet(covariance)[1] - 2 * scales
        truths.append(
            density + stats.norm.logpdf(mean, np.log([10, 1]), 5).sum() + slopes.slogdet()[1].item()
        )
    assert np.ptp(found.numpy() - truths) < 1e-9


def test_variability_is_recovered_and_wins_on_held_out_cells():
    data, new = measured(VARYING, 3000), measured(VARYING, 600, seed=2)
    both = [ts.fit(model, data, ["k", "g"], sampler="map", seed=1) for model in (VARYING, MODEL)]
    found = both[0].summary()
    errors = (found["optimum"] - [1, np.log(10), 0.1]) / found["sd"]
    assert errors.abs().max() < 3.5 and both[0].converged and not both[0].undetermined
    assert both[0].log_likelihood(new) > both[1].log_likelihood(new) + 10
    assert both[0].predict([4], 500, seed=1).extrinsic["k"].log().var() == pytest.approx(
        0.1, abs=0.04
    )


def test_what_the_data_leave_open_is_named():
    model = MODEL.replace(parameters={"p": 0.5}, observations={"y": "Binomial(M, p)"})
    model = model.replace(priors={"p": "LogNormal(-0.7, 0.1)"})
    with pytest.warns(UserWarning, match=r"k and p one by one \(only k \* p\)"):
        ts.fit(model, measured(model, 2000), ["k", "p", "g"], sampler="map", seed=1)
    with pytest.warns(UserWarning, match=r"only k / g"):
        ts.fit(
            MODEL,
            measured(MODEL, 500, times=[30]),
            ["k", "g"],
            initial="stationary",
            sampler="map",
            seed=1,
        )


def test_simulation_agrees_with_the_master_equation(device):
    data = measured(VARYING, 1500)
    exact = ts.fit(VARYING, data, ["k", "g"], sampler="map", seed=1).summary()
    start = {"k": 40, "g": 0.3}
    fit = ts.fit(
        VARYING,
        data,
        ["k", "g"],
        method="simulation",
        sampler="map",
        start=start,
        seed=1,
        device=device,
    )
    found = fit.summary()
    assert fit.approximate and "approximate" in repr(fit) and not fit.warnings
    assert ((found["mean"] - exact["mean"]).abs() < exact["sd"]).all()
    assert list(found["sd"]) == pytest.approx(list(exact["sd"]), rel=0.25)


def test_simulation_takes_over_for_protein_counts():
    model = ts.Model(
        reactions=["-> M : k", "M -> : 1", "M -> M + P : burst", "P -> : 0.3"],
        parameters={"k": 30, "burst": 8, "scale": 2},
        observations={"gfp": "LogNormal(log(scale * P + 20), 0.03)"},
    )
    with pytest.warns(UserWarning, match=r"only burst \* scale"):
        fit = ts.fit(model, measured(model, 150), ["burst", "scale"], sampler="map", seed=1)
    assert fit.method == "simulation" and "too large" in repr(fit)
    assert fit.optimum["burst"] * fit.optimum["scale"] == pytest.approx(16, rel=0.08)


def test_saving_and_plotting(tmp_path):
    model = MODEL.replace(reactions=["-> M : k * dose", "M -> : g"], parameters={"dose": 1})
    data = measured(model, 600, parameters={"dose": np.repeat([1.0, 3.0], 300)})
    fit = ts.fit(model, data, "k", sampler="map", draws=50, seed=1)
    fit.save(tmp_path / "fit.nc")
    again = ts.load(tmp_path / "fit.nc")
    assert repr(again) == repr(fit) and again.report == fit.report
    pd.testing.assert_frame_equal(again.observed.to_pandas(), data.to_pandas())
    panels = again.plot("predictive").axes
    assert [axes.get_title() for axes in panels[2:4]] == ["t = 4, dose = 1", "t = 0.5, dose = 3"]


def test_a_file_of_format_version_1_opens_whole():
    fit = ts.load(Path(__file__).with_name("snapshot_fit_v1.nc"))
    assert (fit.method, fit.sampler, len(fit.observed)) == ("fsp", "map", 30)
    exact = -fit.observed["M"].sum() / (-fit.observed.times).expm1().sum()
    assert fit.optimum["k"] == pytest.approx(exact.item(), rel=1e-3)


def test_the_optimum_of_paths():
    paths = ts.simulate_paths(MODEL, 5, 20, seed=1)
    births = sum(
        (paths.columns["M"][a:b].diff() > 0).sum() for a, b in paths.offsets.unfold(0, 2, 1)
    )
    assert ts.fit(MODEL, paths, "k", sampler="map").optimum["k"] == pytest.approx(
        births.item() / 100, rel=1e-3
    )


@pytest.mark.parametrize(
    ("changes", "unknown", "message"),
    [
        ({"parameters": {"m0": 3}, "species": {"M": "m0"}}, "m0", r"Poisson\(m0\)"),
        (
            {"parameters": {"h": 3}, "reactions": ["-> M : k", "M -> : g", "-> X : h"]},
            "h",
            "no effect",
        ),
    ],
)
def test_unknowns_that_cannot_be_fitted(changes, unknown, message):
    with pytest.raises(ts.ModelError, match=message):
        ts.fit(MODEL.replace(**changes), measured(MODEL, 10), unknown)
