"""Sharing one large calculation among the cores."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from app.arrays import Floats, Matrix
from app.machine_limits import usable_cores

_MOST_THREADS = 4
_in_use = threading.Lock()


def on_spare_cores(work: Callable[[Matrix], Floats], blocks: Iterable[Matrix]) -> list[Floats]:
    """One caller at a time gets threads. The others neither wait nor crowd the cores further."""
    if not _in_use.acquire(blocking=False):
        return list(map(work, blocks))
    caller_errors = np.geterr()
    try:
        pool = ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS), initializer=lambda: np.seterr(**caller_errors))
        # BLAS's own threads would fight with these.
        with blas().limit(limits=1, user_api="blas"), pool:
            return list(pool.map(work, blocks))
    finally:
        _in_use.release()


@cache
def blas() -> ThreadpoolController:
    """It controls the libraries that were loaded before its first use."""
    return ThreadpoolController()
