import pickle

import numpy as np
import pytest

import torchssa as ts
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import symbol

GENE = {"reactions": ["Off <-> On : k_on, 1", "On -> On + M : 5"], "parameters": {"k_on": 2}}
VARYING = {"names": ["k_on"], "median": [2], "log_cov": [[1]]}
POINTS = {"times": [0, 1, 2], "values": [1, 2, 3], "interpolate": "linear"}


def test_reactions():
    model = ts.Model(
        reactions=["bind: 2P + P <-> 2 * D : 6, k", "0 -> P := k * D", "D -> ∅ : 1"],
        species={"P": 5, "D": 4},
        parameters={"k": 0.5},
    )
    assert [r.name for r in model.reactions] == ["bind", "bind (backward)", "-> P", "D ->"]
    assert [r.change for r in model.reactions[:2]] == [{"P": -3, "D": 2}, {"P": 3, "D": -2}]
    values = {symbol(n): np.float64(v) for n, v in {**model.species, **model.parameters}.items()}
    assert evaluate([r.propensity for r in model.reactions], values) == [6 * 10, 0.5 * 6, 2, 4]


def test_values_by_name():
    model = ts.Model(
        reactions=["A + B -> C : k2"],
        species={"A": "100 * k1", "B": "Poisson(3)"},
        parameters={"k2": "2 * k1", "k1": 0.29},
    )
    assert model.species == {"A": 29, "B": "Poisson(3)", "C": 0}
    assert model.parameters == {"k2": 0.58, "k1": 0.29}


def test_a_declared_t_is_not_time():
    model = ts.Model(species={"t": 3}, derived={"both": "t + time()"})
    assert ts.simulate(model, [10], 1)["both"].item() == 13


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"paramters": {}}, "Did you mean 'parameters'"),
        ({"reactions": "A -> B : 1"}, "reactions: expected a list"),
        ({"reactions": ["A => B : 1"]}, "with '->' and ':'"),
        ({"reactions": ["A -> B : kon"]}, "reaction 'A -> B : kon'.*Did you mean 'k_on'"),
        ({"reactions": ["A <-> B : 1"]}, "two rates"),
        ({"reactions": ["0.5 A -> B : 1"]}, "whole number"),
        ({"reactions": ["A B -> : 1"]}, "'A B' is not a species"),
        ({"reactions": ["99 A -> B : 1"]}, "at most 20"),
        ({"reactions": ["k_on -> B : 1"]}, "both the species and the parameters"),
        ({"reactions": []}, "no species"),
        ({"species": {"Of": 1}}, "Did you mean 'Off'"),
        ({"species": {"=cmd()": 1}}, "cannot be a name"),
        ({"species": {"M": 1.5}}, "'M' is 1.5"),
        ({"species": {"M": -1}}, "'M' is -1"),
        ({"species": {"M": True}}, "finite number"),
        ({"species": {"M": 10**400}}, "finite number"),
        ({"species": {"M": "Poison(3)"}}, "Did you mean 'Poisson'"),
        ({"parameters": {"k_on": -2}}, "'Off -> On': its rate constant is -2"),
        ({"parameters": {"k_on": float("nan")}}, "finite number"),
        ({"parameters": {"k_on": "Normal(1, 2)"}}, "under 'variability'"),
        ({"parameters": {"k_on": "a", "a": "k_on"}}, "circle"),
        ({"derived": {f"d{j + 1}": f"d{j} * d{j}" for j in range(40)} | {"d0": "M"}}, "at most"),
        ({"inputs": {"u": {"formla": "t"}}}, "Did you mean 'formula'"),
        ({"inputs": {"u": {"formula": "M * t"}}}, "depends on the species 'M'"),
        ({"inputs": {"u": {"formula": "t", "adds": "m"}}}, "Did you mean 'M'"),
        ({"inputs": {"u": {"file": "u.csv"}}}, "TOML models only"),
        ({"inputs": {"u": POINTS | {"formula": "t"}}}, "no meaning"),
        ({"inputs": {"u": POINTS | {"interpolate": "liner"}}}, "Did you mean 'linear'"),
        ({"inputs": {"u": POINTS | {"values": [1]}}}, "3 times and 1 values"),
        ({"inputs": {"u": POINTS | {"times": [0, 2, 1]}}}, "1 follows 2"),
        ({"variability": [VARYING | {"names": ["kon"]}]}, "Did you mean 'k_on'"),
        ({"variability": [VARYING | {"logcov": 1}]}, "Did you mean 'log_cov'"),
        ({"variability": [VARYING | {"median": [0]}]}, "above zero"),
        ({"variability": [VARYING | {"log_cov": [[-1]]}]}, "not positive semi-definite"),
        ({"variability": [VARYING | {"median": [1, 2]}]}, "1 x 1"),
        ({"variability": [VARYING, VARYING]}, "listed twice"),
        ({"events": [{"when": "t > 1", "set": {"kon": 1}}]}, "Did you mean 'k_on'"),
        ({"events": [{"when": 5, "set": {"M": 1}}]}, "such as 't >= 5'"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(ts.ModelError, match=message):
        ts.Model(**GENE | change)


def test_replace_merges_values_and_leaves_the_original():
    hog1 = ts.load_model("hog1")
    changed = hog1.replace(parameters={"c3": 0.2}, species={"RSC": 40})
    assert changed.parameters == {**hog1.parameters, "c3": 0.2}
    assert changed.variability[0].median.tolist() == [40, 20]
    assert hog1 == ts.load_model("hog1") != changed
    with pytest.raises(ts.ModelError, match="Did you mean 'STL1'"):
        hog1.replace(species={"Stl1": 3})
    with pytest.raises(AttributeError, match="replace"):
        hog1.species = {}


def test_a_model_is_independent_of_what_it_was_made_from():
    parameters = {"k_on": 2}
    model = ts.Model(**GENE | {"parameters": parameters})
    parameters["k_on"] = model.sections["parameters"]["k_on"] = 9
    assert pickle.loads(pickle.dumps(model)).parameters == {"k_on": 2}
