"""Running a sampler for as long as its chains need."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchssa.inference.posterior import Posterior
from torchssa.inference.sampler import MAX_CELL_VALUES, Sampler
from torchssa.inference.settings import Settings
from torchssa.model.errors import ModelError
from torchssa.simulation import resources

#: Unless `draws` is given, an unconverged run starts again, twice as long, this many times.
RETRIES = 3
#: A run that is this near to agreeing is made longer instead, up to this many times its length.
_NEARLY, _LONGEST = 1.06, 6


def run_chains(
    sampler: Sampler,
    settings: Settings,
    warmup: int,
    draws: int,
    result: Callable[[Tensor, Tensor, int], Posterior],
    least_ess: float = 0,
    retries: int = RETRIES,
) -> Posterior:
    """`result` takes the rows and cells of `Sampler.draw`, and the iterations before them."""
    warmup, draws = warmup if settings.warmup is None else settings.warmup, settings.draws or draws
    state, thin = sampler.state, settings.thin
    size = 16 * state.chains * draws * (len(state.names) + state.moments.covariance[0].numel())
    if size > resources.free_memory(state.shared.device):
        raise ModelError(
            f"the draws need {size / 1e9:,.1f} GB of memory. Use fewer chains or draws."
        )
    for _ in range(1 if settings.draws else 1 + retries):
        with torch.inference_mode():
            rows, cells = sampler.run(warmup, draws, thin, settings.progress)
        before = sampler.iterations - draws * thin
        while True:
            posterior = result(rows, cells, before)
            summary = posterior.summary()
            if settings.draws or (posterior.converged and summary["ess"].min() >= least_ess):
                return posterior
            if not (
                retries and (summary["r_hat"] < _NEARLY).all() and rows.shape[1] < _LONGEST * draws
            ):
                break
            with torch.inference_mode():
                more = sampler.run(0, max(4, rows.shape[1] // 2), thin, settings.progress)
            rows, cells = torch.cat([rows, more[0]], 1), torch.cat([cells, more[1]], 1)
            if cells.numel() > MAX_CELL_VALUES:
                cells, sampler.kept = cells[:, ::2], sampler.kept[::2]
        draws, warmup = 2 * draws, 2 * warmup
        sampler.forget()
    return posterior
