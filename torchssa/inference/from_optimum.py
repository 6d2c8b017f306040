"""From the optimum of a likelihood that integrates the cells out, to a posterior."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from torchssa.data.measurements import Measurements
from torchssa.inference.checkpoint import Checkpoint
from torchssa.inference.coordinates import Coordinates
from torchssa.inference.identifiability import undetermined
from torchssa.inference.optimum import Optimum
from torchssa.inference.posterior import Observed, Posterior
from torchssa.inference.report import Report
from torchssa.inference.running import run_chains
from torchssa.inference.sampler import Sampler
from torchssa.inference.settings import Settings
from torchssa.inference.shared_blocks import SharedSteps
from torchssa.inference.state import Block, State
from torchssa.likelihoods.protocol import Integrated
from torchssa.model.model import Model

#: The defaults. The draws are those of all chains together.
CHAINS, WARMUP, DRAWS, LEAST_ESS = 4, 100, 2_400, 1_000


def posterior_from(
    optimum: Optimum,
    model: Model,
    likelihood: Integrated,
    coordinates: Coordinates,
    observed: Observed | Measurements,
    report: Report,
    settings: Settings,
    checkpoint: Checkpoint | None = None,
    more_blocks: Sequence[Block] = (),
) -> Posterior:
    best = coordinates.constrained(optimum.point[None])[0]
    stopped = "The optimiser did not settle. Try other values in start=, or more restarts=."
    report = replace(
        report,
        doubts=(
            *report.doubts,
            *[stopped]
            * (not optimum.converged and (settings.sampler == "map" or report.approximate)),
        ),
        undetermined=undetermined(optimum.information.cpu().numpy(), coordinates.labels),
        optimum=dict(zip(coordinates.names, best[0].tolist(), strict=True)),
    )

    def result(rows: Tensor, _: object = None, warmup: int = 0) -> Posterior:
        draws = {
            n: own.to(settings.device).contiguous()
            for n, own in zip(coordinates.names, rows.unbind(2), strict=True)
        }
        return Posterior(
            model,
            draws,
            {},
            observed,
            settings.seed,
            settings.sampler,
            warmup,
            settings.thin,
            report,
        )

    generator = torch.Generator(best.device).manual_seed(settings.seed)
    chains = settings.chains or CHAINS
    draws = settings.draws or -(-DRAWS // chains)

    def near(count: int, spread: float) -> Tensor:
        white = best.new_empty(count, best.shape[1]).normal_(generator=generator)
        return coordinates.constrained(optimum.point + spread * white @ optimum.root.T)[0]

    if settings.sampler == "map":
        return result(near(chains * draws, 1).unflatten(0, (chains, draws)))
    state = state_without_cells(likelihood, coordinates, best.expand(chains, -1), generator)
    # Chains start dispersed, but not where a curved ridge has fallen far below the Gaussian.
    peak = state.fit.sum(1)
    for spread in (0.01, 0.1, 0.4, 1.2):
        trial = near(chains, spread)
        fit = state.log_likelihood(trial)
        kept = (fit.sum(1) > peak - 10 - 2 * best.shape[1])[:, None]
        state.shared, state.fit = trial.where(kept, state.shared), fit.where(kept, state.fit)
    steps = SharedSteps(state, coordinates, (optimum.point, optimum.root))
    return run_chains(
        Sampler(state, [steps, *more_blocks], settled=True).attach(checkpoint),
        settings,
        WARMUP,
        draws,
        result,
        LEAST_ESS,
        retries=2,
    )


def state_without_cells(
    likelihood: Integrated, coordinates: Coordinates, values: Tensor, generator: torch.Generator
) -> State:
    nothing = values.new_zeros(len(values), 0, likelihood.units)
    moments = nothing[..., 0], nothing[..., :0]
    return State(likelihood, coordinates.names, values, nothing, *moments, generator)
