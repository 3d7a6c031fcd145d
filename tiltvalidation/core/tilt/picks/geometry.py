"""What the places of partners say about the stage, with no map: the line of its axis, and the size of its tilt."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple, Sequence, Tuple

import numpy as np
from scipy import linalg

from tiltvalidation.core.tilt.picks.fields import Field, Stage, turning
from tiltvalidation.core.tilt.picks.overlay import with_constant

# The ice is seldom square to the beam. Its slope foreshortens the picks just as more or less tilt would.
AREA_SLOPE_DEG = 3.5  # standard deviation from area to area
GRID_SLOPE_DEG = 2.0  # and of what all areas have in common
_MAGNIFICATION_CHANGE = 0.002  # between two exposures, as a standard deviation
_AXES_DEG = np.arange(0, 180, 0.25)
_LEAST_VARIANCE = 1e-10


@dataclass(frozen=True)
class Area:
    """Two micrographs of the same area, and the picks in each that are partners."""

    first: Field
    second: Field
    first_picks: np.ndarray  # indices into the field
    second_picks: np.ndarray
    probability: np.ndarray  # of each pair being one particle

    def exchanged(self) -> "Area":
        return Area(self.second, self.first, self.second_picks, self.first_picks, self.probability)

    @functools.cached_property
    def design(self) -> np.ndarray:
        return with_constant(self.first.places[self.first_picks])

    @functools.cached_property
    def affine(self) -> np.ndarray:
        """The map (3, 2) that takes the rows of `design` to their partners' places."""
        return np.linalg.lstsq(self.design, self.second.places[self.second_picks], rcond=None)[0]

    @functools.cached_property
    def turn_and_stretch(self) -> Tuple[np.ndarray, np.ndarray]:
        """The map as a symmetric stretch of the first micrograph, followed by a turn."""
        return linalg.polar(self.affine[1:].T)

    @functools.cached_property
    def residuals(self) -> np.ndarray:
        """What the map leaves of each pair, (n, 2), turned back into the first micrograph."""
        return (self.second.places[self.second_picks] - self.design @ self.affine) @ self.turn_and_stretch[0]

    @functools.cached_property
    def leverage(self) -> float:
        """The variance of a slope that is fitted to these picks, over the variance of one pick."""
        return float(np.trace(np.linalg.pinv(self.design.T @ self.design)[1:, 1:]) / 2)


class Motion(NamedTuple):
    """The stage's motion as measured from all areas. Errors are standard deviations."""

    stage: Stage
    axis_error_deg: float
    ratios: np.ndarray  # for each area: distances across the axis in the second micrograph, over those in the first
    ratio_errors: np.ndarray

    @property
    def tilt_error_deg(self) -> float:
        return math.hypot(GRID_SLOPE_DEG, AREA_SLOPE_DEG / math.sqrt(len(self.ratios)))


def measure_motion(areas: Sequence[Area]) -> Motion:
    """The axis is the line along which no area is stretched, and along which partners scatter least."""
    stretches = np.array([area.turn_and_stretch[1] for area in areas])
    residuals = np.concatenate([area.residuals for area in areas])
    freedom = max(len(residuals) - 3 * len(areas), 1)
    covariance = residuals.T @ residuals / freedom + _LEAST_VARIANCE * np.eye(2)
    leverages = np.array([area.leverage for area in areas])[:, None]
    rough_tilt = math.acos(math.exp(-np.abs(np.log(np.abs(np.linalg.det(stretches)) + 1e-9)).mean()))
    from_slope = (math.radians(AREA_SLOPE_DEG) * math.sin(rough_tilt)) ** 2 + _MAGNIFICATION_CHANGE**2

    along = np.column_stack([np.cos(np.radians(_AXES_DEG)), np.sin(np.radians(_AXES_DEG))])
    across = along @ turning(90).T
    variances = np.array([((line @ covariance) * line).sum(axis=1) for line in (along, across)])
    lengthened, sheared = (np.einsum("ai,kij,aj->ka", along, stretches, line) for line in (along, across))
    least, most = np.linalg.eigvalsh(covariance)
    misfit = ((lengthened - 1) ** 2 / (_MAGNIFICATION_CHANGE**2 + least * leverages)).sum(axis=0)
    misfit += (4 * sheared**2 / (from_slope + (least + most) * leverages)).sum(axis=0)
    # Height in the ice can only add to the scatter across the axis.
    misfit += freedom * np.log(
        np.where(variances[0] < variances[1], variances.prod(axis=0), variances.mean(axis=0) ** 2)
    )
    best = int(misfit.argmin())
    weights = np.exp((misfit[best] - misfit) / 2)
    offsets_deg = (_AXES_DEG - _AXES_DEG[best] + 90) % 180 - 90

    ratios = stretches @ across[best] @ across[best] / lengthened[:, best]
    turn = np.mean([area.turn_and_stretch[0] for area in areas], axis=0)
    return Motion(
        stage=Stage(
            tilt_deg=math.degrees(math.acos(math.exp(-abs(np.log(np.abs(ratios)).mean())))),
            axis_deg=float(_AXES_DEG[best]),
            turn_deg=math.degrees(math.atan2(turn[1, 0], turn[0, 0])),
            measured_scatter=np.sqrt(variances[:, best]),
        ),
        axis_error_deg=math.hypot(math.sqrt(np.average(offsets_deg**2, weights=weights)), _AXES_DEG[1]),
        ratios=ratios,
        ratio_errors=np.sqrt(variances[:, best].sum() * leverages[:, 0]),
    )
