"""How inner loops are compiled: cached on disk, free of the interpreter lock, with NaN and infinity intact."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy"}


def compiled(function: Function) -> Function:
    """Sums may be reordered, so that they vectorise."""
    return cast(Function, njit(function, fastmath={"reassoc", "contract", "nsz"}, **_OPTIONS))


def compiled_in_order(function: Function) -> Function:
    """For code that depends on how each step rounds."""
    return cast(Function, njit(function, fastmath={"contract", "nsz"}, **_OPTIONS))
