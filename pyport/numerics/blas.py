"""SciPy's BLAS and LAPACK for kernels, on contiguous row-major matrices.

Fortran sees each matrix transposed, so its upper triangle is our lower one and its left is our right.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import get_cython_function_address, intrinsic

from pyport.numerics.arrays import Floats
from pyport.numerics.compiled import NO, YES, subroutine, view

_TINY = 24  # Up to here BLAS takes longer to set up than to compute.
_N, _T, _L, _R, _U = map(ord, "NTLRU")


def _routine(library: str, name: str) -> Callable[[tuple[Any, ...]], int]:
    """Bind a routine by symbol, which unlike an address survives in numba's cache.

    The result takes one tuple of arguments and returns the last of them, which for LAPACK is its status.
    """
    symbol = f"pyport_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))

    def call(_context: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, packed: Any) -> Any:
            pointers = []
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, packed[0]), strict=True):
                if isinstance(kind, types.Array):
                    pointers.append(context.make_array(kind)(context, builder, value).data)
                else:
                    target = types.float64 if isinstance(kind, types.Float) else types.int32
                    pointers.append(cgutils.alloca_once_value(builder, context.cast(builder, value, kind, target)))
            prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
            function = cgutils.get_or_insert_function(builder.module, prototype, symbol)
            builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t) for pointer in pointers])
            return builder.load(pointers[-1])

        return types.int32(arguments), generate

    return intrinsic(call)


_gemm, _syrk, _trsm = (_routine("blas", name) for name in ("dgemm", "dsyrk", "dtrsm"))
_potrf, _trtri, _lauum = (_routine("lapack", name) for name in ("dpotrf", "dtrtri", "dlauum"))


@subroutine
def _dot_rows(out: Floats, keep: float, scale: float, left: Floats, right: Floats, lower: bool) -> None:
    for i in range(len(left)):
        for j in range(i + 1 if lower else len(right)):
            total = 0.0
            if left.shape[1] == 1:
                total = left[i, 0] * right[j, 0]
            else:
                for n in range(left.shape[1]):
                    total += left[i, n] * right[j, n]
            out[i, j] = scale * total + (keep * out[i, j] if keep else 0.0)


@subroutine
def multiply(out: Floats, keep: float, scale: float, left: Floats, right: Floats) -> None:
    """out = keep * out + scale * left @ right."""
    (rows, columns), inner = out.shape, len(right)
    if columns == 1 and inner <= _TINY:
        for i in range(rows):
            total = 0.0
            for n in range(inner):
                total += left[i, n] * right[n, 0]
            out[i, 0] = scale * total + (keep * out[i, 0] if keep else 0.0)
    elif rows * columns * inner:
        _gemm((_N, _N, columns, rows, inner, scale, right, columns, left, inner, keep, out, columns))


@subroutine
def multiply_rows(out: Floats, keep: float, scale: float, left: Floats, right: Floats) -> None:
    """out = keep * out + scale * left @ right.T."""
    (rows, columns), inner = out.shape, left.shape[1]
    if rows * columns <= _TINY or rows * columns * inner <= 2 * _TINY:
        _dot_rows(out, keep, scale, left, right, NO)
    elif rows * columns * inner:
        _gemm((_T, _N, columns, rows, inner, scale, right, inner, left, inner, keep, out, columns))


@subroutine
def multiply_columns(out: Floats, keep: float, scale: float, left: Floats, right: Floats) -> None:
    """out = keep * out + scale * left.T @ right."""
    (rows, columns), inner = out.shape, len(right)
    if rows * columns * inner:
        _gemm((_N, _T, columns, rows, inner, scale, right, columns, left, rows, keep, out, columns))


@subroutine
def gram(out: Floats, keep: float, scale: float, rows: Floats) -> None:
    """The lower triangle of out = keep * out + scale * rows @ rows.T."""
    count, inner = rows.shape
    if count * count <= 2 * _TINY or count * count * inner <= 6 * _TINY:
        _dot_rows(out, keep, scale, rows, rows, YES)
    elif inner:
        _syrk((_U, _T, count, inner, scale, rows, inner, keep, out, count))


@subroutine
def cholesky(matrix: Floats) -> bool:
    """Replace the lower triangle by its Cholesky factor L; return whether that exists."""
    return _potrf((_U, len(matrix), matrix, len(matrix), 0)) == 0


@subroutine
def divide_rows(rows: Floats, lower: Floats, transposed: bool) -> None:
    """rows = rows @ inv(L), or rows @ inv(L).T."""
    size = len(lower)
    _trsm((_L, _U, _T if transposed else _N, _N, size, len(rows), 1.0, lower, size, rows, size))


@subroutine
def divide_columns(columns: Floats, lower: Floats, transposed: bool) -> None:
    """columns = inv(L) @ columns, or inv(L).T @ columns."""
    size, count = columns.shape
    _trsm((_R, _U, _T if transposed else _N, _N, count, size, 1.0, lower, size, columns, count))


@subroutine
def mirror(matrix: Floats) -> None:
    """Copy the lower triangle to the upper."""
    for start in range(0, len(matrix), 8):  # Strips keep the reads within a few cache lines.
        for i in range(start, len(matrix)):
            for j in range(start, min(start + 8, i)):
                matrix[j, i] = matrix[i, j]


@subroutine
def weighted_inverse(lower: Floats, weights: Floats) -> None:
    """Replace L by the full matrix inv(L).T @ diag(weights) @ inv(L)."""
    size = len(lower)
    _trtri((_U, _N, size, lower, size, 0))
    for i in range(size):
        root = weights[i] ** 0.5
        for j in range(i + 1):
            lower[i, j] *= root
    _lauum((_U, size, lower, size, 0))
    mirror(lower)


@subroutine
def clear(flat: Floats, start: int, count: int) -> None:
    values = view(flat, start, (count,))
    for i in range(count):
        values[i] = 0.0


@subroutine
def copy(source: Floats, target: Floats) -> None:
    for i in range(len(source)):
        target[i] = source[i]
