"""How pyport compiles its loops: cached on disk, free of the GIL, and on memory that Python allocates."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import cgutils, event, types
from numba.core.caching import FunctionCache
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from pyport.numerics.machine_code import MachineCodeFiles

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Without numba's runtime a kernel cannot allocate, but slices cost nothing and compiling is far quicker.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}, "no_cfunc_wrapper": True, "_nrt": False}


# Flags for subroutines. Given a literal, numba would compile them once for each value.
YES: Any = np.True_
NO: Any = np.False_


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """numba chooses the folder and serialises the code; `MachineCodeFiles` decides what may be used again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = MachineCodeFiles(Path(self.cache_path), function)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # Such as a full disk.
            super().save_overload(signature, result)


def _cached(function: _Function, **options: Any) -> _Function:
    dispatcher: Any = numba.njit(nogil=True, **options, **_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # Neither the installation nor the user's cache folder can be written.
        dispatcher._cache = _KernelCache(function)
    return dispatcher


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls."""
    return _cached(function)


def composite(function: _Function) -> _Function:
    """Compile a kernel made of others. Kernels take in its body, which saves compiling those once more."""
    return _cached(function, inline="always")


def subroutine(function: _Function) -> _Function:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: _Function) -> _Function:
    """Compile a subroutine whose body goes into its callers' loops."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def _view(_context: Any, flat: Any, start: Any, shape: Any) -> Any:
    """`view(flat, start, shape)`: the contiguous array of that shape which begins at `flat[start]`."""
    result = types.Array(flat.dtype, len(shape), "C")
    sizes = UniTuple(types.intp, len(shape))

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        source = context.make_array(flat)(context, builder, arguments[0])
        extents = cgutils.unpack_tuple(builder, arguments[2])
        strides = [source.itemsize]
        for extent in extents[:0:-1]:
            strides.insert(0, builder.mul(strides[0], extent))
        array = context.make_array(result)(context, builder)
        data = builder.gep(source.data, [arguments[1]])
        populate_array(array, data, extents, strides, source.itemsize, None)
        return array._getvalue()

    return result(flat, types.intp, sizes), generate


view: Callable[[Any, Any, tuple[Any, ...]], Any] = intrinsic(_view)


def _flat(_context: Any, array: Any) -> Any:
    """`flat(array)`: a contiguous array as a vector."""
    result = types.Array(array.dtype, 1, "C")

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        source, vector = (
            context.make_array(array)(context, builder, arguments[0]),
            context.make_array(result)(context, builder),
        )
        populate_array(vector, source.data, [source.nitems], [source.itemsize], source.itemsize, None)
        return vector._getvalue()

    return result(array), generate


flat: Callable[[Any], Any] = intrinsic(_flat)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    shown = False

    def on_start(self, started: Any) -> None:
        if not self.shown and started.data["dispatcher"].py_func.__module__.startswith("pyport."):
            self.shown = True
            print("pyport: compiling for this machine; later runs reuse the result.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
