"""How many processor cores this process may use."""

import os


def count_cores() -> int:
    """The cores that the system grants this process. Under a queue, these can be far fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
