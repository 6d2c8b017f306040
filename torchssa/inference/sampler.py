"""Running the blocks: warm-up, in which they adapt, and then the draws."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchssa.inference.checkpoint import Checkpoint, numbers_of, parts_of
from torchssa.inference.state import Block, Moments, State
from torchssa.simulation.progress import progress_bar

#: Iterations between the likelihood's reviews, the only times at which the host waits for a device.
REVIEW_EVERY = 50
#: The most values of cells to keep, over all chains and draws.
MAX_CELL_VALUES = 10_000_000
#: Where in warm-up the proposals take a new shape.
_WINDOWS = (0.1, 0.2, 0.35, 0.55, 0.85)


class Sampler:
    def __init__(self, state: State, blocks: Sequence[Block], settled: bool = False) -> None:
        """Chains that start `settled`, about the optimum, need few reviews."""
        self.state, self._blocks, self.iterations, self._settled = state, blocks, 0, settled
        #: The draws made, and those at which the cells were kept.
        self._drawn, self.kept = 0, list[int]()
        self._checkpoint: Checkpoint | None = None
        #: With a checkpoint: each call's draws so far, and the iterations that it already holds.
        self._history: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._saved: dict[str, Any] = {"iterations": 0, "history": []}

    def forget(self) -> None:
        """The draws so far are thrown away."""
        self._drawn, self.kept = 0, []

    def attach(self, checkpoint: Checkpoint | None) -> "Sampler":
        if checkpoint:
            self._checkpoint, self._saved = checkpoint, checkpoint.saved or self._saved
        return self

    @property
    def _live(self) -> bool:
        return self.iterations >= self._saved["iterations"]

    def _parts(self) -> list[Any]:
        return parts_of([self.state, *self._blocks])

    def _save(self, checkpoint: Checkpoint) -> None:
        content = {"iterations": self.iterations, "history": self._history}
        content |= {"parts": [numbers_of(part) for part in self._parts()]}
        random = self.state.generator.get_state()
        checkpoint.save(content | {"moments": tuple(self.state.moments), "random": random})

    def _restore(self) -> None:
        for part, numbers in zip(self._parts(), self._saved["parts"], strict=True):
            vars(part).update(numbers)
        self.state.moments = Moments(*self._saved["moments"])
        self.state.generator.set_state(self._saved["random"].cpu())

    def run(
        self, warmup: int, draws: int, thin: int, progress: bool | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Warm up from wherever the chains are, then `draw`."""
        first, title = self.iterations, f"Sampling {self.state.chains} chains"
        with progress_bar(title, warmup + draws * thin, progress) as show:
            self.warm_up(warmup, lambda done: show(done - first))
            return self.draw(draws, thin, lambda done: show(done - first))

    def iterate(self, gain: float = 0.0) -> None:
        for block in self._blocks:
            block.step(self.state, gain)

    def _advance(self, gain: float, show: Callable[[float], None]) -> None:
        live = self._live
        self.iterations += 1
        show(self.iterations)
        if not live:
            if self._live:
                self._restore()
            return
        self.iterate(gain)
        early = self.iterations < REVIEW_EVERY and gain and not self._settled
        if early or self.iterations % (REVIEW_EVERY * (5 if self._settled else 1)) == 0:
            self.state.review()
        if self._checkpoint and self._checkpoint.due:
            self._save(self._checkpoint)

    def warm_up(self, iterations: int, show: Callable[[float], None]) -> None:
        ends, since = {int(share * iterations) for share in _WINDOWS}, 0
        for done in range(1, iterations + 1):
            since += 1
            self._advance(since**-0.5, show)
            if done in ends:
                since = 0
                for block in self._blocks if self._live else ():
                    block.retune()

    def draw(
        self, draws: int, thin: int, show: Callable[[float], None]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The shared values, means and covariances side by side, [chains, draws, all of them], and
        the cells at evenly spaced draws, [chains, kept, names, cells]."""
        state = self.state
        every = -(-draws * max(state.cells.numel(), 1) // MAX_CELL_VALUES)
        width = state.shared.shape[1] + state.moments.mean.shape[1] * (
            1 + state.moments.mean.shape[1]
        )
        rows = state.shared.new_empty(draws, state.chains, width)
        cells = state.cells.new_empty(-(-draws // every), *state.cells.shape)
        if self._checkpoint:
            for earlier in self._saved["history"][len(self._history) :][:1]:
                rows, cells = (part.clone() for part in earlier)
            self._history.append((rows, cells))
        self.kept += range(self._drawn, self._drawn + draws, every)
        self._drawn += draws
        for index in range(draws):
            for _ in range(thin):
                self._advance(0.0, show)
            if not self._live:
                continue
            torch.cat(
                [state.shared, state.moments.mean, state.moments.covariance.flatten(1)],
                1,
                out=rows[index],
            )
            if index % every == 0:
                cells[index // every] = state.cells
        return rows.transpose(0, 1), cells.transpose(0, 1)
