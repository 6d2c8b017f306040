"""Limited-memory BFGS on many independent problems at once."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

#: Points [n, coordinates] and the problems [n] that they belong to -> a value for each.
Objective = Callable[[Tensor, Tensor], Tensor]
#: The same arguments -> a guess at each point's inverse Hessian, as a function on vectors.
Preconditioner = Callable[[Tensor, Tensor], Callable[[Tensor], Tensor]]

_HISTORY, _REFRESH, _SUFFICIENT, _SHORTEST = 40, 8, 1e-4, 1e-7


@dataclass(frozen=True)
class Minima:
    points: Tensor
    values: Tensor
    converged: Tensor


def value_and_gradient(
    function: Callable[[Tensor], Tensor], points: Tensor
) -> tuple[Tensor, Tensor]:
    """Values and their gradients; infinity and zeros at a point where either is not finite."""
    with torch.enable_grad():
        points = points.detach().requires_grad_()
        values = function(points)
        (gradient,) = torch.autograd.grad(values.sum(), points)
    usable = (values.detach() + gradient.sum(-1)).isfinite()
    return values.detach().masked_fill(~usable, torch.inf), gradient.masked_fill(
        ~usable[..., None], 0
    )


def minimise(
    objective: Objective,
    starts: Tensor,
    *,
    preconditioner: Preconditioner | None = None,
    evaluations: int = 400,
    tolerance: float = 1e-8,
) -> Minima:
    """Descend from each row of `starts` until less than `tolerance` is left to gain.

    Each round evaluates one trial point of every unfinished problem, so a line search that
    backtracks holds up no other. No step moves a coordinate by more than 1.
    """
    rows = torch.arange(len(starts), device=starts.device)
    x = starts.clone()
    value, gradient = value_and_gradient(lambda trial: objective(trial, rows), x)
    found = Minima(x.clone(), value.clone(), torch.zeros_like(value, dtype=torch.bool))
    steps = x.new_zeros(len(x), _HISTORY, x.shape[1])
    changes, length = torch.zeros_like(steps), torch.ones_like(value)
    going, guess = value.isfinite(), None
    for round_ in range(evaluations):
        if not going.any():
            break
        # Finished problems leave the batch when the preconditioner is rebuilt anyway.
        if round_ % _REFRESH == 0:
            rows, x, value, gradient, steps, changes, length, going = (
                part[going] for part in (rows, x, value, gradient, steps, changes, length, going)
            )
            guess = preconditioner(x, rows) if preconditioner else None
        direction = _direction(gradient, steps, changes, guess)
        left = -(direction * gradient).sum(-1) / 2
        step = direction * (length / direction.abs().amax(-1).clamp(min=1))[:, None]
        step = step.masked_fill(~going[:, None], 0)
        trial, slope = value_and_gradient(lambda at, rows=rows: objective(at, rows), x + step)  # type: ignore[misc]
        taken = going & (trial <= value + _SUFFICIENT * (step * gradient).sum(-1))

        change = slope - gradient
        curved = taken & ((step * change).sum(-1) > 1e-10 * step.norm(dim=-1) * change.norm(dim=-1))
        for past, latest in ((steps, step), (changes, change)):
            past[curved] = torch.cat([past[curved, 1:], latest[curved, None]], 1)
        x, gradient = x + step * taken[:, None], torch.where(taken[:, None], slope, gradient)
        value = torch.where(taken, trial, value)
        # A step that met no curvature was too short, and one that was refused too long.
        length = torch.where(
            taken, torch.where(curved, 1.0, (3 * length).clamp(max=1e3)), length / 4
        )
        length = torch.minimum(length, 1 / direction.abs().amax(-1).clamp(max=1))

        stalled = length < _SHORTEST
        found.points[rows], found.values[rows] = x, value
        found.converged[rows] |= going & ((left < tolerance) | (stalled & (left < 1e4 * tolerance)))
        going = going & (left >= tolerance) & ~stalled
    return found


def _direction(
    gradient: Tensor, steps: Tensor, changes: Tensor, guess: Callable[[Tensor], Tensor] | None
) -> Tensor:
    """The two-loop recursion, with each loop as one triangular solve. Empty history is zeros."""
    products = steps @ changes.mT
    curvature = products.diagonal(dim1=-2, dim2=-1)
    triangle = products + torch.diag_embed(curvature == 0)
    first = torch.linalg.solve_triangular(triangle, steps @ gradient[..., None], upper=True)
    rest = gradient - (first * changes).sum(1)
    if guess:
        rest = guess(rest)
    else:
        scale = curvature[:, -1] / changes[:, -1].square().sum(-1)
        rest = rest * scale.nan_to_num(1.0)[:, None]
    excess = curvature[..., None] * first - changes @ rest[..., None]
    second = torch.linalg.solve_triangular(triangle.mT, excess, upper=False)
    return -(rest + (second * steps).sum(1))
