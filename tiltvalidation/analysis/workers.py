"""Threads for work that spends its time inside numpy."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Iterator, Optional

from threadpoolctl import threadpool_limits

from tiltvalidation.core.mapper import Mapper
from tiltvalidation.io.cores import count_cores


@contextlib.contextmanager
def workers(threads: Optional[int]) -> Iterator[Mapper]:
    """Yield a `map` that runs on so many threads, or on all cores.

    BLAS is held to one thread meanwhile: its own would compete with these, and change the rounding.
    """
    with threadpool_limits(1), ThreadPoolExecutor(threads or count_cores()) as pool:
        yield pool.map
