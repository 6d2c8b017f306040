"""Machine code for the CPU, from the cache where it can be.

Entries are object files that LLVM loads by itself. A process whose kernels are all cached never
imports Numba, whose start-up alone takes longer than most simulations.
"""

import ctypes
import functools
import gc
import hashlib
import importlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from torchssa.simulation import cache

ENTRY = "torchssa_entry"

_lock = threading.Lock()
#: Cache key -> the engine that owns the code, and the code's address.
_loaded: dict[str, tuple[Any, int]] = {}


@functools.cache
def _host() -> tuple[str, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return (
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
    )


def target_machine() -> Any:
    triple, cpu, features = _host()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)


def _compile(kind: str, *arguments: Any) -> bytes:
    # Numba makes so many objects that collections, which scan all of torch's, add a tenth.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return getattr(importlib.import_module("torchssa.simulation.compiler"), kind)(*arguments)
    finally:
        if collecting:
            gc.enable()


def _address(kind: str, *arguments: Any) -> int:
    name = f"{kind}-{cache.key(repr(arguments), llvmlite.__version__, *_host())}.o"
    with _lock:
        if name not in _loaded:
            code = cache.fetch(name)
            if code is None:
                code = _compile(kind, *arguments)
                cache.store(name, code)
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _loaded[name] = engine, engine.get_function_address(ENTRY)
    return _loaded[name][1]


def hook(source: str, lanes: int) -> int:
    """The address of a model's compiled functions."""
    return _address("hook", source, lanes)


def formulas(source: str) -> int:
    """The address of the `entry` that `source` defines."""
    return _address("formulas", source)


@functools.cache
def routine(module: str) -> Callable[[int], int]:
    """The compiled `entry` of one of our modules, which takes the address of a table of integers.

    It may call code in the modules beside it. The call releases the GIL.
    """
    folder = Path(__file__).parents[2].joinpath(*module.split(".")).parent
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
    address = _address("routine", module, hashlib.sha256(sources).hexdigest())
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(address)


def driver(lanes: int, traced: bool) -> Callable[..., int]:
    """The compiled `lanes.driver`, which takes seven addresses and releases the GIL."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 7)(
        _address("driver", lanes, traced)
    )
