"""What the machine offers: devices, cores and memory."""

import os
import re
from contextlib import suppress
from pathlib import Path

import torch

from torchssa.model.errors import SimulationError


def named_device(device: str | torch.device) -> torch.device:
    try:
        return torch.device(device)
    except (RuntimeError, TypeError):
        raise SimulationError(
            f"{device!r} is not a device. Use 'cpu', 'cuda' or 'cuda:1'."
        ) from None


def usable_device(device: str | torch.device) -> torch.device:
    """`device` with its index filled in, once it has been seen to hold a float64 tensor."""
    chosen = named_device(device)
    if chosen.type == "cuda" and not torch.cuda.is_available():
        reason = "finds no usable NVIDIA card" if torch.version.cuda else "was built without CUDA"
        raise SimulationError(
            f"device={str(chosen)!r} cannot be used: this torch ({torch.__version__}) {reason}. "
            "Use device='cpu', or install a CUDA build of torch and an NVIDIA driver."
        )
    try:
        trial = torch.zeros(1, dtype=torch.float64, device=chosen)
        trial.item()
    except (RuntimeError, TypeError, AssertionError, ImportError) as error:
        raise SimulationError(
            f"{chosen} cannot compute in float64 ({str(error).splitlines()[0]:.200}). "
            "Use device='cpu'."
        ) from None
    return trial.device


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_memory(device: torch.device) -> float:
    """The bytes that a new result could take; infinite where the system does not say."""
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    limits = [float("inf")]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError):
        available = re.findall(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
        limits += [1024 * int(size) for size in available]
    # A container's or a cluster job's own limit, set on its control group or one above it.
    with suppress(OSError):
        for group in re.findall(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.M):
            for folder in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):
                    limits.append(int(Path("/sys/fs/cgroup", folder, "memory.max").read_text()))
    return min(limits)


def require_memory(size: float, shape: str, device: torch.device, remedy: str = "") -> None:
    if size > 2**24 and size > (free := free_memory(device)):
        raise SimulationError(
            f"the result ({shape}) needs {size / 1e9:,.1f} GB of memory, and {device} has "
            f"{free / 1e9:,.1f} GB free. Keep fewer species with record=[...] (--record), or ask "
            f"for fewer times or cells. {remedy}".rstrip()
        )
