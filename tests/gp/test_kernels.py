import itertools
import unittest

import gpytorch
import mpmath
import numpy as np
import pytest
import torch
from gpytorch.test.base_kernel_test_case import BaseKernelTestCase

import torchssa as ts
from torchssa.gp import ACTIVITY, BasisKernel, LatentForceKernel, LatentForceMean

# D_i, D_j, t, s, length, k_xf, k_xx
REFERENCE = [
    (1e-9, 1e-9, 5, 3, 2, 3.2060250459376456, 8.4873970044010925),
    (5e-5, 5e-5, 5, 3, 2, 3.2056782263865368, 8.4855309172703658),
    (0.001, 0.05, 18, 7, 1.5, 2.6295970289337454, 1.4675223126240301e1),
    (0.8, 0.3, 4, 6, 2, 1.8163364227252053e-1, 1.7376364795203229),
    (1, 1, 12, 12, 3, 8.5499296468407813e-1, 8.5499296281219792e-1),
    (10, 0.5, 2, 3, 2, 7.3839600401726978e-2, 1.3317854423230706e-1),
    (40, 40, 6, 5, 2, 1.9710163214846362e-2, 4.8667444659651543e-4),
    (500, 0.001, 9, 10, 2, 1.5560424147646024e-3, 5.3846374412326038e-3),
    (5e5, 5e5, 5, 4, 2, 1.5576031237428183e-6, 3.1152031322825043e-12),
]


def covariances(first, second, t, s, length, device="cpu"):
    """The kernel, and (k_xf, k_xx)."""
    kernel = LatentForceKernel(2).double().to(device)
    kernel.decay, kernel.length = [first, second], length
    rows = torch.tensor([[t, 0], [s, ACTIVITY], [s, 1]], dtype=torch.float64, device=device)
    return kernel, kernel(rows).to_dense()[0, 1:]


@pytest.mark.parametrize("case", REFERENCE)
def test_reference_values(case, device):
    assert covariances(*case[:5], device)[1].tolist() == pytest.approx(case[5:], rel=1e-11, abs=0)


def by_quadrature(first, second, t, s, length):
    """k_xx as one integral over the lag u - v, whose weight has a closed form."""
    first, second, t, s, length = map(mpmath.mpf, (first, second, t, s, length))

    def integrand(lag):
        low, high, total = max(0, lag), min(t, s + lag), first + second
        top = mpmath.exp(-first * (t - high) - second * (s + lag - high) - (lag / length) ** 2)
        return top * -mpmath.expm1(-total * (high - low)) / total

    near = [k * length for k in (-8, -2, 2, 8)]
    near += [t - s + k / rate for k in (-40, -4, 4, 40) for rate in (first, second)]
    return mpmath.quad(integrand, sorted({-s, 0, t - s, t, *(c for c in near if -s < c < t)}))


@pytest.mark.parametrize("seed", range(24))
def test_values_and_gradients_at_any_rate_and_length(seed):
    rng = np.random.default_rng(seed)
    first, second = 10 ** rng.uniform(-10, 6, 2) if seed % 2 else 10 ** rng.uniform(-9, -3, 2)
    length, t = 10 ** rng.uniform(-3, 5), rng.uniform(0.1, 18)
    s = abs(t + min(length, t) * rng.uniform(-1, 1))
    kernel, values = covariances(first, second, t, s, length)
    values[1].backward()
    with mpmath.workdps(30):
        step = mpmath.mpf(1) + mpmath.mpf("1e-13")
        truth = by_quadrature(first, second, t, s, length)
        by_decay = (by_quadrature(first * step, second, t, s, length) / truth - 1) / (step - 1)
        by_length = (by_quadrature(first, second, t, s, length * step) / truth - 1) / (step - 1)
    assert values[1].item() == pytest.approx(float(truth), rel=1e-9, abs=0)
    slopes = [(raw.grad[0] / values[1]).item() for raw in (kernel.raw_decay, kernel.raw_length)]
    assert slopes == pytest.approx([float(by_decay), float(by_length)], abs=1e-8)


def test_everything_is_finite_at_extremes(device):
    rows = torch.cartesian_prod(torch.tensor([-1, 0, 1e-9, 1, 1e4]), torch.tensor([-1.0, 0, 1]))
    for first, second, length in itertools.product([1e-100, 1, 1e100], repeat=3):
        kernel = covariances(first, second, 1, 1, length**0.3, device)[0]
        matrix = kernel(rows.double().to(device)).to_dense()
        matrix.sum().backward()
        assert matrix.isfinite().all() and matrix.allclose(matrix.T, atol=0, rtol=1e-9)
        assert all(parameter.grad.isfinite().all() for parameter in kernel.parameters())


def test_the_basis_approximates_the_exact_kernel(device):
    kernels = LatentForceKernel(2, start=3), BasisKernel(2, 12, pinned=False, start=3)
    rows = torch.cartesian_prod(*map(torch.tensor, ([3, 4.5, 9, 15], [-1.0, 0, 1], [0.0, 1])))
    for kernel in kernels:
        kernel.double().to(device).initialize(decay=[0.8, 0.01], length=2.5)
        kernel.sensitivity.data[1] = -0.4
    exact, low_rank = (kernel(rows.double().to(device)).to_dense() for kernel in kernels)
    assert (exact - low_rank).abs().max() < 4e-4 * exact.max()
    assert not exact[0::2, 1::2].any()
    kernels[1].pinned = True
    assert kernels[1](rows.double().to(device), diag=True)[0] < 1e-25


def test_inputs_that_name_no_gene_or_leave_the_span_are_refused():
    with pytest.raises(ts.ModelError, match=r"second column is 0\.5"):
        LatentForceMean(2)(torch.tensor([[1, 0.5]]))
    with pytest.raises(ts.ModelError, match="from time 0 to 2"):
        BasisKernel(1, 2)(torch.tensor([[3.0, 0]])).to_dense()


def test_it_combines_with_other_kernels():
    own = gpytorch.kernels.RBFKernel(active_dims=[0])
    rows = torch.tensor([[1.0, 0], [2, 1]])
    parts = LatentForceKernel(2)(rows).to_dense() + own(rows).to_dense()
    assert (LatentForceKernel(2) + own)(rows).to_dense().allclose(parts)


class TestLatentForceKernel(unittest.TestCase, BaseKernelTestCase):
    kind, arguments = LatentForceKernel, (3,)

    def create_kernel_no_ard(self, **options):
        kernel = self.kind(*self.arguments, **options)
        kernel.decay = torch.linspace(0.2, 2, kernel.decay.numel()).view_as(kernel.decay)
        return kernel

    def rows(self, *shape):
        """Any column may become the time, the gene or a label."""
        return torch.randint(3, shape, generator=torch.Generator().manual_seed(0)).float()

    def create_data_no_batch(self):
        return self.rows(50, 10)

    def create_data_single_batch(self):
        return self.rows(2, 3, 2)

    def create_data_double_batch(self):
        return self.rows(3, 2, 50, 2)


class TestBasisKernel(TestLatentForceKernel):
    kind, arguments = BasisKernel, (3, 4.0)
