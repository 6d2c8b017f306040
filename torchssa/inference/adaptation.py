"""Proposals that learn their size and shape during warm-up."""

import torch

from torchssa.inference.state import State


class Scale:
    """Step sizes that move towards an acceptance rate, which is averaged over the chains."""

    def __init__(self, start: torch.Tensor, target: float, least: float = 1e-9) -> None:
        self.size, self._target, self._least = start, target, least

    def learn(self, accepted: torch.Tensor, gain: float) -> None:
        if gain:
            excess = accepted.double().mean(0) - self._target
            self.size = (self.size * (2 * gain * excess).exp()).clamp(self._least, 1e9)


class Walk:
    """A random walk on [chains, size] with the covariance that the last window showed."""

    def __init__(self, size: int, state: State) -> None:
        like = state.fit
        self._root = 0.1 * torch.eye(size, dtype=like.dtype, device=like.device)
        # Noise alone refuses many steps. Aiming above what it allows would shrink them to nothing.
        target = 0.12 if state.likelihood.noisy else 0.44 if size == 1 else 0.25
        self._scale = Scale(like.new_ones(()), target)
        self._seen: list[torch.Tensor] = []
        self._guessed = False
        #: The mean and a root of the covariance over all chains, once a window has ended.
        self.fitted: tuple[torch.Tensor, torch.Tensor] | None = None

    def begin_with(self, centre: torch.Tensor, root: torch.Tensor) -> None:
        """Start from this Gaussian, and leave it only as far as the draws can show a better one."""
        self._root, self.fitted, self._guessed = root, (centre, root), True
        self._scale.size = root.new_full((), 2.4 / len(root) ** 0.5)

    def propose(self, state: State, point: torch.Tensor) -> torch.Tensor:
        # Some steps are much longer or shorter, for chains that are not where the others are.
        size = self._scale.size * (0.7 * state.normal(len(point), 1)).exp()
        return point + size * state.normal(*point.shape) @ self._root.T

    def learn(self, point: torch.Tensor, accepted: torch.Tensor, gain: float) -> None:
        self._scale.learn(accepted, gain)
        if gain:
            self.see(point)

    def see(self, point: torch.Tensor) -> None:
        self._seen.append(point)

    def retune(self) -> None:
        if len(self._seen) < 8:
            return
        seen, self._seen = torch.stack(self._seen[len(self._seen) // 3 :]), []
        size = seen.shape[-1]
        roots, centre, trust = [], seen.mean((0, 1)), 1.0
        if self._guessed:
            moves = int(seen.diff(dim=0).any(-1).sum())
            trust = moves / (moves + 10 * size**1.5)
        for centred in (seen - seen.mean(0), seen - centre):
            covariance = centred.flatten(0, 1).T.cov().reshape(size, size)
            if self._guessed and self.fitted:
                covariance = trust * covariance + (1 - trust) * self.fitted[1] @ self.fitted[1].T
            root, failed = torch.linalg.cholesky_ex(covariance + 1e-6 * covariance.diag().diag())
            if failed or not root.isfinite().all():
                return
            roots.append(root)
        self._root, self._scale.size = roots[0], seen.new_full((), 2.4 / size**0.5)
        self.fitted = (self.fitted[0].lerp(centre, trust) if self.fitted else centre), roots[1]
