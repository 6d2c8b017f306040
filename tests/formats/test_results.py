import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
import xarray as xr

import torchssa as ts

AWKWARD = ts.Model(
    name="µ: awkward",
    reactions=["-> time : k * u", "time -> cell : g", "cell -> events : 1"],
    species={"cell": "Poisson(3)"},
    parameters={"g": 1},
    inputs={"u": {"times": [0, 1], "values": [1, 2], "interpolate": "linear"}},
    derived={"half": "time / 2"},
    variability=[{"names": ["k"], "distribution": torch.distributions.Gamma(4.0, 1.0)}],
)


@pytest.fixture(scope="module")
def cohort():
    given = {"parameters": {"g": torch.linspace(1, 2, 30)}, "initial": {"events": 5}}
    return ts.simulate(AWKWARD, [0, 0.1, 2], seed=2**64 - 1, **given)


def assert_same(found, expected):
    assert found.species == expected.species and found.seed == expected.seed
    xr.testing.assert_identical(found.to_xarray(), expected.to_xarray())
    assert [found[name].dtype for name in found] == [expected[name].dtype for name in expected]


def test_a_run_can_be_repeated_from_its_file(cohort, tmp_path):
    cohort.save(tmp_path / "c.nc")
    loaded = ts.load(tmp_path / "c.nc")
    assert_same(loaded, cohort)
    assert_same(ts.simulate(**loaded.arguments), cohort)
    loaded.save(tmp_path / "c.nc")
    with xr.open_dataset(tmp_path / "c.nc") as dataset:
        assert dataset.attrs["format_version"] == 1
        assert dataset.attrs["torchssa_version"] == ts.__version__
    with pytest.raises(ts.SimulationError, match="k came from Gamma"):
        ts.simulate(ts.load_model(tmp_path / "c.nc"), [1])


def test_a_file_of_format_version_1_opens_whole():
    cohort = ts.load(Path(__file__).with_name("cohort_v1.nc"))
    assert (cohort.seed, cohort.run.method, cohort.times.tolist()) == (1, "generated", [0, 100])
    assert cohort.model.parameters["c8"] == 1.5 and len(cohort.model.reactions) == 12
    assert cohort["RSC"][:, 0].equal(cohort.extrinsic["RSC"])
    assert cohort.arguments["parameters"]["c3"].tolist() == [0.1, 0.2, 0.3]
    assert cohort.species == ["STL1", "RSC"] and cohort.events.min() > 0


def test_csv_is_the_table(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr("torchssa.formats.results._CSV_ROWS_AT_ONCE", 20)
    cohort.save(tmp_path / "c.CSV")
    table = pd.read_csv(tmp_path / "c.CSV")
    pd.testing.assert_frame_equal(table, cohort.to_pandas(), rtol=1e-15)


@pytest.mark.skipif(os.name == "nt", reason="limits the size of files")
def test_a_full_disk_leaves_the_old_file_whatever_is_written(tmp_path):
    """In a process of its own, which HDF5 would crash. The limits fall in its headers and data."""
    names = ["c.csv", "c.nc", "c.pdf", "c.png", "c.pt", "c.svg", "c.tsv", "s.nc"]
    for name in names:
        (tmp_path / name).write_text("old")
    script = """
import resource, torch, torchssa as ts
from pathlib import Path
from torchssa.formats.checkpoints import write_checkpoint
from torchssa.formats.writing import write_table
from torchssa.plots.figures import save_figure
model = ts.load_model("telegraph")
cohort, summary = ts.simulate(model, range(50), 2000), ts.summarise(model, range(50), 20)
figure, table = summary.plot("M"), cohort.to_pandas()
writes = [(size, cohort.save, "c.nc") for size in (0, 100, 1000, 4000, 9000, 200_000, 2_000_000)]
writes += [(size, summary.save, "s.nc") for size in (0, 3000, 20_000)]
writes += [(3000, cohort.save, "c.csv"), (3000, lambda path: write_table(table, path), "c.tsv")]
writes += [(3000, lambda path: write_checkpoint(path, {"key": torch.ones(9000)}), "c.pt")]
writes += [(3000, lambda path: save_figure(figure, path), f"c.{s}") for s in ("png", "pdf", "svg")]
for size, write, name in writes:
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, -1))
    try:
        write(Path(name))
    except ts.DataError as error:
        print(error)
"""
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "") and done.stdout.count("File too large") == 16
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == dict.fromkeys(
        names, "old"
    )


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a hidden file is left")
def test_a_killed_writer_leaves_nothing(tmp_path):
    script = """
import os, pathlib
from torchssa.formats.files import replacing
with replacing(pathlib.Path("c.csv")) as partial:
    partial.write_text("half")
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -9
    assert not list(tmp_path.iterdir())


def test_bad_destinations_and_sources(cohort, tmp_path):
    for name, message in (("c.txt", "must end in .nc or .csv"), ("no/c.nc", "does not exist")):
        with pytest.raises(ts.DataError, match=message):
            cohort.save(tmp_path / name)
    file = tmp_path / "c.nc"
    for attributes, message in (
        ({}, "not a result"),
        ({"torchssa_version": "9", "format_version": 99}, "Upgrade"),
    ):
        xr.Dataset(attrs=attributes).to_netcdf(file, engine="h5netcdf")
        with pytest.raises(ts.DataError, match=message):
            ts.load(file)
    cohort.save(file)
    packing = {"half": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}}
    xr.load_dataset(file).to_netcdf(file, engine="h5netcdf", encoding=packing)
    with pytest.raises(ts.DataError, match="rescaled"):
        ts.load(file)
    cohort.save(file)
    file.write_bytes(file.read_bytes()[:3000])
    with pytest.raises(ts.DataError, match="damaged"):
        ts.load(file)


def test_paths_and_a_posterior_of_format_version_1_open_whole():
    paths, posterior = (
        ts.load(Path(__file__).with_name(f"{k}_v1.nc")) for k in ("paths", "posterior")
    )
    assert (paths.t_end, paths.offsets.tolist()) == (2, [0, 7, 26, 35, 54])
    assert paths.conditions["dose"].tolist() == [1, 1, 2, 2] and paths.extrinsic["k"].shape == (4,)
    assert ts.log_likelihood(posterior.model, paths).item() == pytest.approx(12.8920894)
    assert list(posterior) == ["g", "mu[k]", "Sigma[k,k]"] and posterior.cells["k"].shape == (
        2,
        5,
        4,
    )
    assert posterior["g"][1, 4].item() == 0.6658543738454427
    assert posterior.observed.counts["X"].equal(paths.at(posterior.observed.times)["X"])
    assert (posterior.seed, posterior.sampler, posterior.warmup) == (1, "adaptive", 10)
