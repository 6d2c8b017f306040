"""Random numbers in plain tensor operations: a stream for each cell, read at any position."""

import math

import numpy as np
import torch

_GOLDEN = 0x9E3779B97F4A7C15 - 2**64


def key_of(entropy: int | list[int]) -> int:
    """`entropy`, scrambled into a signed 64-bit integer."""
    return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64).view(np.int64)[0])


def streams(key: int | torch.Tensor, cells: torch.Tensor) -> torch.Tensor:
    """The streams of the cells with these indices, under a signed 64-bit key."""
    return _mix(cells * _GOLDEN + key)


def uniform(stream: torch.Tensor, position: int) -> torch.Tensor:
    """Each stream's draw from the open interval (0, 1) at this position."""
    return (_shifted(_mix(stream + _signed(position * _GOLDEN)), 12).double() + 0.5) * 2.0**-52


def normal(stream: torch.Tensor) -> torch.Tensor:
    """A standard normal from each stream's first two draws, by Box and Muller's method."""
    return (-2 * uniform(stream, 1).log()).sqrt() * (math.tau * uniform(stream, 2)).cos()


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def _shifted(bits: torch.Tensor, by: int) -> torch.Tensor:
    return (bits >> by) & (2 ** (64 - by) - 1)


def _mix(bits: torch.Tensor) -> torch.Tensor:
    """SplitMix64's finaliser."""
    bits = (bits ^ _shifted(bits, 30)) * _signed(0xBF58476D1CE4E5B9)
    bits = (bits ^ _shifted(bits, 27)) * _signed(0x94D049BB133111EB)
    return bits ^ _shifted(bits, 31)
