"""A model's master equation at given times and conditions, solved to a tolerance.

Three things limit the accuracy: the projection, the time steps and the nodes for varying rates.
`settle` refines each until it no longer matters; `solve` then leaves them as they are.
"""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from torchssa.likelihoods.master import layout as at
from torchssa.likelihoods.master.mixture import Mixture
from torchssa.likelihoods.master.signals import signals_of
from torchssa.likelihoods.master.solver import Solved, System, solve
from torchssa.likelihoods.master.space import Network, OutOfReach, Space
from torchssa.likelihoods.values import needed_names
from torchssa.model.errors import ModelError
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import TIME, Expr, symbols
from torchssa.model.model import Model

#: Operations in one time step of all conditions and nodes, past which no solve is tried.
MOST_WORK, MOST_STATES = 1e9, 1_000_000
_FINEST_LEVEL, _PROBING_LEVEL, _QUICK_STATES = 11, -5, 1_000
#: In units of the fastest rate's time: a few huge implicit steps reach the stationary law.
_SETTLING = np.array([1e2, 1e5, 1e8, 1e9, 2e9, 3e9])


@dataclass(frozen=True, eq=False)
class Solution:
    probabilities: Tensor  # [chains, conditions, nodes or 1, times, states]
    weights: Tensor  # [nodes]
    values: dict[Expr, Tensor]  # [chains, conditions, nodes, 1], or broadcast to that
    #: The probability outside the projection at each condition's last time, [chains, conditions].
    lost: Tensor
    #: Roughly how much left by each species' bound, [species].
    blame: Tensor
    fault: str | None

    def mixed(self) -> Tensor:
        """Over all cells, [chains, conditions, times, states]."""
        if self.probabilities.shape[2] == 1:
            return self.probabilities[:, :, 0]
        return torch.tensordot(self.weights, self.probabilities, ([0], [2]))


class MasterEquation:
    """Values are name -> [chains, conditions], or broadcast to that.

    `observed` are the formulas that will be read off the solution, and `ends` is each condition's
    last time.
    """

    def __init__(
        self,
        model: Model,
        observed: Iterable[Expr],
        times: np.ndarray,
        ends: np.ndarray,
        given: Collection[str],
        *,
        stationary: bool = False,
        most_work: float = MOST_WORK,
    ) -> None:
        observed = list(observed)
        self.network = Network(model, {s.value for s in symbols(*observed)} & model.species.keys())
        self.used = needed_names(model, [*observed, *self.network.formulas], given)
        self.used |= set(self.network.species)
        self.mixture = Mixture(model, self.network, self.used, given)
        behind_start = needed_names(model, self.network.symbols, given)
        self._same_seeds = behind_start.isdisjoint([*given, *self.mixture.rates])
        self.times, self._ends, self._stationary = times, torch.from_numpy(ends), stationary
        #: Counts that the projection must hold.
        self.least: Mapping[str, int] = {}
        self.most_work, self._most_states = most_work, int(min(MOST_STATES, most_work / 200))
        self.level, self.fineness, self.lost = 0, 0, 1.0
        #: Probabilities under this may come out as zero, which saves work on empty states.
        self.negligible = 1e-18
        self.space: Space | None = None

    def settle(
        self,
        given: Mapping[str, Tensor],
        tolerance: float,
        gap: Callable[[Solution, Solution], float],
        margin: float = 1,
        roughly: bool = False,
    ) -> Solution:
        """Refine for these values, and return the solution with steps a level finer.

        The lost probability ends within `tolerance`, the `gap` that finer nodes make within 1, and
        that of finer steps within `margin`. `roughly` leaves the nodes, and the bounds that hold
        the data: what passes those only lowers the likelihood of values that are far off anyway.
        """
        fixed = {name: value.detach() for name, value in given.items()}
        least = np.array([self.least.get(name, 0) for name in self.network.species], np.int64)
        if self.space is None:
            self._project(fixed, least + least // 32 + 8)
        outgrown = False
        while True:
            assert self.space
            # The longest steps show that a projection is still far too small, and soon.
            probing = outgrown and self.space.system.states > _QUICK_STATES
            levels = [_PROBING_LEVEL] * 2 if probing else [self.level, self.level + 1]
            coarse, fine = self.solve(given, *levels)
            if fine.fault:
                raise ModelError(fine.fault)
            self.lost, bounds = float(fine.lost.max()), self.space.bounds
            blame = fine.blame.numpy() / max(float(fine.blame.sum()), 1e-300)
            raised = (blame * self.lost > tolerance / 2 / len(blame)) & ~(roughly & (least > 0))
            outgrown = self.lost > 0.9 and bool(raised.any())
            if probing and not outgrown:
                continue
            if self._unseeded(fixed):
                self._project(fixed, bounds)
            elif self.lost > tolerance and raised.any():
                growth = 1.2 + 0.3 * (self.lost > 1e3 * tolerance) + 2 * self.lost
                self._project(fixed, np.where(raised, (bounds * growth).astype(int) + 4, bounds))
            elif (apart := gap(coarse, fine)) > margin and self.level < _FINEST_LEVEL:
                self.level = min(self.level + 1 + (np.inf > apart > 60 * margin), _FINEST_LEVEL)
            elif (
                self.mixture.rates
                and not roughly
                and np.inf > gap(coarse, *self.solve(fixed, self.level, finer=1)) > 1
            ):
                self.fineness += 1
            else:
                if apart > 10 * margin:
                    warnings.warn(
                        "The master equation could not be solved to the tolerance: some cells lie "
                        "so far in its tails that the log likelihood is only a rough figure.",
                        stacklevel=5,
                    )
                return fine

    def solve(self, given: Mapping[str, Tensor], *levels: int, finer: int = 0) -> list[Solution]:
        """One solution for each level of the time steps; they share the kernel's lanes."""
        assert self.space
        space, system, grid = (
            self.space,
            self.space.system,
            self.mixture.grid(self.fineness + finer),
        )
        given = {name: value[..., None, None] for name, value in given.items()}
        values, weights = self.mixture.values(given, grid), (-grid.square().sum(1) / 2).softmax(0)
        chances = self.mixture.start(given, values, self._seeds)
        names = [values[name] for name in system.signals.names]
        parts = [space.constants(values), self._ends[:, None, None], chances, *names]
        shape = np.broadcast_shapes((len(levels), 1, 1, 1), *(p.shape[:-1] for p in parts))
        self._check_work(shape[2] * shape[3])
        constants, ends, chances, *names = (
            part.expand(*shape, part.shape[-1] if part.ndim else 1).flatten(0, 3) for part in parts
        )
        start = chances.new_zeros(len(ends), system.states).index_copy(
            1, self._seed_places, chances
        )
        own = torch.cat([ends[:, :0], *names], 1)
        # What the start's own bounds leave out is shared among the species that are drawn.
        drawn = start.new_tensor([name in self.mixture.drawn for name in self.network.species])
        blame = (1 - start.detach().sum(1, keepdim=True)) * drawn / max(1, len(self.mixture.drawn))
        piled = torch.zeros_like(blame)
        if self._stationary:
            start, piled = self._settled(system, start, constants, own)
        share = weights if shape[3] > 1 else weights.new_ones(1)
        # A node far out counts for little, and costs the most.
        steps = start.new_tensor([2e-3 * 8.0**-level for level in levels]).view(-1, 1, 1, 1)
        tolerances = (steps * (share.max() / share).sqrt().clamp(max=30)).expand(shape).flatten()
        solved = solve(
            system, self.times, start, constants, own, tolerances, ends[:, 0], self.negligible
        )

        last = torch.searchsorted(torch.from_numpy(self.times), ends[:, 0].contiguous())
        held = solved.probabilities.detach()[torch.arange(len(last)), last].sum(1)
        lost = (1 - held + piled.sum(1)).view(shape) @ share
        blame = ((blame + piled + solved.losses).view(*shape, -1) * share[:, None]).sum((1, 2, 3))
        each = zip(solved.probabilities.unflatten(0, shape), lost, blame, strict=True)
        return [Solution(p, weights, values, *rest, self._fault(solved)) for p, *rest in each]  # type: ignore[call-arg]

    def _starts(
        self, given: Mapping[str, Tensor], bounds: np.ndarray
    ) -> tuple[np.ndarray, dict[Expr, Tensor]]:
        own = {name: value[..., None, None] for name, value in given.items()}
        values = self.mixture.values(own, self.mixture.grid(self.fineness))
        return self.mixture.seeds(values, bounds, self._most_states), values

    def _unseeded(self, given: Mapping[str, Tensor]) -> bool:
        """Whether these values start where none did when the projection was made."""
        assert self.space
        if self.lost <= 1e-9 or self._same_seeds:
            return False
        return not np.array_equal(self._starts(given, self.space.bounds)[0], self._seeds)

    def _project(self, given: Mapping[str, Tensor], bounds: np.ndarray) -> None:
        seeds, values = self._starts(given, bounds)
        lanes = torch.broadcast_tensors(*values.values())
        reference = {
            name: own.reshape(1, -1).numpy() for name, own in zip(values, lanes, strict=True)
        }
        bounds = np.maximum(bounds, seeds.max(0))
        self.space = Space(self.network, seeds, bounds, reference, self._most_states)
        self._seeds = torch.from_numpy(seeds).double()
        self._seed_places = torch.from_numpy(self.space.find(seeds))

    def _check_work(self, lanes: int) -> None:
        assert self.space
        system = self.space.system
        below, above = system.band
        work = system.states * (below * above + 6 * (below + above) + 20) * max(lanes, at.LANES)
        if work > self.most_work:
            raise OutOfReach(
                f"the master equation is too large: {system.states:,} states in a band of "
                f"{below + above + 1:,}, for each of {lanes:,} conditions and nodes."
            )

    def _settled(
        self, system: System, start: Tensor, constants: Tensor, own: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The stationary law under the rates at time 0, with no way out of the projection; and
        the probability that is piled against each species' bound."""
        known = dict(zip(system.signals.names, own.T, strict=True)) | {TIME: own.new_zeros(())}
        signals = evaluate(system.signals.formulas, known, own.device)
        rates = (
            constants * torch.stack([s.expand(len(own)) for s in signals], 1)[:, system.signal_of]
        )
        inside = system.moves[:, 1] >= 0
        closed = replace(
            system, moves=system.moves[inside], weights=system.weights[inside],
            signal_of=0 * system.signal_of, signals=signals_of(()),
        )  # fmt: skip
        fastest = rates.detach().amax(1, keepdim=True).clamp(min=1e-300)
        always, ends = (own.new_full((len(own),), value) for value in (np.inf, _SETTLING[-1]))
        found = solve(closed, _SETTLING, start, rates / fastest, own[:, :0], always, ends)
        law = found.probabilities[:, -1]
        law = law * (start.sum(1, keepdim=True) / law.sum(1, keepdim=True))
        source, target, channel = torch.from_numpy(system.moves[~inside]).T
        edge = (law.detach()[:, source] * (rates[:, channel] > 0)).abs()
        # The tail beyond the bound may be a good deal longer than one count.
        return law, 10 * torch.zeros_like(found.losses).index_add(1, -1 - target, edge)

    def _fault(self, solved: Solved) -> str | None:
        for control in solved.control[solved.control[:, at.FAULT] > 0][:1].tolist():
            if control[at.FAULT] == at.STUCK:
                return f"the master equation cannot be followed past time {control[at.NOW]:g}."
            assert self.space
            return (
                f"reaction {self.space.channel_names[int(control[at.SWITCH])]!r}: its propensity "
                f"is negative or not finite soon after time {control[at.NOW]:g}."
            )
        return None
