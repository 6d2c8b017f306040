import torch

from torchssa.likelihoods.optimise import minimise


def test_each_problem_reaches_its_own_minimum_past_undefined_places(device):
    centres = torch.tensor([0.5, 1, 2, 30, -1], dtype=torch.float64, device=device)

    def rosenbrock(points, rows):
        x, y = points.T
        return (x.log() - centres[rows].log()) ** 2 + 100 * (y - x.log() ** 2) ** 2

    found = minimise(rosenbrock, centres.new_full((5, 2), 0.1), tolerance=1e-12)
    assert found.converged.tolist() == [True] * 4 + [False] and found.values[4].isinf()
    assert found.points[:4, 0].allclose(centres[:4], rtol=1e-4)
