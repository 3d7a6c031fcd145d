"""The two kinds of data that can be measured. Each gives the mates of chosen pairs, and its own test of chance."""

from dataclasses import dataclass
from typing import Union

import numpy as np

from tiltvalidation.core.tilt.chance import shuffle_p_value, uniform_p_value
from tiltvalidation.core.tilt.mates import DIRECTION, Mates, mates_of_directions, mates_of_poses

_LARGEST_ORDER = 60  # icosahedral
# Every group but a cyclic one has a mate within about 90 degrees of any direction, so its noise lies no farther.
_LARGEST_CYCLIC_ORDER = 17
_FAR_COSINE, _FAR_SHARE, _FAR_PAIRS = -0.2, 0.05, 3


@dataclass(frozen=True)
class PosePairs:
    """Both orientations of each pair, shapes (n, 3, 3)."""

    untilted: np.ndarray
    tilted: np.ndarray
    operators: np.ndarray

    @property
    def order(self) -> int:
        return len(self.operators)

    def mates(self, rows: np.ndarray) -> Mates:
        return mates_of_poses(self.untilted[rows], self.tilted[rows], self.operators)

    def p_value(self, rows: np.ndarray, pair: int, mate: int) -> float:
        return shuffle_p_value(self.untilted[rows], self.tilted[rows], self.operators, pair, mate)


@dataclass(frozen=True)
class TablePairs:
    """One direction for each pair, shape (n, 3), which another program chose among `order` mates."""

    vectors: np.ndarray
    order: int
    favoured: np.ndarray  # the direction towards which that choice may have leaned

    def mates(self, rows: np.ndarray) -> Mates:
        """Half of the outliers are taken to be uniform, and half to be the nearest of `order` uniform directions."""
        vectors = self.vectors[rows]
        nearest = self.order * ((1 + vectors @ self.favoured) / 2) ** (self.order - 1)
        return mates_of_directions(vectors, (1 + nearest) / 2)

    def p_value(self, rows: np.ndarray, pair: int, mate: int) -> float:
        return uniform_p_value(self.vectors[rows], self.order, pair)

    def p_value_if_folded(self, centre: np.ndarray) -> float:
        """The p-value if the table's program chose among the mates of a symmetry that nobody has stated."""
        cosines = self.vectors @ centre[DIRECTION]
        has_far_outliers = np.count_nonzero(cosines < _FAR_COSINE) >= max(_FAR_SHARE * len(cosines), _FAR_PAIRS)
        order = _LARGEST_CYCLIC_ORDER if has_far_outliers else _LARGEST_ORDER
        return uniform_p_value(self.vectors, order, int(cosines.argmax()))


Source = Union[PosePairs, TablePairs]
