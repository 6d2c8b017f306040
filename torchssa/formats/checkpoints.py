"""Checkpoint files, which hold only numbers and tensors."""

import io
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


def write_checkpoint(path: Path, content: dict[str, Any], reporting: bool = True) -> None:
    # torch would turn a full disk's error into one of its own, which does not name the cause.
    torch.save(content, buffer := io.BytesIO())
    with replacing(path, reporting) as partial:
        partial.write_bytes(buffer.getbuffer())
