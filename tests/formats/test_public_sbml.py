"""The SBML test suite's stochastic cases, the traps, and published models."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import torchssa as ts
from tests.truth import assert_moments, last


def dsmts_misses(data, case, level, cells, seed, **options):
    """The comparisons that fall outside the suite's ranges, with Y scaled by the kurtosis."""
    expected = pd.read_csv(data / f"dsmts/{case}/{case}-results.csv")
    names = [column.removesuffix("-mean") for column in expected if column.endswith("-mean")]
    model = ts.load_model(data / f"dsmts/{case}/{case}-sbml-{level}.xml")
    cohort = ts.simulate(model, expected["time"], cells, seed=seed, record=names, **options)
    misses = []
    for name in names:
        counts = cohort[name].cpu().numpy()
        mean, sd = (expected[f"{name}-{part}"].to_numpy() for part in ("mean", "sd"))
        assert (counts[:, sd == 0] == mean[sd == 0]).all()
        counts, mean, sd = counts[:, sd > 0], mean[sd > 0], sd[sd > 0]
        if len(sd):
            z = np.sqrt(cells) * (counts.mean(0) - mean) / sd
            kurtosis = stats.kurtosis(counts, fisher=False)
            y = np.sqrt(cells / (kurtosis - 1)) * (counts.var(0, ddof=1) / sd**2 - 1)
            misses += [
                (name, *pair)
                for pair in zip(z, y, strict=True)
                if not (abs(pair[0]) < 3 and abs(pair[1]) < 5)
            ]
    return misses


def assert_passes(data, case, level, **options):
    """A correct simulator misses one case in twenty; a real error grows with the cells."""
    if dsmts_misses(data, case, level, 10_000, seed=1, **options):
        print(f"{case} {level}: rerun with ten times the cells")
        assert not dsmts_misses(data, case, level, 100_000, seed=2, **options)


@pytest.mark.parametrize("level", ["l2v4", "l3v1"])
@pytest.mark.parametrize("case", [f"{n:05}" for n in range(1, 40)])
def test_dsmts(data, case, level, device):
    assert_passes(data, case, level, device=device)


@pytest.mark.parametrize("case", ["00003", "00019", "00028", "00029", "00030", "00033", "00037"])
def test_dsmts_by_every_method(data, case, engine):
    if case == "00033" and engine["method"] == "torch":
        with pytest.raises(ts.SimulationError, match="event 'reset'"):
            assert_passes(data, case, "l3v1", **engine)
    else:
        assert_passes(data, case, "l3v1", **engine)


@pytest.mark.parametrize("index", range(19))
def test_traps(data, index, engine):
    cases = json.loads((data / "traps/cases.json").read_text())
    case = cases[index]
    assert len(cases) == 19
    options = dict(engine)
    if case["name"] == "explosion" and engine != {"method": "generated", "device": "cpu"}:
        options["max_events"] = 1_000

    def simulate():
        model = ts.load_model(data / "traps" / case["file"])
        return ts.simulate(model, case["times"], 10_000, seed=1, **options)

    if "refuse" in case:
        with pytest.raises(ts.Error) as refusal:
            simulate()
        for word in case["refuse_ids"] or ["max_events", "time t = "]:
            assert word in str(refusal.value)
    elif engine["method"] == "torch" and case["name"] in ("linear_ramp", "decaying_rate"):
        with pytest.raises(ts.SimulationError, match="changes smoothly with time"):
            simulate()
    else:
        cohort = simulate()
        for name, moments in case["expected"].items():
            assert_moments(last(cohort, name), moments["mean"], moments["variance"])


#: file, end time, the rough firings of one path that its source lists, and any remedy it needs.
PUBLISHED = [
    ("vilar2002_oscillator", 200, 5.5e5, {}),
    ("elowitz2000_repressilator", 600, 1.8e5, {}),
    ("gardner2000_toggle", 50, 1.5e4, {"system_size": 1}),
    ("cao2013_schlogl", 10, 3e2, {"boundary": ["ES"]}),
    ("proctor2005_hsp90", 100, 5e6, {}),
    ("proctor2008_p53", 36000, 7.5e6, {}),
    ("proctor2010_uchl1", 3600, 4e5, {}),
    ("locke2005_clock", 96, 2e3 * 100, {"system_size": 100}),
    ("kholodenko2000_mapk", 9000, 3e4, {"system_size": 1}),
    ("yi2003_gprotein", 600, 6e5, {"boundary": ["L"]}),
    ("multistate", 10, 2e4, {}),
    ("multisite2", 10, 2.6e5, {}),
    ("egfr_net", 10, 2.6e6, {}),
]


@pytest.mark.parametrize(
    ("name", "end", "firings", "remedy"), PUBLISHED, ids=[p[0] for p in PUBLISHED]
)
def test_published_models(data, name, end, firings, remedy, device):
    def simulate(**options):
        model = ts.load_model(data / f"models/{name}.xml", **options)
        cells = int(np.clip(2e6 / firings, 2, 500))
        return ts.simulate(model, np.linspace(0, end, 5), cells, seed=1, device=device)

    for keyword in remedy:
        with pytest.raises(ts.Error, match=f"{keyword}="):
            simulate()
    cohort = simulate(**remedy)
    assert firings / 2 < cohort.events.double().mean() < firings * 2
    for law in cohort.model.conservation_laws():
        total = sum(weight * cohort[species] for species, weight in law.items())
        assert torch.equal(total, total[:, :1].expand_as(total))


def test_the_smoothed_hog1_measurements_follow_the_published_curve(data, tmp_path):
    (tmp_path / "model.toml").write_text(f"""
        species = {{ X = 0 }}
        derived = {{ seen = "nuclear / 0.403422" }}
        [inputs.nuclear]
        file = '{data.resolve() / "hog1_nuclear/hog1_nuclear.csv"}'
        where = {{ nacl_M = 0.4 }}
        value = "mean"
        time_scale = 60
        interpolate = "rbf"
    """)
    times = np.arange(0, 1500, 10.0)
    smooth = ts.simulate(ts.load_model(tmp_path / "model.toml"), times, 1)["seen"][0].numpy()
    s = np.maximum(0, times - 55.09466971325969)
    u = -np.expm1(-6.094509227679889e-3 * s) * np.exp(
        -1.679176848801883e-3 / 0.44096887973322170 * s
    )
    published = (u / (1 + 46.51137270724188 * u)) ** 5.890086837674720 / 1.0727183838607e-10
    # The published curve's own squared residuals sum to 0.0861 over all 87 points.
    assert np.mean((smooth - published) ** 2) < 0.0861 / 35
