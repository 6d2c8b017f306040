"""Latent-force fits: one with intervals, a batch beside plain gpytorch, and ranking.

python experiments/benchmarks/regulator.py [device]
"""

import os
import sys
import warnings
from pathlib import Path

import gpytorch
import torch
from timing import fastest, header, machine, row

import torchssa as ts
from torchssa.gp.rebuild import inputs_of

sys.path.append(str(Path(__file__).parents[1]))
from regulator_sets import study_set

P53 = Path(os.environ.get("TORCHSSA_DATA", "../shared/data")) / "p53"
DEVICE = sys.argv[1] if sys.argv[1:] else "cpu"


class Plain(gpytorch.models.ExactGP):
    def __init__(self, inputs, readings):
        super().__init__(inputs, readings, gpytorch.likelihoods.GaussianLikelihood())
        self.mean, self.kernel = ts.gp.LatentForceMean(3), ts.gp.LatentForceKernel(3)

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


def plain_fit(data):
    """The same three starts and starting means, by L-BFGS on exact solves with checks off."""
    inputs, readings = inputs_of(data)
    for decay, length in ((5, 0.2), (20, 0.12), (1.2, 0.33)):
        model = Plain(inputs[:, :2], readings).double()
        model.kernel.initialize(decay=decay / 18, length=length * 18)
        model.mean.initialize(baseline=data.values[:, 0])
        model.likelihood.noise = 0.05
        marginal = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        optimiser = torch.optim.LBFGS(
            model.parameters(), max_iter=120, max_eval=120, tolerance_grad=1e-4 / len(readings),
            line_search_fn="strong_wolfe",
        )  # fmt: skip

        def loss(model=model, marginal=marginal):
            model.zero_grad()
            value = -marginal(model(*model.train_inputs), readings)
            value.backward()
            return value

        with (
            gpytorch.settings.debug(False),
            gpytorch.settings.lazily_evaluate_kernels(False),
            gpytorch.settings.fast_computations(False, False, False),
        ):
            try:
                optimiser.step(loss)
            except RuntimeError:
                continue


def main():
    machine()
    warnings.simplefilter("ignore")
    data = ts.gp.read_expression(P53 / "p53_mas5_5genes.csv", where={"dose_gy": 5})
    anchor = {"p21": {"D": 0.8, "S": 1}}

    def p53(seed):
        fit = ts.gp.fit(data, anchor, seed=seed, device=DEVICE)
        return fit, fit.kinetics, fit.activity()

    runs = fastest(*(lambda seed=seed: p53(seed) for seed in range(6)), repeats=1)
    print("p53 with intervals, seeds 0 to 5:", *(f"{seconds:.2f}" for seconds, _ in runs), "s")
    values, sds = (P53 / f"p53_mas5_array_{part}.csv.gz" for part in ("values", "sds"))
    ((reading, array),) = fastest(lambda: ts.gp.read_expression(values, sd=sds), repeats=2)
    ((ranking, _),) = fastest(lambda: runs[0][1][0].rank(array, device=DEVICE), repeats=3)
    print(f"{len(array.genes):,} probes: read in {reading:.2f} s, ranked in {ranking:.3f} s\n")

    sets = [study_set(number) for number in range(200)]
    timings = fastest(
        lambda: [plain_fit(one) for one in sets[:6]],
        *(
            lambda m=m: ts.gp.fit(sets, "g1", method=m, ess=0, device=DEVICE)
            for m in ("default", "GP")
        ),
        repeats=2,
    )
    plain = timings[0][0] / 6
    header("optima of the study", "ms a set", "ratio")
    row("a loop of ExactGP fits", f"{1e3 * plain:.0f}", 1)
    for method, (seconds, _) in zip(("default", "GP"), timings[1:], strict=True):
        row(f"{method}, 200 as a batch", f"{5 * seconds:.1f}", f"{plain * 200 / seconds:.0f}")


if __name__ == "__main__":
    main()
