"""The type of the function by which the core shares out its work, without knowing of threads or processes."""

from typing import Callable, Iterable

Mapper = Callable[[Callable, Iterable], Iterable]  # the built-in `map`, or that of a pool
