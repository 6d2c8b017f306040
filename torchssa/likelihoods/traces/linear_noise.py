"""The linear-noise Kalman filter. Its equations run compiled, or on tensors where a gradient or
the hidden counts are wanted."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchssa.likelihoods.protocol import Values
from torchssa.likelihoods.traces import equations as named
from torchssa.likelihoods.traces import layout as at
from torchssa.likelihoods.traces.base import TraceLikelihood
from torchssa.likelihoods.traces.equations import Equations
from torchssa.model.evaluation import Evaluator
from torchssa.model.expression import Expr, symbols
from torchssa.model.timing import CLOCK
from torchssa.simulation import native, resources
from torchssa.simulation.formulas import Formulas
from torchssa.simulation.threads import in_threads

#: Steps are this share of the fastest time scale at first, and are halved while that matters.
_PACE, _FINEST, _ERROR = 0.25, 1e-3, 0.01
_DRIVEN = [named.TARGET, named.KEEP, named.TAKE, named.AHEAD, CLOCK, named.END, named.TOTAL]


class LinearNoiseFilter(TraceLikelihood):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.pace, self._drawn = _PACE, self._resolve.random & self.model.species.keys()
        self._equations = own = Equations(self.model, self.laws, self._drawn)
        for column, law in enumerate(self.laws.values()):
            if law.distribution == "LogNormal":
                self.readings[:, column] = self.readings[:, column].log()
        actions = _actions(own)
        state = {name: None for action in actions for name in action}
        inside = symbols(*(value for action in actions for value in action.values()))
        started = [name for name in own.mean if own.begin[name] is name]
        self._names = [n for n in inside if n not in (*_DRIVEN, *own.readings, *state)] + started
        order = dict.fromkeys([*_DRIVEN, *own.readings, *self._names, *state])
        rows = {name: row for row, name in enumerate(order)}
        placed = [{rows[name]: value for name, value in action.items()} for action in actions]
        self._rows, self._formulas = len(rows), Formulas(rows, placed, at.LANES, quick=True)

    def log_density(self, values: Values) -> Tensor:
        known, shape = self._known(values), (self.chains_of(values), self.units)
        if torch.is_grad_enabled() and any(own.requires_grad for own in known.values()):
            *_, (_, last) = self._on_tensors(self._equations, known)
            found = last[named.TOTAL].expand(shape)
        else:
            found = self._compiled(torch.stack([known[n].expand(shape) for n in self._names]))
        return found.nan_to_num(-torch.inf, -torch.inf, -torch.inf)

    def review(self, values: Values, roughly: bool = False) -> bool:
        before, first = self.pace, {name: own[:1].detach() for name, own in values.items()}
        coarse = self.log_density(first)
        while self.pace > _FINEST:
            self.pace /= 2
            fine = self.log_density(first)
            gaps = (fine - coarse).abs().nan_to_num(0, 1)
            if gaps.mean() < _ERROR * (1 + roughly * 0.01 * fine.nan_to_num(0, 0, 0).abs().mean()):
                self.pace *= 2
                break
            coarse = fine
        return before != self.pace

    def hidden(self, values: Values, draws: int, generator: torch.Generator) -> Tensor:
        """By the smoother of Rauch, Tung and Striebel."""
        own, found = Equations(self.model, self.laws, self._drawn, tracked=True), []

        def gathered(known: dict[Expr, Tensor], rows: list[list[Expr]]) -> Tensor:
            entries = [known[name].expand(1, self.units)[0] for row in rows for name in row]
            return torch.stack(entries, -1).view(self.units, len(rows), -1)

        parts = [[name] for name in own.mean], own.covariance
        steps = [
            [gathered(known, part) for known in pair for part in parts]
            + [gathered(pair[0], own.carried)]
            for pair in self._on_tensors(own, self._known(values))
        ]
        mean, covariance = steps[-1][2:4]
        laws = [
            mean.new_tensor([[law.get(name, 0)] for name in self.model.species])
            for law in own.conserved
        ]
        for step in reversed(range(len(steps))):
            if step < len(steps) - 1:
                (ahead, spread, *_, carried), (_, _, here, within, _) = steps[step + 1], steps[step]
                gain = (
                    within
                    @ carried.mT
                    @ torch.linalg.pinv(spread.nan_to_num(0, 0, 0), 1e-12, hermitian=True)
                )
                mean, covariance = (
                    here + gain @ (mean - ahead),
                    within + gain @ (covariance - spread) @ gain.mT,
                )
            sd = covariance.diagonal(dim1=1, dim2=2).clamp(min=0).sqrt()[..., None]
            drawn = mean + sd * mean.new_empty(*mean.shape[:2], draws).normal_(generator=generator)
            # A Gaussian would give a single gene a second copy.
            for weights in laws:
                drawn = drawn.fmin((weights * mean).sum(1, keepdim=True).clamp(min=0) / weights)
            found.append(drawn)
        return torch.stack(found[::-1]).permute(3, 2, 0, 1).clamp(min=0)

    def _known(self, values: Values) -> dict[Expr, Tensor]:
        return self.resolved(values) | {named.PACE: self.times.new_tensor(self.pace)}

    def _compiled(self, values: Tensor) -> Tensor:
        """`values` is [names, chains, cells]."""
        out, formulas = np.empty(values.shape[1:]), self._formulas
        arrays = {at.VALUES: values, at.TIMES: self.times, at.READINGS: self.readings}
        shared = {field: own.detach().cpu().contiguous().numpy() for field, own in arrays.items()}
        shared |= {at.OUT: out, at.HOOK_REALS: formulas.reals, at.HOOK_INTS: formulas.ints}
        kernel = native.routine("torchssa.likelihoods.traces.kernel")

        def run(first: int, last: int) -> None:
            job, work = (
                np.zeros(at.FIELDS, np.int64),
                torch.zeros(self._rows, at.LANES, dtype=torch.float64),
            )
            job[: at.VALUES] = (
                first,
                last,
                out.size,
                self.units,
                *self.readings.shape[:2],
                len(values),
            )
            job[[at.WORK, at.HOOK]] = work.data_ptr(), formulas.address
            job[list(shared)] = [array.ctypes.data for array in shared.values()]
            kernel(job.ctypes.data)

        shares = max(
            1, min(resources.cores(), out.size * len(self.times) // 5_000, out.size // at.LANES)
        )
        cuts = [out.size * share // shares for share in range(shares + 1)]
        in_threads([functools.partial(run, *pair) for pair in itertools.pairwise(cuts)])
        return torch.from_numpy(out).to(self.device)

    def _on_tensors(
        self, own: Equations, known: dict[Expr, Tensor]
    ) -> Iterator[tuple[dict[Expr, Tensor], ...]]:
        """Every variable before and after each step's readings."""
        actions = [(action, Evaluator(action.values(), self.device)) for action in _actions(own)]
        stages = self.times.new_tensor(at.STAGES)

        def act(index: int) -> None:
            known.update(zip(actions[index][0], actions[index][1](known), strict=True))

        act(at.BEGIN)
        for time, readings in zip(self.times, self.readings, strict=True):
            known.update(zip([named.TARGET, *own.readings], [time, *readings], strict=True))
            act(at.AIM)
            for _ in range(at.MOST_STEPS):
                if not (known[CLOCK] < time).any():
                    break
                act(at.PLAN)
                for stage in stages:
                    known.update(zip((named.KEEP, named.TAKE, named.AHEAD), stage, strict=True))
                    act(at.STAGE)
                act(at.ARRIVE)
            known[named.TOTAL] = torch.where(known[CLOCK] < time, -torch.inf, known[named.TOTAL])
            before = dict(known)
            for column in range(len(readings)):
                act(at.UPDATE + column)
            yield before, dict(known)


def _actions(own: Equations) -> list[named.Action]:
    return [own.begin, own.aim, own.plan, own.stage, own.arrive, *own.updates]
