"""What each pair measures: one rotation D = A_tilted @ S @ A_untilted.T for each symmetry operator S.

D is split as Rz(twist) @ stage_rotation(tilt, axis), so tilt and axis say where the beam went, as seen in the untilted
image. A mate is held as five numbers: the unit vector of its tilt and axis, then the cosine and sine of its twist.
"""

import math
from dataclasses import dataclass
from typing import Any, Tuple

import numpy as np
from scipy.spatial.transform import Rotation

from tiltvalidation.core.geometry import stage_rotation
from tiltvalidation.core.sphere.vectors import vectors_as_angles

DIRECTION, TWIST = slice(0, 3), slice(3, 5)


@dataclass(frozen=True)
class Mates:
    """The candidates for each of n pairs."""

    features: np.ndarray  # (5, k, n): all mates, or the k that matter; both twist rows are 0 if it is unknown
    order: int  # how many mates a pair has in all
    background: np.ndarray  # (n,), the density of outliers at each pair, where uniform is 1

    @property
    def n_pairs(self) -> int:
        return self.features.shape[2]

    def take(self, rows: Any) -> "Mates":
        return Mates(np.ascontiguousarray(self.features[:, :, rows]), self.order, self.background[rows])


def mates_of_poses(untilted: np.ndarray, tilted: np.ndarray, operators: np.ndarray) -> Mates:
    """Every mate of each pair of orientations, shapes (n, 3, 3)."""
    before, after = (np.ascontiguousarray(poses.transpose(1, 2, 0)) for poses in (untilted, tilted))

    def entry(row: int, column: int) -> np.ndarray:
        """D[row, column] is these nine numbers times the nine of S."""
        return (after[row, :, None] * before[column, None]).reshape(9, -1)

    terms = [entry(2, 1), -entry(2, 0), entry(2, 2), entry(0, 0) + entry(1, 1), entry(1, 0) - entry(0, 1)]
    features = operators.reshape(-1, 9) @ np.array(terms)
    features[TWIST] /= np.maximum(1 + features[2], 1e-6)
    return Mates(features, len(operators), np.ones(len(untilted)))


def mates_of_directions(vectors: np.ndarray, background: np.ndarray) -> Mates:
    """Directions (n, 3) whose mate was chosen elsewhere, and whose twist is unknown."""
    features = np.zeros((5, 1, len(vectors)))
    features[DIRECTION, 0] = vectors.T
    return Mates(features, 1, background)


def twist_deg(features: np.ndarray) -> np.ndarray:
    """The twist, -180 to 180, of features (5, ...); NaN where it is unknown."""
    cosine, sine = features[TWIST].copy()  # contiguous, as in vectors_as_angles
    return np.where(features[TWIST].any(axis=0), np.degrees(np.arctan2(sine, cosine)), np.nan)


def centre_rotation(features: np.ndarray) -> np.ndarray:
    """The rotation D (3, 3) of one mate or of a cluster's centre, from its features (5,)."""
    turn = Rotation.from_rotvec([0, 0, math.atan2(features[4], features[3])]).as_matrix()
    return turn @ stage_rotation(*map(float, vectors_as_angles(features[DIRECTION])))


def mate_angles_deg(features: np.ndarray) -> Tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Tilt, axis, twist and out-of-plane error of features (5, n).

    The last is the angle from the image plane to the axis of the whole rotation.
    """
    tilt, axis = vectors_as_angles(features[DIRECTION].T)
    twist = twist_deg(features)
    half_tilt, half_twist = np.radians(tilt) / 2, np.radians(twist) / 2
    out_of_plane = np.arctan2(np.abs(np.cos(half_tilt) * np.sin(half_twist)), np.sin(half_tilt))
    return tilt, axis, twist, np.degrees(out_of_plane)
