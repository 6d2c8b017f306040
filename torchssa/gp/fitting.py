"""Fitting a regulator's activity and its targets' kinetics, to one data set or to many at once."""

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, overload

import torch
from torch import Tensor

from torchssa.data.expression import Expression
from torchssa.gp import paper
from torchssa.gp.anchors import Anchor, parse_anchor, scale_gene
from torchssa.gp.curvature import gauss_newton
from torchssa.gp.default import Density
from torchssa.gp.design import Design, Units, joined, lay_out
from torchssa.gp.requirements import check_fittable
from torchssa.gp.result import RegulatorFit
from torchssa.gp.sampling import sample
from torchssa.likelihoods.optimise import minimise
from torchssa.model import checks
from torchssa.model.errors import DataError, within
from torchssa.simulation.arguments import whole
from torchssa.simulation.progress import progress_bar
from torchssa.simulation.resources import usable_device
from torchssa.simulation.threads import one_thread

METHODS = ("default", *paper.WARPS)

#: The numbers in one start of all the sets that are fitted together.
_BATCH = {"cpu": 2**19, "cuda": 2**23}
_THREADED = 2**17


@overload
def fit(data: Expression, anchor: Any = None, **options: Any) -> RegulatorFit: ...
@overload
def fit(data: Sequence[Expression], anchor: Any = None, **options: Any) -> list[RegulatorFit]: ...
def fit(  # type: ignore[misc]
    data: Expression | Sequence[Expression],
    anchor: str | Mapping[str, Mapping[str, float]] | None = None,
    *,
    method: str = "default",
    restarts: int | None = None,
    ess: int = 200,
    variances: bool = True,
    seed: int | None = None,
    device: str | torch.device = "cpu",
    progress: bool | None = None,
) -> RegulatorFit | list[RegulatorFit]:
    """Infer the activity that drives the genes of `data`. A list of sets gives a list of fits.

    `anchor` gives known decay rates, and one gene's sensitivity, as {"p21": {"D": 0.8, "S": 1}};
    by default the gene that responds most clearly has S = 1. The default method samples its
    posterior until every rate has `ess` effective draws; `ess=0` stops any method at the optimum.
    `variances=False` leaves the data's own variances out.
    """
    method = checks.choice(method, "method", METHODS)
    restarts = None if restarts is None else whole(restarts, "restarts", 1, 1_000)
    ess, chosen = whole(ess, "ess", 0, 4_000), usable_device(device)
    generator = torch.Generator(chosen).manual_seed(whole(seed or 0, "seed", 0))
    many = isinstance(data, list | tuple)
    sets, anchors, designs, shapes = [], [], [], defaultdict(list)
    given: Any = data if many else [data]
    for index, one in enumerate(given):
        with within(f"data set {index}") if many else nullcontext():
            check_fittable(one, method)
            sets.append(one if variances and method == "default" else one.without_variances())
            anchors.append(parse_anchor(anchor, one.genes))
            known = {gene: entry["D"] for gene, entry in anchors[-1].items() if "D" in entry}
            designs.append(lay_out(sets[-1], known))
        shapes[designs[-1].shape].append(index)

    fits: dict[int, RegulatorFit] = {}
    with progress_bar("fitting", len(sets), progress) as show, torch.no_grad():
        for alike in shapes.values():
            size = max(1, _BATCH.get(chosen.type, 1) // _problem(designs[alike[0]], method).cost)
            for batch in (alike[first : first + size] for first in range(0, len(alike), size)):
                problem = _problem(joined([designs[index] for index in batch], chosen), method)
                with one_thread(len(batch) * problem.cost < _THREADED):
                    found = _fit_batch(
                        problem,
                        [(sets[index], anchors[index]) for index in batch],
                        restarts,
                        ess,
                        generator,
                        lambda done: show(len(fits) + done),
                    )
                fits.update(zip(batch, found, strict=True))
    results = [fits[index] for index in range(len(sets))]
    _warn(results, many)
    return results if many else results[0]


def _problem(design: Design, method: str) -> Density | paper.Likelihood:
    return Density(design) if method == "default" else paper.Likelihood(design, method)


def _fit_batch(
    problem: Density | paper.Likelihood,
    sets: list[tuple[Expression, Anchor]],
    restarts: int | None,
    ess: int,
    generator: torch.Generator,
    report: Callable[[float], None],
) -> list[RegulatorFit]:
    optima, converged = _optimise(problem, restarts, generator)
    if isinstance(problem, Density):
        # With room for draws whose length scale is far shorter.
        problem = problem.trimmed(problem.parameters(optima)[0]["length"] / 2)
    best = {name: values[:, 0].cpu() for name, values in problem.named(optima).items()}
    for (data, anchor), clearest in zip(sets, problem.signal(optima).argmax(1), strict=True):
        if scale_gene(anchor) is None:
            anchor.setdefault(data.genes[clearest], {})["S"] = 1.0

    rows = torch.arange(len(sets), device=optima.device)
    drawn: list[tuple[dict[str, Tensor], float]] = [({}, torch.nan)] * len(sets)
    if ess and isinstance(problem, Density):
        genes = rows.new_tensor([data.genes.index(scale_gene(anchor)) for data, anchor in sets])
        drawn = sample(problem, optima, genes, ess, generator, report)
    elif ess and isinstance(problem, paper.Likelihood):
        each = (problem[row].draws(optima[row], generator) for row in rows[:, None])
        drawn = [({name: v[0].cpu() for name, v in draws.items()}, torch.nan) for draws in each]
    report(len(sets))

    fits = []
    for index, ((data, anchor), (draws, size)) in enumerate(zip(sets, drawn, strict=True)):
        units = Units.of(data)
        optimum = units.restore({name: values[index] for name, values in best.items()})
        method = getattr(problem, "method", "default")
        settled = bool(converged[index]) and not size < ess / 2
        fits.append(
            RegulatorFit(
                data,
                method,
                anchor,
                problem.design.terms,
                optimum,
                units.restore(draws),
                size,
                settled,
            )
        )
    return fits


def _optimise(
    problem: Density | paper.Likelihood, restarts: int | None, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Each set's best point [sets, 1, coordinates] over all starts, and whether it converged."""
    starts = problem.starts()
    count = restarts or starts.shape[1]
    extra = starts[:, :1].repeat(1, max(0, count - starts.shape[1]), 1)
    extra += 0.5 * torch.empty_like(extra).normal_(generator=generator)
    # The optimiser passes the same rows until some of them finish.
    part: Any = functools.lru_cache(1)(lambda rows: problem[rows // count])

    def preconditioner(points: Tensor, rows: Tensor) -> Callable[[Tensor], Tensor]:
        return gauss_newton(part(rows), points[:, None]).covariance_times

    found = minimise(
        lambda points, rows: part(rows).objective(points[:, None])[:, 0],
        torch.cat([starts[:, :count], extra], 1).flatten(0, 1),
        preconditioner=preconditioner if isinstance(problem, Density) else None,
        evaluations=600,
    )
    values, best = found.values.view(-1, count).min(1)
    if not values.isfinite().all():
        raise DataError("the model gives these readings no finite likelihood. Check their values.")
    best += count * torch.arange(len(best), device=best.device)
    return found.points[best, None], found.converged[best]


def _warn(fits: list[RegulatorFit], many: bool) -> None:
    troubled = [(index, found) for index, one in enumerate(fits) if (found := one.complaint)]
    if troubled:
        index, complaint = troubled[0]
        where = f"{len(troubled)} of {len(fits)} fits need care. Data set {index}: " if many else ""
        warnings.warn(where + complaint, stacklevel=3)
