import numpy as np
import pytest
import torch
from scipy import stats

import torchssa as ts
from torchssa.gp.laplace import _Draw

WARPS = {
    ts.gp.Warp: [],
    ts.gp.LogWarp: [],
    ts.gp.AsinhWarp: [0.7, 1.5],
    ts.gp.TanhWarp: [0.5, 1, -1, -0.3, 0.2, 0.6],
}


@pytest.mark.parametrize("kind", WARPS)
def test_each_warped_density_integrates_to_one(kind):
    warp = kind(3.0).double().initialize(raw=torch.tensor(WARPS[kind], dtype=torch.float64))
    y = torch.linspace(-9, 9, 20_001, dtype=torch.float64).sinh()
    y = y.abs().unique()[1:] if kind is ts.gp.LogWarp else y
    readings = y[:, None]
    inputs = torch.tensor([[2.0, 0]], dtype=torch.float64)
    model = ts.gp.WarpedGP(inputs, readings[0], ts.gp.LatentForceKernel(1), warp).double()
    model.covar_module.sensitivity.data[0], model.likelihood.noise = 0.5, 0.2
    model.readings = readings
    assert torch.trapezoid(model.log_marginal().exp(), y).item() == pytest.approx(1, abs=1e-5)
    assert warp.inverse(warp(y)).allclose(y, rtol=1e-10, atol=1e-12)


def test_the_default_likelihood_integrates_to_one_and_has_the_stated_spread():
    likelihood = ts.gp.AsinhLikelihood().double().initialize(additive=2.0, multiplicative=0.05)
    y = torch.linspace(-40, 200, 20_001, dtype=torch.float64)
    for x, known in ((0, 0), (80, 0), (80, 9)):
        given = likelihood(y.new_tensor([x]), variances=y.new_tensor([known]))
        density = given.log_prob(y).exp()
        assert torch.trapezoid(density, y).item() == pytest.approx(1, abs=1e-8)
        variance = torch.trapezoid(density * (y - x) ** 2, y).item()
        assert variance == pytest.approx(4 + known + (0.05 * x) ** 2, rel=0.01)


def test_durbin_noise_has_its_closed_form_moments():
    y = ts.gp.durbin_noise(np.full(100_000, 5.0), 0.7, 0.3, background=2, seed=1).numpy()
    factor = stats.lognorm(0.3)
    squares = (y - y.mean()) ** 2
    assert y.mean() == pytest.approx(2 + 5 * factor.mean(), abs=4 * stats.sem(y))
    assert y.var() == pytest.approx(25 * factor.var() + 0.49, abs=4 * stats.sem(squares))


def test_the_draw_of_weights_has_the_right_gradient():
    torch.manual_seed(0)
    shapes = (2, 5, 4), (2, 5), (2, 5), (2, 4)
    parts = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(lambda *given: _Draw.apply(*given)[:2], parts)
