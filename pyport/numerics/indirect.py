"""Calls from one kernel to another by address, so that the caller is compiled once for all that it may call."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import cgutils, types
from numba.extending import intrinsic


def address_of(function: Any, *examples: Any) -> int:
    """Return where a kernel's code for arguments like these starts. It is valid in this process only."""
    signature = tuple(map(numba.typeof, examples))
    function.compile(signature)
    compiled = function.overloads[signature]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def _call_at(_context: Any, address: Any, arguments: Any) -> Any:
    """`call_at(address, arguments)`: call a kernel that returns a float, with contiguous arrays like its examples."""
    if any(isinstance(kind, types.Array) and kind.layout != "C" for kind in arguments):
        return None

    def generate(context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        convention = context.call_conv
        prototype = convention.get_function_type(types.float64, arguments.types)
        function = builder.inttoptr(given[0], prototype.as_pointer())
        values = cgutils.unpack_tuple(builder, given[1])
        status, result = convention.call_function(builder, function, types.float64, arguments.types, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return types.float64(types.intp, arguments), generate


call_at: Callable[[int, tuple[Any, ...]], float] = intrinsic(_call_at)
