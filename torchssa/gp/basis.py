"""The activity as a sum of sine waves with standard normal weights, and a gene's response to each.

Time runs from 0 to 1 over the span of the data, and the waves vanish half a span outside it.
Every function adds a last axis of terms to its arguments.
"""

import functools
import math

import torch
from torch import Tensor

LEAST_TERMS, MOST_TERMS = 32, 256
#: Past this many terms over the length scale, the rest hold under 1e-14 of the variance.
TERMS_A_LENGTH = 7


class Waves:
    """The waves at fixed times, before any scaling."""

    def __init__(self, times: Tensor, terms: int) -> None:
        self.times = times[..., None]
        self.frequency = torch.arange(1, terms + 1).to(times) * (math.pi / 2)
        phase = self.frequency * (self.times + 0.5)
        self.sine, self.cosine = phase.sin(), phase.cos()
        self.first_sine, self.first_cosine = (self.frequency / 2).sin(), (self.frequency / 2).cos()

    def amplitudes(self, length: Tensor) -> Tensor:
        """What makes the sum's covariance exp(-(t - s)² / length²)."""
        length = length[..., None]
        return (math.sqrt(math.pi) * length).sqrt() * torch.exp(
            -((self.frequency * length) ** 2) / 8
        )

    def response(self, decay: Tensor, amplitudes: Tensor) -> Tensor:
        """The solution of dx/dt = amplitude * wave - decay * x from x = 0."""
        decay = decay[..., None]
        gain = amplitudes / (decay**2 + self.frequency**2)
        in_phase, behind = gain * decay, -gain * self.frequency
        start = in_phase * self.first_sine + behind * self.first_cosine
        steady = torch.addcmul(in_phase * self.sine, behind, self.cosine)
        return torch.addcmul(steady, -torch.exp(-decay * self.times), start)

    def summed_response(self, decay: Tensor, amplitudes: Tensor) -> Tensor:
        """Its sum over the terms, with the last axis of times in their place."""
        decay, summed = decay[..., None], functools.partial(torch.einsum, "...m,...tm->...t")
        gain, each = 1 / (decay**2 + self.frequency**2), amplitudes[..., None, :]
        # The value at time 0 is that of one more time.
        sine, cosine = (
            torch.cat([first.expand_as(own[..., :1, :]), own], -2)
            for first, own in ((self.first_sine, self.sine), (self.first_cosine, self.cosine))
        )
        steady = decay * summed(gain, each * sine) - summed(gain, each * self.frequency * cosine)
        return steady[..., 1:] - torch.exp(-decay * self.times[..., 0]) * steady[..., :1]

    def pinned(self, rows: Tensor, amplitudes: Tensor) -> Tensor:
        """Features or weights, less the one direction that would move the activity at time 0."""
        first = amplitudes * self.first_sine
        share = (rows * first).sum(-1, keepdim=True) / first.square().sum(-1, keepdim=True)
        return torch.addcmul(rows, -share, first)
