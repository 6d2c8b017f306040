"""Each documented limit refuses what is past it, and large models below the limits work."""

import gc

import numpy as np
import pytest
from scipy import linalg, stats

import torchssa as ts
from experiments.benchmarks.feature_models import relay, sbml_of
from torchssa.formats import files, grids
from torchssa.formats.sbml import support
from torchssa.model import checks, inputs, syntax


def points(count, kind):
    curve = {"times": np.arange(count), "values": np.ones(count), "interpolate": kind}
    return {"reactions": ["-> X : u"], "inputs": {"u": curve}}


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"reactions": ["X -> : 1"] * 100_001}, "at most 100,000 entries"),
        ({"reactions": ["+".join(f"X{j}" for j in range(100_001)) + " -> : 1"]}, "100,000 species"),
        ({"reactions": ["X -> := " + "X**" * 101 + "X"]}, "at most 100 levels"),
        ({"reactions": ["21 X -> : 1"]}, "at most 20 molecules"),
        ({"reactions": ["-> 1000001 X : 1"]}, "at most 1,000,000"),
        ({"reactions": ["X -> : 1"], "species": {"X": 2**52 + 2}}, "the limit is 2"),
        (points(2_001, "rbf"), "2,000 points"),
    ],
)
def test_models(sections, message):
    with pytest.raises(ts.ModelError, match=message):
        ts.Model(**sections)
    assert gc.isenabled()


def test_the_terms_of_a_call_and_the_points_of_an_input(monkeypatch):
    monkeypatch.setattr(syntax, "MAX_SIZE", 50)
    with pytest.raises(ts.ModelError, match="at most 50 terms"):
        ts.Model(reactions=[f"X -> := min({', '.join(f'X + {j}' for j in range(20))})"])
    monkeypatch.setattr(inputs, "MAX_POINTS", 50)
    with pytest.raises(ts.ModelError, match="1 to 50 times"):
        ts.Model(**points(51, "step"))


@pytest.mark.parametrize("read", [ts.load_model, ts.read_snapshots])
def test_a_file_is_refused_by_its_size(tmp_path, read):
    with (tmp_path / "huge.txt").open("w") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(ts.Error, match="limit of 200 MB"):
        read(tmp_path / "huge.txt")


def test_the_columns_of_a_table(tmp_path):
    (tmp_path / "t.csv").write_text("time" + ",x" * grids.MAX_COLUMNS + "\n0,1\n")
    with pytest.raises(ts.DataError, match="100,000 columns"):
        ts.read_snapshots(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [(checks, "MAX_ENTRIES", "at most 3 species"), (support, "MAX_OPERANDS", "at most 3 names")],
)
def test_sbml_is_refused_before_libsbml_reads_it(tmp_path, monkeypatch, module, limit, message):
    (tmp_path / "m.xml").write_text(sbml_of(relay(4)))
    assert len(ts.load_model(tmp_path / "m.xml").reactions) == 4
    monkeypatch.setattr(module, limit, 3)
    monkeypatch.delattr(support, "libsbml")
    with pytest.raises(ts.ModelError, match=message):
        ts.load_model(tmp_path / "m.xml")


def test_thousands_of_species_are_not_too_many_candidate_laws():
    lines = [f"A + X{j} <-> C{j} : 1, 2" for j in range(2_600)]
    laws = ts.Model(reactions=[*lines, "P + Q -> R + S : 1"]).conservation_laws()
    assert laws[0] == {"A": 1} | {f"C{j}": 1 for j in range(2_600)}
    assert laws[1] == {"X0": 1, "C0": 1} and len(laws) == 1 + 2_600 + 4


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        (relay(42), "at most 40 species"),
        ({"reactions": ["A0 -> : 1"], "species": {"A0": 10**9}}, "over 1,000,000 states"),
        ({"reactions": ["-> X : 100", "X -> Y : 1", "Y -> A0 : 1"]}, "too large.*band"),
    ],
)
def test_state_spaces(sections, message):
    with pytest.raises(ts.ModelError, match=message):
        ts.distribution(ts.Model(**sections), [10], "A0")


def test_a_promoter_of_many_states():
    ring = [f"G{j} -> G{(j + 1) % 30} : 2" for j in range(30)]
    found = ts.distribution(ts.Model(reactions=ring, species={"G0": 1}), [17], "G3")
    exact = linalg.expm(34 * (np.roll(np.eye(30), 1, 1) - np.eye(30)))[0, 3]
    assert found[0, 1] == pytest.approx(exact, abs=1e-7)


def test_a_count_in_the_thousands_is_found_by_long_steps_and_then_solved_exactly():
    model = ts.Model(reactions=["-> X : 2000", "X -> : 1"])
    found = ts.distribution(model, [30], tolerance=1e-4)[0].numpy()
    assert np.abs(found - stats.poisson.pmf(np.arange(len(found)), 2000)).sum() / 2 < 1e-4
