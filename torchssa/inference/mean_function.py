"""A small network for the mean of noisy outputs, whose variance is about 1 where they matter."""

import torch
from torch import Tensor
from torch.nn.functional import silu

_WIDTH, _BATCH, _STEPS, _RATE = 48, 1_024, 1_500, 0.01


class MeanFunction:
    """`inputs`, [examples, inputs], set the scale. All examples are kept for later rounds."""

    def __init__(self, inputs: Tensor, outputs: int, generator: torch.Generator) -> None:
        self._centre, self._spread = inputs.mean(0), inputs.std(0).clamp(min=1e-9)
        self._generator, size = generator, inputs.shape[1]
        shapes = (size + 1, _WIDTH), (_WIDTH + 1, _WIDTH), (_WIDTH + size + 1, outputs)
        self._layers = [
            torch.randn(shape, generator=generator) * gain / shape[0] ** 0.5
            for shape, gain in zip(shapes, (1, 1, 0), strict=True)
        ]
        self._inputs, self._outputs = torch.zeros(0, size), torch.zeros(0, outputs)
        self._last = self._layers[-1]
        #: The variance of a prediction's error, for outputs of variance 1.
        self.error = 0.0

    def _terms(self, scores: Tensor) -> Tensor:
        hidden = scores
        for layer in self._layers[:-1]:
            hidden = silu(torch.addmm(layer[0], hidden, layer[1:]))
        return torch.cat([hidden, scores, torch.ones_like(scores[:, :1])], 1)

    def _scores(self, inputs: Tensor) -> Tensor:
        return ((inputs - self._centre) / self._spread).float()

    def learn(self, inputs: Tensor, outputs: Tensor) -> None:
        """Adam shapes the terms, and least squares then combines them."""
        self._inputs = torch.cat([self._inputs, self._scores(inputs)])
        self._outputs = torch.cat([self._outputs, outputs])
        layers = [layer.requires_grad_() for layer in self._layers]
        adam = torch.optim.Adam(layers, fused=True)
        with torch.enable_grad():
            for step in range(_STEPS):
                adam.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
                batch = torch.randint(len(self._inputs), (_BATCH,), generator=self._generator)
                found = self._terms(self._inputs[batch]) @ layers[-1]
                adam.zero_grad()
                (_weights(found) * (found - self._outputs[batch]).square()).mean().backward()
                adam.step()
        self._layers = [layer.detach() for layer in layers]

        squares, products, total = torch.zeros(()), torch.zeros(()), 0.0
        for scores, own in zip(
            self._inputs.split(50_000), self._outputs.split(50_000), strict=True
        ):
            terms = self._terms(scores)
            weights = _weights(terms @ self._layers[-1])
            weighted, total = (weights * terms).double(), total + float(weights.sum())
            squares, products = (
                squares + weighted.T @ terms.double(),
                products + weighted.T @ own.double(),
            )
        last = torch.linalg.solve(squares + 0.1 * torch.eye(len(squares)), products)
        self.error = len(last) / total
        # Outputs that do not move with the inputs would add only noise.
        moments = squares / total
        moves, axes = torch.linalg.eigh(last.T @ (moments - moments[-1].outer(moments[-1])) @ last)
        self._last = (last @ axes[:, moves > 4 * self.error]).float()

    def averaged(self, inputs: Tensor) -> Tensor:
        """The mean over each row of [rows, points, inputs], along the directions that move."""
        terms = self._terms(self._scores(inputs.flatten(0, 1)))
        return terms.unflatten(0, inputs.shape[:2]).mean(1) @ self._last


def _weights(predictions: Tensor) -> Tensor:
    """Where outputs are far from 0 they are noisier too, and matter less."""
    return 1 / (1 + predictions.detach().square().mean(1, keepdim=True))
