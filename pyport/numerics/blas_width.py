"""The width of the integers that SciPy's BLAS and LAPACK take. With a wrong one they would read garbage as sizes."""

import re

from scipy.linalg import cython_blas, cython_lapack

_BITS = {"int": 32, "int32_t": 32, "npy_int32": 32, "long long": 64, "PY_LONG_LONG": 64, "int64_t": 64, "npy_int64": 64}


def bits_in(*signatures: str) -> int:
    """Read it from C signatures whose last argument is an integer."""
    kinds = {"".join(re.findall(r", ([\w ]+) \*\)", signature)) for signature in signatures}
    if len(kinds) > 1 or not kinds <= _BITS.keys():
        raise ImportError(
            f"pyport cannot tell how wide the integers of this SciPy's BLAS are: it calls them {sorted(kinds)}. "
            "Install SciPy from PyPI or conda-forge, or upgrade pyport."
        )
    return _BITS[kinds.pop()]


def integer_bits() -> int:
    """A Cython capsule is named after its function's signature."""
    return bits_in(repr(cython_blas.__pyx_capi__["dgemm"]), repr(cython_lapack.__pyx_capi__["dpotrf"]))
