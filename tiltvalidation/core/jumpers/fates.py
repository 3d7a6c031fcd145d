"""Where each particle ended, and how faithfully it stayed there."""

from typing import List, Optional

import numpy as np

from tiltvalidation.core.jumpers.history import History
from tiltvalidation.core.jumpers.result import ParticleFates


def follow_particles(
    history: History, rows: range, groups: List[List[int]], min_stability: float, ids: Optional[np.ndarray]
) -> ParticleFates:
    """Moves inside a group are no jumps. A particle that the window never visited has no stability."""
    group_of = np.zeros(history.n_classes + 1, history.classes.dtype)
    home_of = np.arange(history.n_classes + 1, dtype=history.classes.dtype)
    for number, group in enumerate(groups, 1):
        group_of[group], home_of[group] = number, group[0]
    last_class = history.classes[-1]
    home = home_of[last_class]
    at_home, visits = np.zeros((2, history.n_particles), np.uint16)
    for row in rows if len(rows) > 1 else ():
        visited = history.visited(row)
        visits += visited
        at_home += visited & (home_of.take(history.classes[row]) == home)
    with np.errstate(invalid="ignore"):
        stability = at_home / visits
    return ParticleFates(ids, last_class, group_of[last_class], stability.astype(np.float32), stability < min_stability)
