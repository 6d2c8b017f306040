"""Tables over a hidden total give the same likelihood as the sums that they stand for."""

import pytest
import torch

import torchssa as ts
from experiments.benchmarks.feature_models import receptor
from torchssa.likelihoods.count_tables import SmoothTable
from torchssa.likelihoods.paths import PathLikelihood


@pytest.mark.parametrize(
    ("law", "smooth"),
    [
        ("k_bind * Free", True),
        ("k_bind * 1e4 * Free**2 / (2e7 + Free**2)", True),
        ("k_bind * Free * where(Free == 3000, 2, 1)", False),
        ("k_bind * Free * (1 + sin(Free / 50) / 2)", False),
    ],
)
def test_a_total_in_the_thousands(law, smooth):
    sections = receptor(5_000)
    sections["reactions"][0] = f"Free <-> Bound := {law}, k_off * Bound"
    model = ts.Model(**sections)
    data = ts.simulate_paths(model, 5, 3, seed=1).hide("Free")
    tabulated, direct = (
        PathLikelihood(model, data, ["k_bind"], ["Free"], torch.device("cpu")) for _ in range(2)
    )
    beyond = torch.tensor([-1, 0, 1, 255, 256, 257, 1_000, 2_990, 4_321, 6_000]).double()[:, None]
    values = {"k_bind": beyond.new_tensor([[2e-3]]), "Free": direct.cells.least + beyond}
    tabulated.review(values), direct.review(values, sampling=False)
    ((table, _),) = tabulated._slots._tables.values()
    assert isinstance(table, SmoothTable) == smooth
    found, exact = tabulated.log_density(values), direct.log_density(values)
    assert exact[2:].isfinite().all() and exact[0].isinf().all()
    torch.testing.assert_close(found, exact, rtol=0, atol=1e-4)
