"""Float32 Cholesky factorization that releases the GIL, so that the targets of one image can be fitted in parallel.

`scipy.linalg` holds the GIL throughout, and `numpy.linalg` computes in float64. This calls SciPy's LAPACK by address.
"""

import ctypes

import numpy as np

from auditor.core.arrays import Floats


def factorize_cholesky(matrix: Floats) -> Floats:
    """Return an array whose lower triangle is L, with `L @ L.T == matrix`. `matrix` may be overwritten."""
    factor = np.asfortranarray(matrix.T, np.float32)  # it is symmetric, so the transpose saves a copy
    _call_lapack("spotrf", b"L", len(factor), factor, len(factor))
    return factor


def solve_lower_triangular(factor: Floats, columns: Floats, *, transpose: bool = False) -> Floats:
    """Solve `L @ x == columns`, or `L.T @ x == columns`, for a `factor` from `factorize_cholesky`."""
    solution = np.array(columns, np.float32, order="F")
    size = len(factor)
    mode = b"T" if transpose else b"N"
    _call_lapack("strtrs", b"L", mode, b"N", size, solution.size // size, factor, size, solution, size)
    return solution


def _call_lapack(name: str, *arguments: bytes | int | Floats) -> None:
    """Fortran takes every argument by reference, and the status last."""
    from numba.extending import get_cython_function_address

    status = np.zeros(1, np.intc)
    arrays = [
        np.array(value, np.intc) if isinstance(value, int) else np.asarray(value) for value in (*arguments, status)
    ]
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(address)(*(array.ctypes.data for array in arrays))
    if status[0]:
        raise np.linalg.LinAlgError(f"{name} returned status {status[0]}")
