"""Sharing one large calculation among the cores."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from svm_service.limits import usable_cores
from svm_service.svm.arrays import Floats, Matrix

_MAX_THREADS = 4
_in_use = threading.Lock()
_limiting = threading.Lock()


def on_spare_cores(work: Callable[[Matrix], Floats], blocks: Iterable[Matrix]) -> list[Floats]:
    """One caller at a time gets threads. The others neither wait nor crowd the cores further."""
    if not _in_use.acquire(blocking=False):
        return list(map(work, blocks))
    caller_errors = np.geterr()
    try:
        pool = ThreadPoolExecutor(min(usable_cores(), _MAX_THREADS), initializer=lambda: np.seterr(**caller_errors))
        # BLAS's own threads would fight with these.
        with one_blas_thread(), pool:
            return list(pool.map(work, blocks))
    finally:
        _in_use.release()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so of overlapping callers only the first sets it, and restores it.

    A second caller would take the first one's limit for the original value, and restore that.
    """
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _libraries("scipy.linalg" in sys.modules).limit(limits=1):
            yield
    finally:
        _limiting.release()


@cache
def _libraries(has_scipy: bool) -> ThreadpoolController:
    """Finding them takes milliseconds. SciPy brings a BLAS of its own, so they are found again once it is loaded."""
    return ThreadpoolController().select(user_api="blas")
