"""What `fit` promises besides the right distribution, and what a `Posterior` does."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib import pyplot
from scipy import stats
from torch.utils._python_dispatch import TorchDispatchMode

import torchssa as ts
from experiments import calibration
from torchssa.inference.problem import Problem
from torchssa.inference.sampler import Sampler
from torchssa.inference.starts import start_state
from torchssa.likelihoods.paths import PathLikelihood

MODEL = ts.Model(
    reactions=["-> M : k", "M -> : g"],
    parameters={"g": 1, "unused": 1},
    variability=[{"names": ["k"], "median": [10], "log_cov": [[0.2]]}],
    priors={"g": torch.distributions.Gamma(2.0, 2.0)},
)


@pytest.fixture(scope="module")
def paths():
    return ts.simulate_paths(MODEL, 10, 200, seed=1)


@pytest.fixture(scope="module")
def posterior(paths):
    return ts.fit(MODEL, paths, ["g", "k"], chains=8, seed=1)


def test_intervals_cover_and_ranks_are_flat():
    """A small version of the calibration experiment."""
    ranks = pd.DataFrame(
        [calibration.ranks_of("both", seed, draws=100, warmup=100) for seed in range(25)]
    )
    inside = ((ranks > 0.05) & (ranks < 0.95)).sum()
    assert (stats.binom.cdf(inside, len(ranks), 0.9) > 1e-3).all()
    assert (ranks.apply(lambda column: stats.kstest(column, "uniform").pvalue) > 1e-3).all()


def test_a_seed_repeats_a_fit_and_leaves_torch_as_it_was(paths, posterior):
    before = torch.get_rng_state()
    assert ts.fit(MODEL, paths, ["g", "k"], chains=8, seed=1)["g"].equal(posterior["g"])
    assert torch.get_rng_state().equal(before)


def test_a_fit_that_has_not_converged_says_so(paths):
    with pytest.warns(UserWarning, match=r"has not converged.*R-hat.*Raise warmup="):
        short = ts.fit(MODEL, paths, ["g", "k"], chains=1, draws=10, warmup=0, seed=1)
    assert not short.converged and "has not converged" in repr(short)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unknown": ["G"]}, "Did you mean 'g'"),
        ({"unknown": ["M"]}, "does not vary"),
        ({"unknown": ["unused"]}, "no effect"),
        ({"unknown": []}, "empty"),
        ({"start": {"g": -1}}, "outside its Gamma prior"),
        ({"start": {"k_": 1}}, "Did you mean 'k'"),
        ({"sampler": "batmhh"}, "Did you mean 'batmh'"),
        ({"chains": 10**9}, "GB of memory"),
    ],
)
def test_bad_arguments(paths, options, message):
    with pytest.raises(ts.Error, match=message):
        ts.fit(MODEL, paths, **{"unknown": ["g"]} | options)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"g": "Lognormal(0, 1)"}, "Did you mean 'LogNormal'"),
        ({"g": "Gamma(1)"}, r"write Gamma\(concentration, rate\)"),
        ({"g": "Normal(0, -1)"}, "scale must be above zero"),
        ({"k": "Gamma(1, 1)"}, "takes a LogNormal prior"),
        ({"gg": "Gamma(1, 1)"}, "Did you mean 'g'"),
    ],
)
def test_bad_priors(priors, message):
    with pytest.raises(ts.ModelError, match=message):
        MODEL.replace(priors=priors)


class NoTransfers(TorchDispatchMode):
    """Fails on each operation that, on a card, copies to or from the host or waits for it."""

    WAITING = (
        "_local_scalar_dense",
        "nonzero",
        "equal",
        "_linalg_check_errors",
        "lift_fresh",
        "masked_select",
        "unique",
    )

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.__name__.split(".")[0]
        assert name not in self.WAITING, name
        if name.startswith("index") and isinstance(args[1], list):
            assert all(index is None or index.dtype != torch.bool for index in args[1])
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("blocks", ["adaptive_blocks", "batmh_blocks"])
def test_an_iteration_never_waits_for_the_device(blocks, device):
    model = ts.Model(
        reactions=["A <-> B : a * u, b", "-> P := v * A / (K + A) * where(t > t0, 2, 1)"],
        parameters={"a": 1, "v": 3, "K": 2, "t0": 1},
        inputs={"u": {"times": [0, 2], "values": [1, 2], "interpolate": "linear"}},
        variability=[{"names": ["A", "b"], "median": [9, 1], "log_cov": 0.1 * np.eye(2)}],
        priors={"a": "Gamma(1, 1)", "t0": "Uniform(0, 2)", "v": "HalfCauchy(5)"},
    )
    paths = ts.simulate_paths(model, 2, 6, seed=1).hide("B")
    problem = Problem(model, ["a", "v", "K", "t0", "A"], torch.device(device))
    likelihood = PathLikelihood(model, paths, problem.shared, problem.varying, problem.device)
    state = start_state(problem, likelihood, {}, 4, 1)
    sampler = Sampler(state, getattr(problem, blocks)(state))
    sampler.warm_up(60, lambda _: None)
    before = state.shared
    with NoTransfers():
        for _ in range(9):
            sampler.iterate(gain=0.1)
    assert not state.shared.equal(before)


def test_prediction_with_and_without_variability(posterior):
    means = posterior.summary()["mean"]
    mean = math.exp(means["mu[k]"] + means["Sigma[k,k]"] / 2) / means["g"]
    extrinsic = mean**2 * math.expm1(means["Sigma[k,k]"])
    split = posterior.variance([12], 50_000, seed=1).loc["M", 12]
    # A variance from n cells has a relative standard error of sqrt((kurtosis - 1) / n), here 1%.
    np.testing.assert_allclose(split, [mean, mean + extrinsic, mean, extrinsic], rtol=0.05)
    for homogenise, variance in ((False, mean + extrinsic), (True, mean)):
        counts = posterior.predict([12], 50_000, homogenise=homogenise, seed=1)["M"].double()
        assert (counts.mean(), counts.var()) == pytest.approx((mean, variance), rel=0.05)
    assert not posterior.predict([1], parameters={"k": 0})["M"].any()


def test_held_out_cells_are_scored(posterior):
    new = ts.simulate_paths(MODEL, 10, 10, seed=9)
    at_truth = ts.log_likelihood(MODEL, new).item()
    assert posterior.log_likelihood(new, draws=20).item() == pytest.approx(at_truth, abs=2)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_files_open_here_and_in_arviz(posterior, tmp_path):
    posterior.save(tmp_path / "fit.nc")
    loaded = ts.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.summary(), posterior.summary())
    assert loaded.cells["k"].equal(posterior.cells["k"]) and loaded.model.priors == MODEL.priors
    assert loaded.observed.counts["M"].equal(posterior.observed.counts["M"])
    import arviz  # here, since two processes that import it at once can trip over its cache

    opened = arviz.summary(arviz.from_netcdf(tmp_path / "fit.nc"), round_to="none")
    np.testing.assert_allclose(opened["ess_bulk"], posterior.summary()["ess"])
    posterior.save(tmp_path / "fit.csv")
    assert pd.read_csv(tmp_path / "fit.csv")["name"].tolist() == ["g", "mu[k]", "Sigma[k,k]"]


@pytest.mark.parametrize(("kind", "panels"), [("marginals", 3), ("traces", 3), ("predictive", 1)])
def test_plots(posterior, kind, panels):
    figure = posterior.plot(kind)
    figure.canvas.draw()
    assert len(figure.axes) == panels
    pyplot.close(figure)
