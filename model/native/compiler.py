"""How functions are compiled: with which of Numba's options, and for which instructions."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import binding
from numba.core.codegen import JITCPUCodegen
from numba.core.registry import CPUDispatcher, CPUTarget, cpu_target

from letterpress.model.native.instruction_sets import CHOSEN, IS_X86


class _Codegen(JITCPUCodegen):
    def _get_host_cpu_name(self) -> str:
        return "x86-64" if IS_X86 else "generic"

    def _get_host_cpu_features(self) -> str:
        return ",".join(f"+{feature}" for feature in sorted(CHOSEN.features))


class _Target(CPUTarget):
    """Numba's own target, but for the chosen instruction set. Other users of Numba in the process keep theirs."""

    typing_context = cpu_target.typing_context
    target_context = cpu_target.target_context.subtarget(_internal_codegen=_Codegen("letterpress"))


class _Dispatcher(CPUDispatcher):
    targetdescr = _Target("cpu")


def constant(value: int | bool) -> Any:
    """Make a constant to pass to compiled functions. Numba would compile a function anew for each plain literal."""
    return np.array(value)[()]


def _jit[Function: Callable[..., Any]](function: Function, no_cfunc_wrapper: bool = True, **options: bool) -> Function:
    # No fastmath: a sum is never reordered, which keeps the bits the same on every path.
    # No runtime: nothing allocates, and threads do not fight over shared arrays' reference counts.
    common = {"nopython": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": no_cfunc_wrapper}
    return cast(Function, _Dispatcher(function, targetoptions=common | options))


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only compiled code calls."""
    return _jit(function, no_cpython_wrapper=True)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a small function of a hot loop into each of its compiled callers."""
    return _jit(function, no_cpython_wrapper=True, forceinline=True)


def entry[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a short function that Python calls too."""
    return _jit(function)


def entry_without_gil[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a long-running function that Python calls, and release the GIL while it runs."""
    return _jit(function, nogil=True)


class Linked:
    """A large function of integers, which compiled code reaches through `call` once `link` has run.

    Numba gives every caller, and every caller's caller, its own copy to optimise. This one is compiled once.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.entry: Any = _jit(function, no_cfunc_wrapper=False, no_cpython_wrapper=True)
        self._signature = numba.void(*[numba.intp] * function.__code__.co_argcount)
        self.call = numba.types.ExternalFunction(f"letterpress_{function.__name__}", self._signature)

    def link(self) -> int:
        """Returns its address, which `call_at` takes."""
        self.entry.compile(self._signature)
        result = self.entry.overloads[self._signature.args]
        address = result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)
        binding.add_symbol(self.call.symbol, address)
        return address
