"""Checkpoint files, which hold only numbers and tensors."""

import pickle
from pathlib import Path
from typing import Any

import torch

from torchssa.formats.files import check_destination, replacing
from torchssa.model.errors import DataError


def read_checkpoint(path: Path, device: torch.device) -> dict[str, Any] | None:
    """None if there is no such file yet, and one can be written."""
    check_destination(path, (path.suffix.lower(),))
    if not path.exists():
        return None
    try:
        content = torch.load(path, map_location=device, weights_only=True)
    except (OSError, RuntimeError, EOFError, ValueError, LookupError, pickle.UnpicklingError):
        content = None
    if not isinstance(content, dict) or "key" not in content:
        raise DataError(f"{path} exists and is not a checkpoint. Give another name.")
    return content


def write_checkpoint(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        torch.save(content, file)
