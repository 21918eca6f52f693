"""Which vector instructions the kernels use, and how they are compiled and cached."""

import hashlib
import os
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.registry import CPUDispatcher
from numba.core.serialize import dumps

from bio_ctxscore.errors import SettingError

# Name: (bytes a vector, CPU feature needed), best first. The generic sets run anywhere.
INSTRUCTION_SETS = {
    "avx512vbmi": (64, "avx512vbmi"),
    "avx512": (64, "avx512bw"),
    "avx2": (32, "avx2"),
    "ssse3": (16, "ssse3"),
    "neon": (16, "neon"),
    "generic": (16, None),
    "generic512": (64, None),
}


def _cpu_features() -> set[str]:
    if numba.config.CPU_FEATURES is None:
        features = {name for name, present in llvm.get_host_cpu_features().items() if present}
    else:
        features = {name[1:] for name in numba.config.CPU_FEATURES.split(",") if name.startswith("+")}
    if llvm.get_process_triple().startswith(("aarch64", "arm64")):
        features.add("neon")  # Always there, though not always listed.
    return features


_FEATURES = _cpu_features()


def supported_instruction_sets() -> list[str]:
    """Return the names that CTXSCORE_SIMD may take on this machine, best first."""
    return [name for name, (_, needed) in INSTRUCTION_SETS.items() if needed is None or needed in _FEATURES]


def _choose_instruction_set() -> str:
    supported = supported_instruction_sets()
    chosen = os.environ.get("CTXSCORE_SIMD") or supported[0]
    if chosen not in supported:
        raise SettingError(f"CTXSCORE_SIMD={chosen} does not run here; use one of {', '.join(supported)}")
    return chosen


INSTRUCTION_SET = _choose_instruction_set()
VECTOR_BYTES = INSTRUCTION_SETS[INSTRUCTION_SET][0]
HAS_32_REGISTERS = INSTRUCTION_SET in ("avx512vbmi", "avx512", "neon", "generic512")
_BYTE_DOTS = {"avx512vbmi": "avx512vnni", "avx512": "avx512vnni", "avx2": "avxvnni", "neon": "dotprod"}
HAS_BYTE_DOTS = _BYTE_DOTS.get(INSTRUCTION_SET) in _FEATURES  # Four byte products into 32 bits, in one instruction.

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_CACHE_KEY = f"{INSTRUCTION_SET}_{hashlib.sha256(_SOURCES).hexdigest()[:10]}"

# Freeing one large block makes glibc keep smaller ones for reuse. Else each batch's arrays fault in page by page.
np.empty(30 << 20, np.uint8)


def aligned(array: Any) -> Any:
    """Return a C-contiguous copy that starts on a cache line, so that no vector straddles two."""
    room = np.empty(array.nbytes + 64, np.uint8)
    start = -room.ctypes.data % 64
    copy = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class _Interruptible(CPUDispatcher):
    """A Ctrl-C that is waiting when numba hands back several values comes out as the cause of a SystemError."""

    def __call__(self, *arguments: Any) -> Any:
        try:
            return CPUDispatcher.__call__(self, *arguments)
        except SystemError as error:
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__:
                cause = cause.__cause__
            raise cause from None


class _CheckedEntries(CompileResultCacheImpl):
    """Damaged machine code would crash the process, so entries are stored under zlib's checksum."""

    def reduce(self, compiled: Any) -> bytes:
        return zlib.compress(dumps(super().reduce(compiled)), 1)

    def rebuild(self, context: Any, entry: bytes) -> Any:
        return super().rebuild(context, pickle.loads(zlib.decompress(entry)))


class _OptionalCache(FunctionCache):
    """A cache whose failures cost only a compilation. Unpickling a damaged file can raise any exception."""

    _impl_class = _CheckedEntries

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:
            with suppress(OSError):
                self.flush()  # Saving reads the index first, so a damaged one would never be replaced.
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use, without the GIL, and keep the result on disk."""
    # Numba names cache files after the function and misses edits to whatever it imports.
    function.__qualname__ += f"_{_CACHE_KEY}"
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    compiled.__class__ = _Interruptible
    with suppress(RuntimeError):  # If no folder is writable, compile in each process.
        compiled._cache = _OptionalCache(function)
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into the kernels that call it."""
    return numba.njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True)(function)
