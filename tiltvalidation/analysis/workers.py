"""Threads for work that spends its time inside numpy."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Iterator, Optional

from threadpoolctl import threadpool_limits

from tiltvalidation.core.mapper import Mapper


@contextlib.contextmanager
def workers(threads: Optional[int]) -> Iterator[Mapper]:
    """Yield a `map` that runs on so many threads, or on all cores.

    BLAS is held to one thread meanwhile: its own would compete with these, and change the rounding.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with threadpool_limits(1), ThreadPoolExecutor(threads or cores) as pool:
        yield pool.map
