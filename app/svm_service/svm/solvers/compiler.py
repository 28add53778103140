"""How inner loops are compiled: cached on disk, free of the interpreter lock, with NaN and infinity intact."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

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


def on_rows(operation: str, length: int) -> Callable[..., None]:
    """A compiled f(target, i, first, j, second, k), which sets target[i] to LLVM's operation on the other two rows.

    The arrays are contiguous, with rows of that length. The compiler does not vectorise so short a loop by itself.
    """

    @intrinsic  # type: ignore[untyped-decorator]
    def apply(typing: Any, target: Any, i: Any, first: Any, j: Any, second: Any, k: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            vector = ir.VectorType(context.get_value_type(target.dtype), length)
            into, *sources = (
                builder.gep(
                    builder.bitcast(context.make_array(kind)(context, builder, array).data, vector.as_pointer()), [row]
                )
                for kind, array, row in zip(signature.args[::2], arguments[::2], arguments[1::2], strict=True)
            )
            operands = (builder.load(source, align=1) for source in sources)
            builder.store(getattr(builder, operation)(*operands), into, align=1)

        return types.void(target, types.intp, first, types.intp, second, types.intp), generate

    return cast(Callable[..., None], apply)


def _marked(function: Function) -> Function:
    """Ties its cache to every solver's source. numba names a cache after its function, and watches only that one's
    file, though the machine code holds what it calls from other files too.
    """
    function.__qualname__ += f"_{_DIGEST}"
    return function
