"""How inner loops are compiled: cached on disk, free of the interpreter lock, with NaN and infinity intact."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])
_SOURCE = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_DIGEST = hashlib.sha256(_SOURCE).hexdigest()[:12]
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy"}


def compiled(function: Function) -> Function:
    """Sums may be reordered, so that they vectorise."""
    return cast(Function, njit(_marked(function), fastmath={"reassoc", "contract", "nsz"}, **_OPTIONS))


def compiled_in_order(function: Function) -> Function:
    """Sums are not reordered, for code that depends on how each step rounds."""
    return cast(Function, njit(_marked(function), fastmath={"contract", "nsz"}, **_OPTIONS))


def _marked(function: Function) -> Function:
    """Ties its cache to every solver's source. numba names a cache after its function, and watches only that one's
    file, though the machine code holds what it calls from other files too.
    """
    function.__qualname__ += f"_{_DIGEST}"
    return function
