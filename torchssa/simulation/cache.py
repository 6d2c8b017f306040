"""The disk cache of kernels. Entries are named by their content, and appear whole or not at all."""

import functools
import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

#: The hand-written code that ends up inside a kernel.
_COMPILED = (
    "arithmetic", "compiler", "cuda_kernel", "lanes", "layout", "lookup", "loop",
    "quads", "table_step",
)  # fmt: skip


def directory() -> Path:
    if chosen := os.environ.get("TORCHSSA_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "torchssa"


@functools.cache
def _helpers() -> bytes:
    sources = (Path(__file__).with_name(f"{name}.py").read_bytes() for name in _COMPILED)
    return hashlib.sha256(b"".join(sources)).digest()


def key(*parts: str) -> str:
    """A name for what is compiled from `parts`, the helpers they call and Numba's settings."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    return hashlib.sha256(_helpers() + repr((parts, settings)).encode()).hexdigest()[:32]


def write(name: str, content: bytes) -> bool:
    """False if the cache cannot be written, which costs only a compilation in the next process."""
    try:
        directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, partial = tempfile.mkstemp(suffix=".partial", dir=directory())
        try:
            with open(handle, "wb") as file:
                file.write(content)
            os.replace(partial, directory() / name)
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError:
        return False
    return True


def read(name: str) -> bytes:
    with suppress(OSError):
        return (directory() / name).read_bytes()
    return b""


def store(name: str, content: bytes) -> None:
    write(name, hashlib.sha256(content).digest() + content)


def fetch(name: str) -> bytes | None:
    """What `store` was given, or None if the entry is missing or damaged."""
    entry = read(name)
    return entry[32:] if entry[:32] == hashlib.sha256(entry[32:]).digest() else None
