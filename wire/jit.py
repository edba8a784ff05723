"""numba's compiler, with the options that every kernel uses and with the function's type kept."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. The cache notices changes to the kernel's own file only."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def leaf(function: Function) -> Function:
    """A kernel that allocates no array. Without reference counting, passing arrays to it costs nothing."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function))
