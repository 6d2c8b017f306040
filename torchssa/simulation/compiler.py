"""Kernels to self-contained object files, through Numba."""

import importlib
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba

from torchssa.simulation import lanes as cpu_lanes
from torchssa.simulation.native import ENTRY, target_machine

_INT = numba.int64
_INTS, _REALS = numba.types.CPointer(_INT), numba.types.CPointer(numba.float64)
_HOOK = _INT(_INT, _REALS, _INT, _REALS, _INTS)


def driver(lanes: int, traced: bool) -> bytes:
    signature = _INT(_REALS, _INTS, _REALS, _REALS, _INTS, _INTS, _INTS)
    return _object_file(cpu_lanes.driver(lanes, traced), signature)


def hook(source: str, lanes: int) -> bytes:
    return _object_file(cpu_lanes.entry(lanes, _module(source)), _HOOK)


def formulas(source: str) -> bytes:
    return _object_file(_module(source)["entry"], _HOOK)


def routine(module: str, _: str) -> bytes:
    return _object_file(importlib.import_module(module).entry, _INT(_INTS))


def _module(source: str) -> dict[str, Any]:
    module: dict[str, Any] = {"__name__": "torchssa_kernel"}
    exec(source, module)  # our own printer wrote this, from row numbers alone
    return module


def _object_file(function: Callable[..., int], signature: Any) -> bytes:
    compiled = numba.cfunc(signature, error_model="numpy", _nrt=False)(function)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = ENTRY
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != ENTRY:
            value.linkage = "internal"
    machine = target_machine()
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    foreign = [f.name for f in module.functions if f.name.startswith(("numba_", "NRT_", "Py"))]
    if foreign:
        raise RuntimeError(f"a kernel must run without Numba's runtime, but it calls {foreign}")
    return bytes(machine.emit_object(module))
