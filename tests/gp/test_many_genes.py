"""The moves that the sampler makes only for many genes leave the posterior as it is."""

import numpy as np
import pytest
import torch

import torchssa as ts
from experiments.regulator_sets import coverage, drawn_set
from torchssa.gp.default import Density
from torchssa.gp.design import lay_out
from torchssa.gp.gene_steps import step_genes
from torchssa.gp.joint import FrozenJoint, Joint


def density_of(genes, scattered=False):
    data = drawn_set(2, genes, 2, 5, spread=0.7).data
    if scattered:
        keep = (torch.arange(10) + torch.arange(genes)[:, None]) % 5 < 3
        data.values[~keep] = torch.nan
    return Density(lay_out(data, {"g1": 0.5}))


def records_of(density, chains):
    noise = torch.randn(1, chains, density.size + 2 * density.terms, generator=seeded()).double()
    noise[..., : density.size] = density.starts()[:, :1] + 0.1 * noise[..., : density.size]
    return noise


def seeded():
    return torch.Generator().manual_seed(0)


def centred_energy(joint, records):
    """The energy of the records themselves, which no map changes."""
    points = joint.points(records)
    energy, again = joint(points)
    torch.testing.assert_close(again, records)
    # The map is triangular in the weights, so one nudge of each gives its determinant.
    nudges = torch.eye(points.shape[-1]).double()[joint.density.size :]
    slopes = [((joint(points + nudge)[1] - again) * nudge).sum(-1) for nudge in nudges]
    return energy + torch.stack(slopes).log().sum(0)


@pytest.mark.parametrize("scattered", [False, True])
def test_a_frozen_map_has_the_same_posterior(scattered):
    density = density_of(4, scattered)
    assert (density.design.times.shape[2] > 1) == scattered
    records, frozen = records_of(density, 3), (density, density.values, density.starts()[:, :1])
    torch.testing.assert_close(
        centred_energy(FrozenJoint(*frozen), records),
        centred_energy(Joint(density, density.values), records),
    )


def test_gene_steps_match_a_genes_posterior_on_a_grid():
    density, chains = density_of(2), 400
    record = records_of(density, 1)
    record[..., density.size - 2 : density.size] = 1.5
    axes = (-4, 4), (-0.4, 2.2), (-4, 4)
    grid = torch.cartesian_prod(*(torch.linspace(*ends, 44).double() for ends in axes))
    points = record[..., : density.size].repeat(1, len(grid), 1)
    points[..., 3:6] = grid
    values, scores = density.parameters(points, wide=True)
    expression = density.expression(values, density.named(record)["coefficients"])
    misfit = density.warp(values).misfit(density.values, expression, density.present).sum(-1)
    weights = (-misfit - density.gene_priors(points, values, scores).sum(-1))[0].softmax(0)
    mean = weights @ grid
    sd = (weights @ (grid - mean) ** 2).sqrt()

    records, generator = record.repeat(1, chains, 1), seeded()
    for _ in range(25):
        records = step_genes(density, records, density.values, generator)
    drawn = records[0, :, 3:6]
    assert ((drawn.mean(0) - mean).abs() < 4 * sd / chains**0.5).all()
    # The standard error of an sd, allowing for a kurtosis of 5.
    np.testing.assert_allclose(drawn.std(0), sd, rtol=4 / chains**0.5)


def test_many_genes_converge_and_cover(monkeypatch):
    monkeypatch.setattr("torchssa.gp.sampling._GENES_TO_FREEZE", 12)
    truth = drawn_set(0, 12, 1, 8, spread=0.7)
    fit = ts.gp.fit(truth.data, ess=30)
    assert fit.ess >= 30 and not fit.complaint
    assert np.mean(list(coverage(fit, truth).values())) >= 0.95 - 3 * np.sqrt(0.05 * 0.95 / 12)
