"""The few instruction sets that the kernel is compiled for. All of them give the same bits.

A CPU gets the best set whose features it has. Its name plays no part, since virtual machines report any name.
"""

import os
import platform
from typing import NamedTuple

import numpy as np
from llvmlite import binding

from letterpress.model.errors import LetterpressError

CHOICE_VARIABLE = "LETTERPRESS_INSTRUCTION_SET"


class InstructionSet(NamedTuple):
    name: str
    features: frozenset[str]  # as LLVM names them

    def runs_here(self) -> bool:
        return self.features <= _features_of_this_cpu()


def _features_of_this_cpu() -> set[str]:
    if IS_X86:
        return {feature for feature, is_present in binding.get_host_cpu_features().items() if is_present}
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]  # LLVM does not see ARM's dot product
    return {"dotprod"} if "ASIMDDP" in extensions.get("baseline", []) + extensions.get("found", []) else set()


_SSE4 = frozenset({"ssse3", "sse4.1", "sse4.2", "popcnt"})  # NumPy needs as much
_AVX2 = _SSE4 | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
_X86 = {
    "avx512-vnni": _AVX512 | {"avx512vnni"},
    "avx512": _AVX512,
    "avx2-vnni": _AVX2 | {"avxvnni"},
    "avx2": _AVX2,
    "sse4": _SSE4,
}
_ARM = {"neon-dotprod": frozenset({"dotprod"}), "neon": frozenset[str]()}
_OTHER = {"generic": frozenset[str]()}

IS_X86, IS_ARM = platform.machine() == "x86_64", platform.machine() in ("aarch64", "arm64")
# Those of this architecture, the best first.
INSTRUCTION_SETS = {
    name: InstructionSet(name, features) for name, features in (_X86 if IS_X86 else _ARM if IS_ARM else _OTHER).items()
}


def _choose() -> InstructionSet:
    name = os.environ.get(CHOICE_VARIABLE, "").strip().lower()
    if not name:
        *better, lowest = INSTRUCTION_SETS.values()
        return next(filter(InstructionSet.runs_here, better), lowest)
    if name not in INSTRUCTION_SETS:
        raise LetterpressError(f"{CHOICE_VARIABLE} is {name!r}; it must be one of {', '.join(INSTRUCTION_SETS)}")
    return INSTRUCTION_SETS[name]


CHOSEN = _choose()  # for the whole process
