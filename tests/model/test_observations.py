import pickle

import pytest

import torchssa as ts
from torchssa.model.description import describe
from torchssa.model.expression import TIME, symbols

BASE = ts.Model(
    reactions=["-> M : k"],
    parameters={"k": 2, "sigma": 1},
    inputs={"bleach": {"formula": "exp(-t)"}},
    derived={"twice": "2 * M"},
)


def test_inputs_and_derived_quantities_are_written_out():
    law = BASE.replace(observations={"M": "Normal(twice * bleach, sigma)"}).observations["M"]
    assert law.distribution == "Normal"
    assert {found.value for found in symbols(*law.args)} == {"M", "sigma", TIME.value}


def test_a_name_that_only_an_observation_uses_can_vary():
    model = BASE.replace(
        observations={"y": "Poisson(scale * M)"},
        variability=[
            {"names": ["scale"], "median": [3], "log_cov": [[0.1]]},
            {"names": ["M", "k"], "median": [5, 2], "log_cov": [[1, 0], [0, 1]]},
        ],
    )
    assert model.varying == ("scale", "M", "k")
    assert BASE.varying == ()
    assert BASE.replace(parameters={"p": 0.5}, observations={"y": "Binomial(M, p)"}).observations


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("y", "2 * M", "needs a distribution"),
        ("y", 3, "needs a distribution"),
        ("y", "Gauss(M, 1)", "unknown distribution"),
        ("y", "Normal(M)", r"Normal\(mean, sd\)"),
        ("y", "Normal(M, sigm)", "Did you mean 'sigma'"),
        ("k", "Poisson(M)", "named as a parameter"),
        ("a b", "Poisson(M)", "cannot be a name"),
        *((axis, "Poisson(M)", "not a measurement") for axis in ("time", "cell", "replicate")),
    ],
)
def test_faults(name, text, message):
    with pytest.raises(ts.ModelError, match=f"observation '{name}'.*{message}"):
        BASE.replace(observations={name: text})


def test_files_and_description(tmp_path):
    path = tmp_path / "m.toml"
    path.write_text('reactions = ["-> M : 1"]\n[observations]\ny = "Poisson(M)"\n')
    model = ts.load_model(path)
    assert "Observations\n  y ~ Poisson(M)" in describe(model)
    ts.simulate(model, [1], 2, seed=1, method="torch").save(tmp_path / "c.nc")
    for same in (ts.load_model(tmp_path / "c.nc"), pickle.loads(pickle.dumps(model))):
        assert same.observations == model.observations
    assert not model.replace(observations={}).observations
