from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import torchssa as ts
from experiments.regulator_sets import respond, study_set

GRID = np.linspace(0, 12, 241)


def first_activity(fit):
    curve = fit.activity(GRID).query("replicate == 1")["median"]
    return lambda t: np.interp(t, GRID, curve)


def test_kinetics_and_activity_solve_to_the_predicted_expression(p53_fit):
    solved = respond(first_activity(p53_fit), GRID, *(p53_fit.kinetics[rate] for rate in "BSD"))
    predicted = p53_fit.predict(GRID).query("replicate == 1")
    np.testing.assert_allclose(predicted["median"], solved.ravel(), rtol=2e-3)
    rows = torch.tensor([[6.0, 3, 0]], dtype=torch.float64)
    own = predicted.query("gene == 'p21' and time == 6")["median"].item()
    assert p53_fit.model(rows).mean.item() == pytest.approx(own, rel=1e-5)


@pytest.mark.parametrize("method", ["default", "GP"])
def test_the_anchor_only_rescales(method):
    one, two = (ts.gp.fit(study_set(1), {"g2": {"S": s}}, method=method, ess=20) for s in (1, -2))
    np.testing.assert_allclose(two.kinetics["S_lower"], -2 * one.kinetics["S_upper"])
    np.testing.assert_allclose(two.activity()["lower"], one.activity()["upper"] / -2)


def test_p53s_known_targets_lead_the_array(p53_fit, data, device):
    values, sds = (data / f"p53/p53_mas5_array_{part}.csv.gz" for part in ("values", "sds"))
    ranks = p53_fit.rank(ts.gp.read_expression(values, sd=sds), device=device)
    known = pd.read_csv(data / "p53/p53_reference_kinetics.csv")["probe"]
    assert len(ranks) == 22_283 and ranks["score"].notna().all()
    assert known.isin(ranks.index[:20]).all()


def test_ranking_is_weighted_least_squares(p53_fit):
    decay, times = np.geomspace(0.05, 5, 25)[12], GRID[::20]
    response = respond(first_activity(p53_fit), times, [0], [1], [decay])[0]
    noise = np.random.default_rng(0).standard_normal(13)
    rows = [30 + 2 * response + noise, 900 - response + noise, 0 * noise + 0.1, noise * np.nan]
    rows[0][5] = np.nan
    array = ts.gp.Expression(["up", "down", "flat", "none"], ["1"] * 13, times, np.array(rows))
    ranks = p53_fit.rank(array)
    line = stats.linregress(np.delete(response, 5), np.delete(rows[0], 5))
    assert (
        list(ranks.index) == ["up", "flat", "down", "none"] and abs(ranks["score"]["flat"]) < 1e-3
    )
    expected = [
        line.slope / line.stderr * np.sqrt(9 / 10),
        line.intercept * decay,
        line.slope,
        decay,
    ]
    assert list(ranks.loc["up"][:4]) == pytest.approx(expected, rel=0.01)
    loose = p53_fit.rank(replace(array, variances=torch.full((4, 13), 100.0)), "opposite")
    assert loose["score"].iloc[0] == pytest.approx(np.sqrt(13 * response.var()) / 10, rel=0.01)
    with pytest.raises(ts.DataError, match="unknown replicate '4'"):
        p53_fit.rank(replace(array, replicates=["4"] * 13))


def test_the_activity_drives_a_cohort(p53_fit):
    B, S, D = p53_fit.kinetics.loc["p21", ["B", "S", "D"]]
    model = ts.Model(
        reactions=["-> M := max(0, B + S * f)", "M -> : D"],
        species={"M": "Poisson(B / D)"},
        parameters={"B": B, "S": S, "D": D},
        inputs={"f": p53_fit.as_input(replicate=2)},
    )
    means = ts.simulate(model, [2, 6, 12], 1000, seed=1)["M"].double().mean(0).numpy()
    expected = p53_fit.predict([2, 6, 12], genes="p21").query("replicate == 2")["median"]
    assert (abs(means - expected) < 4 * np.sqrt(expected / 1000)).all()


def test_times_outside_the_data_are_refused(p53_fit):
    with pytest.raises(ts.DataError, match="time 13 is outside"):
        p53_fit.activity([1, 13])
    with pytest.raises(ts.DataError, match="which replicate"):
        p53_fit.as_input()


@pytest.mark.parametrize(
    ("method", "ess"), [("default", 20), ("default", 0), ("GPtanh", 1), ("GP", 1)]
)
def test_saving_and_plotting(method, ess, tmp_path):
    data = replace(study_set(1), genes=["=a/b", "$x^$", "007"], variances=torch.zeros(3, 6))
    fit = ts.gp.fit(data, method=method, ess=ess)
    fit.save(tmp_path / "fit.nc")
    again = ts.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(again.kinetics, fit.kinetics)
    pd.testing.assert_frame_equal(again.predict(noise=True), fit.predict(noise=True))
    assert repr(again) == repr(fit)
    fit.save(tmp_path / "fit.csv")
    assert list(pd.read_csv(tmp_path / "fit.csv")["gene"]) == ["'=a/b", "$x^$", "007"]
    for kind, panels in (("activity", 1), ("genes", 3), ("kinetics", 3)):
        figure = again.plot(kind)
        figure.canvas.draw()
        assert len(figure.axes) == panels


def test_a_file_of_format_version_1_opens_whole():
    fit = ts.load(Path(__file__).with_name("regulator_v1.nc"))
    assert fit.anchor == {"g1": {"D": 1, "S": 1}}
    # The set is made again here, and exp differs in its last bit between processors.
    np.testing.assert_allclose(fit.data.values, study_set(1).values, rtol=0, atol=1e-14)
    fresh = ts.gp.fit(fit.data, fit.anchor, ess=0)
    np.testing.assert_allclose(fit.activity()["median"], fresh.activity()["median"], atol=1e-3)
    assert fit.activity()["upper"].notna().all() and len(fit.draws["decay"]) == 40
