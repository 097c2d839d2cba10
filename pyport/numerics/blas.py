"""SciPy's BLAS and LAPACK for kernels, on contiguous row-major matrices.

Fortran sees each matrix transposed, so its upper triangle is our lower one and its left is our right.
"""

from pyport.numerics.arrays import Floats
from pyport.numerics.compiled import NO, YES, require_shapes, scipy_routine, subroutine, view

_TINY = 24  # Up to here BLAS takes longer to set up than to compute.
_N, _T, _L, _R, _U = map(ord, "NTLRU")

_gemm, _syrk, _trsm = (scipy_routine("blas", name) for name in ("dgemm", "dsyrk", "dtrsm"))
_potrf, _trtri, _lauum = (scipy_routine("lapack", name) for name in ("dpotrf", "dtrtri", "dlauum"))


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
    rows, columns = out.shape
    inner = len(right)
    require_shapes((len(left) >= rows) & (left.shape[1] == inner) & (right.shape[1] == columns))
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
    rows, columns = out.shape
    inner = left.shape[1]
    require_shapes((len(left) == rows) & (len(right) == columns) & (right.shape[1] == inner))
    if rows * columns <= _TINY or rows * columns * inner <= 2 * _TINY:
        _dot_rows(out, keep, scale, left, right, NO)
    elif rows * columns * inner:
        _gemm((_T, _N, columns, rows, inner, scale, right, inner, left, inner, keep, out, columns))


@subroutine
def multiply_columns(out: Floats, keep: float, scale: float, left: Floats, right: Floats) -> None:
    """out = keep * out + scale * left.T @ right."""
    rows, columns = out.shape
    inner = len(right)
    require_shapes((len(left) >= inner) & (left.shape[1] == rows) & (right.shape[1] == columns))
    if rows * columns * inner:
        _gemm((_N, _T, columns, rows, inner, scale, right, columns, left, rows, keep, out, columns))


@subroutine
def gram(out: Floats, keep: float, scale: float, rows: Floats) -> None:
    """The lower triangle of out = keep * out + scale * rows @ rows.T."""
    count, inner = rows.shape
    require_shapes((len(out) >= count) & (out.shape[1] == count))
    if count * count <= 2 * _TINY or count * count * inner <= 6 * _TINY:
        _dot_rows(out, keep, scale, rows, rows, YES)
    elif inner:
        _syrk((_U, _T, count, inner, scale, rows, inner, keep, out, count))


@subroutine
def cholesky(matrix: Floats) -> bool:
    """Replace the lower triangle by its Cholesky factor L; return whether that exists."""
    require_shapes(matrix.shape[1] == len(matrix))
    return _potrf((_U, len(matrix), matrix, len(matrix), 0)) == 0


@subroutine
def divide_rows(rows: Floats, lower: Floats, transposed: bool) -> None:
    """rows = rows @ inv(L), or rows @ inv(L).T."""
    size = len(lower)
    require_shapes((lower.shape[1] == size) & (rows.shape[1] == size))
    _trsm((_L, _U, _T if transposed else _N, _N, size, len(rows), 1.0, lower, size, rows, size))


@subroutine
def divide_columns(columns: Floats, lower: Floats, transposed: bool) -> None:
    """columns = inv(L) @ columns, or inv(L).T @ columns."""
    size, count = columns.shape
    require_shapes((len(lower) >= size) & (lower.shape[1] == size))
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
    require_shapes(lower.shape[1] == size)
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
