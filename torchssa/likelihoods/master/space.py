"""The projection: the states that can be reached within bounds on the counts, and their moves."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from torchssa.likelihoods.master.signals import signals_of
from torchssa.likelihoods.master.solver import System
from torchssa.model.algebra import factors, mentions
from torchssa.model.errors import ModelError
from torchssa.model.evaluation import Evaluator, evaluate
from torchssa.model.expression import ONE, TIME, Expr, combine, number, substitute, symbol, symbols
from torchssa.model.model import Model
from torchssa.model.reactions import Reaction

MOST_SPECIES = 40
_MOST_SIGNALS, _AT_ONCE, _MOST_NUMBERS = 200, 20_000, 2**22


class OutOfReach(ModelError):
    """The master equation is too large to solve, or has a feature that the solver lacks."""


@dataclass(frozen=True)
class _Law:
    """A propensity as a product of parts, by what each depends on besides parameters."""

    name: str
    change: np.ndarray
    counts: Expr  # counts, and no parameters
    mixed: Expr  # counts
    constant: Expr  # nothing
    timed: Expr  # time, and perhaps counts


class Network:
    """The species and reactions that can affect the `wanted` species."""

    def __init__(self, model: Model, wanted: Collection[str]) -> None:
        if model.events or model.transports:
            raise OutOfReach("the master equation takes no events, or inputs that move molecules.")
        kept, size = set(wanted), -1
        while size < (size := len(kept)):
            if size > MOST_SPECIES:
                raise OutOfReach(
                    f"the master equation takes at most {MOST_SPECIES} species, and more than that "
                    "affect these counts."
                )
            reactions = [r for r in model.reactions if not kept.isdisjoint(r.change)]
            formulas = [r.propensity for r in reactions]
            formulas += [arg for name in kept for arg in model.initial[name].args]
            kept |= {found.value for found in symbols(*formulas)} & model.species.keys()
        self.species = [name for name in model.species if name in kept]
        self.symbols = [symbol(name) for name in self.species]
        self.laws = [self._split(reaction) for reaction in reactions]
        self.formulas = formulas

    def _split(self, reaction: Reaction) -> _Law:
        parts, species = [ONE] * 4, set(self.symbols)
        for op, side in zip(("mul", "truediv"), factors(reaction.propensity), strict=True):
            for factor in side:
                inside = set(symbols(factor))
                kind = (
                    3
                    if TIME in inside
                    else 0
                    if inside <= species
                    else 1
                    if inside & species
                    else 2
                )
                parts[kind] = parts[kind] * factor if op == "mul" else parts[kind] / factor
        change = np.array([reaction.change.get(name, 0) for name in self.species])
        return _Law(reaction.name, change, *parts)


class Space:
    """`states` is [states, species], ordered to keep the generator's band narrow.

    `reference` holds parameters [1, lanes]: a move is followed if it is open in any lane.
    """

    def __init__(
        self,
        network: Network,
        seeds: np.ndarray,
        bounds: np.ndarray,
        reference: Mapping[Expr, np.ndarray],
        most: int,
    ) -> None:
        self._network, self.bounds = network, bounds
        self._strides = np.cumprod([1, *bounds[:-1] + 1])
        if math.prod((bounds + 1).tolist()) > 2**62:
            # A random projection tells the states apart; a clash has a chance of one in 2**64.
            self._strides = np.random.default_rng(0).integers(-(2**63), 2**63, len(bounds)) | 1
        states = self._reach(seeds, reference, most)
        self.states = states = self._ordered(states)
        keys = states @ self._strides
        self._by_key = keys.argsort()
        self._keys = keys[self._by_key]

        signals: dict[Expr, int] = {ONE: 0}
        moves, weights = [np.zeros((0, 3), int)], [np.zeros(0)]
        signal_of: list[int] = []
        self.channel_names: list[str] = []
        self._constants = []
        for law in network.laws:
            weight = self._of(law.counts, states, {})[:, 0]
            (source,) = np.nonzero((weight != 0) & (states + law.change >= 0).all(1))
            arrived, inside = states[source] + law.change, symbols(law.mixed, law.timed)
            target = self.find(arrived)
            target = np.where(target < 0, -1 - (arrived / (bounds + 1)).argmax(1), target)
            # One channel for each sign of the weight and each value of the counts in other parts.
            columns = [j for j, name in enumerate(network.symbols) if name in inside]
            kinds = np.column_stack([states[source][:, columns], np.sign(weight[source])])
            kinds, channel = np.unique(kinds, axis=0, return_inverse=True)
            moves.append(np.column_stack([source, target, channel.ravel() + len(signal_of)]))
            weights.append(np.abs(weight[source]))
            own = {network.symbols[j]: kinds[:, place] for place, j in enumerate(columns)}
            for kind in range(len(kinds)):
                timed = law.timed
                if mentions(timed, own):
                    timed = substitute(timed, {n: number(v[kind]) for n, v in own.items()})
                signal_of.append(signals.setdefault(timed, len(signals)))
                if len(signals) > _MOST_SIGNALS:
                    raise OutOfReach(f"reaction {law.name!r} mixes time and counts too closely.")
            self.channel_names += [law.name] * len(kinds)
            tensors = {name: torch.from_numpy(values.copy()) for name, values in own.items()}
            evaluator = Evaluator([law.mixed, law.constant], torch.device("cpu"))
            self._constants.append((evaluator, tensors, torch.from_numpy(kinds[:, -1].copy())))
        table, weight = np.concatenate(moves), np.concatenate(weights)
        order = np.lexsort([table[:, 0], table[:, 1] < 0])
        self.system = System(
            len(states), len(bounds), table[order], weight[order], np.array(signal_of, np.int64),
            signals_of(tuple(signals)[1:]),
        )  # fmt: skip

    def find(self, states: np.ndarray) -> np.ndarray:
        """Each state's number, or -1."""
        keys = states @ self._strides
        place = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        found = (self._keys[place] == keys) & ((states >= 0) & (states <= self.bounds)).all(-1)
        return np.where(found, self._by_key[place], -1)

    def constants(self, values: Mapping[Expr, torch.Tensor]) -> torch.Tensor:
        """[..., channels], from parameters [..., 1]."""
        parts = []
        for (evaluator, counts, sign), law in zip(self._constants, self._network.laws, strict=True):
            mixed, constant = evaluator({**values, **counts})
            rates = sign * mixed * constant
            # Past a zero of the mixed part lie states that only other lanes can reach.
            parts.append(rates if law.mixed is ONE or law.timed is not ONE else rates.clamp(min=0))
        shape = np.broadcast_shapes((), *(part.shape[:-1] for part in parts))
        empty = torch.zeros(*shape, 0, dtype=torch.float64)
        return torch.cat([empty, *(part.expand(*shape, -1) for part in parts)], -1)

    def _of(self, expr: Expr, states: np.ndarray, known: Mapping[Expr, np.ndarray]) -> np.ndarray:
        """[states, lanes]."""
        counts = dict(zip(self._network.symbols, states.T[..., None].astype(float), strict=True))
        return evaluate([expr], {**known, **counts})[0] * np.ones((len(states), 1))

    def _reach(self, seeds: np.ndarray, known: Mapping[Expr, np.ndarray], most: int) -> np.ndarray:
        """Each round follows every reaction many times over, from every new state."""
        found, keys = [waiting := seeds], np.unique(seeds @ self._strides)
        at_once = min(_AT_ONCE, 1 + _MOST_NUMBERS // (1 + len(self._network.laws) * len(seeds.T)))
        while len(waiting):
            frontier, waiting = waiting[:at_once], waiting[at_once:]
            ahead, length = (
                [frontier[:0]],
                max(1, min(at_once // len(frontier), self.bounds.max())),
            )
            for law in self._network.laws:
                rays = frontier[:, None] + np.arange(length)[:, None] * law.change
                flat, arrived = rays.reshape(-1, len(law.change)), rays + law.change
                steady = [law.counts, law.mixed] + [law.constant] * (law.mixed is not ONE)
                rate = self._of(combine("mul", steady), flat, known)
                signed = law.mixed is not ONE and law.timed is ONE
                fires = ((rate > 0) if signed else (rate != 0)).any(1).reshape(rays.shape[:2])
                if law.timed is ONE:
                    self._check(law, frontier, rate[::length], signed)
                inside = ((arrived >= 0) & (arrived <= self.bounds)).all(-1)
                ahead.append(arrived[np.logical_and.accumulate(fires & inside, 1)])
            candidates = np.concatenate(ahead)
            distinct, first = np.unique(candidates @ self._strides, return_index=True)
            fresh = keys[np.minimum(np.searchsorted(keys, distinct), len(keys) - 1)] != distinct
            found.append(candidates[first[fresh]])
            waiting = np.concatenate([waiting, found[-1]])
            keys = np.sort(np.concatenate([keys, distinct[fresh]]), kind="stable")
            if len(keys) > most:
                raise OutOfReach(f"the master equation needs over {most:,} states.")
        return np.concatenate(found)

    def _check(self, law: _Law, states: np.ndarray, rates: np.ndarray, signed: bool) -> None:
        faults = {
            "would take a count below zero": (rates != 0).all(1) & (states + law.change < 0).any(1),
            "has a negative propensity": (rates < 0).all(1) & signed,
        }
        for fault, where in faults.items():
            for state in states[where][:1]:
                counts = ", ".join(map("{} = {}".format, self._network.species, state))
                raise ModelError(f"reaction {law.name!r} {fault} at {counts}.")

    def _ordered(self, states: np.ndarray) -> np.ndarray:
        """By conserved totals, which no move crosses, then by species from the widest range."""
        changes = np.array([0 * self.bounds, *(law.change for law in self._network.laws)])
        _, strengths, axes = np.linalg.svd(changes.T @ changes)
        conserved = np.round(states @ axes[strengths < 1e-9].T + 0.1234, 6)
        return states[np.lexsort([*states.T[np.ptp(states, axis=0).argsort()], *conserved.T])]
