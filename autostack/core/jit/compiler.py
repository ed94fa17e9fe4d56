"""Compilation of Numba kernels for the single signature that their type annotations declare.

Each alias below pairs a Python type with a Numba type. All arrays are C-contiguous. Those whose
alias starts with `Out` are writable, and the others are read-only.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numba
from numba.extending import intrinsic

from autostack.core.records import Array

_ReadOnlyArray = partial(numba.types.Array, layout="C", readonly=True)

FloatVector = Annotated[Array, _ReadOnlyArray(numba.float32, 1)]
FloatMatrix = Annotated[Array, _ReadOnlyArray(numba.float32, 2)]
IntVector = Annotated[Array, _ReadOnlyArray(numba.int32, 1)]
IntMatrix = Annotated[Array, _ReadOnlyArray(numba.int32, 2)]
ByteVector = Annotated[Array, _ReadOnlyArray(numba.uint8, 1)]
ByteMatrix = Annotated[Array, _ReadOnlyArray(numba.uint8, 2)]
BitsetMatrix = Annotated[Array, _ReadOnlyArray(numba.uint32, 2)]
KeyVector = Annotated[Array, _ReadOnlyArray(numba.uint64, 1)]
Float = Annotated[float, numba.float32]
Int = Annotated[int, numba.int64]
OutVector = Annotated[Array, numba.float32[::1]]
OutMatrix = Annotated[Array, numba.float32[:, ::1]]
OutIntVector = Annotated[Array, numba.int32[::1]]
OutByteMatrix = Annotated[Array, numba.uint8[:, ::1]]
OutIntMatrix = Annotated[Array, numba.int32[:, ::1]]
OutKeyVector = Annotated[Array, numba.uint64[::1]]
OutDoubleMatrix = Annotated[Array, numba.float64[:, ::1]]


def _prefer_wide_vectors(_typing_context: Any) -> Any:
    """Let the calling kernel use 512-bit SIMD, which LLVM otherwise avoids on Intel CPUs.

    Numba has only a process-wide option for this, and llvmlite's `add` rejects the attribute. It
    changes no result, and nothing on a CPU without such instructions.
    """

    def add_attribute(context: Any, builder: Any, *_: Any) -> Any:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return numba.void(), add_attribute


prefer_wide_vectors: Any = intrinsic(_prefer_wide_vectors)  # a kernel calls it without arguments


def compile_kernel(function: Callable[..., None]) -> Any:
    """Compile `function` eagerly in nopython mode.

    Numba caches the machine code next to the source file or, if that directory is read-only, in
    the user's cache directory. `fastmath` stays off because it makes the last bit of a result
    depend on the memory alignment of the arrays.

    Args:
        function: A function that returns None, and whose parameters are all annotated with the
            aliases of this module.

    Returns:
        The kernel. It releases the GIL, follows NumPy's rules for division by zero, and rejects
        arrays of any other dtype or layout.
    """
    argument_types = [hint.__metadata__[0] for hint in function.__annotations__.values() if hint]
    njit = partial(numba.njit, numba.void(*argument_types), nogil=True, error_model="numpy")
    try:
        return njit(cache=True)(function)
    except RuntimeError, OSError:  # no cache directory is writable
        return njit()(function)
