"""The picks of each micrograph, and how a tilt moves them.

Places are measured from the middle of the micrograph in units of its width (the square root of its area), so that
nothing depends on the pixel size. A tilt leaves distances along its axis as they are, and foreshortens those across
it. A particle above or below the middle of the ice also moves across the axis, by its height times sin(tilt).
"""

import functools
import math
from dataclasses import dataclass
from typing import List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
from scipy.spatial import cKDTree

from tiltvalidation.core.particles import Particles, number_names

# What is expected before anything is fitted, as standard deviations in widths of a micrograph 5,000 A wide.
_PICKING_ERROR = 0.004  # 20 A between the two picks of a particle
_HEIGHT_IN_ICE = 0.035  # a layer 600 A thick
_DENSITY_NEIGHBOURS = 8


@dataclass(frozen=True)
class Field:
    """The picks of one micrograph."""

    name: str
    side: int  # which of the input sets holds it
    rows: np.ndarray  # (n,), in that set
    places: np.ndarray  # (n, 2)
    defocus_angstrom: Optional[np.ndarray]  # (n,)

    def without_repeats(self) -> "Field":
        """One row for each place: the copies that symmetry expansion makes would compete for a partner."""
        kept = np.sort(np.unique(self.places @ [1, 1j], return_index=True)[1])
        defocus = None if self.defocus_angstrom is None else self.defocus_angstrom[kept]
        return Field(self.name, self.side, self.rows[kept], self.places[kept], defocus)

    @functools.cached_property
    def density(self) -> np.ndarray:
        """Picks per unit of area around each pick, so that a match among crowded picks counts for less."""
        count = min(_DENSITY_NEIGHBOURS, len(self.rows) - 1)
        radii = cKDTree(self.places).query(self.places, [count + 1])[0][:, 0]
        return np.maximum((count - 1) / (np.pi * np.maximum(radii, _PICKING_ERROR) ** 2), len(self.rows))


class Stage(NamedTuple):
    """A trial or measured motion from a flat specimen to a tilted one. The axis is only a line, and the tilt a size."""

    tilt_deg: float
    axis_deg: float
    turn_deg: float = 0.0  # of the whole tilted micrograph
    measured_scatter: Optional[np.ndarray] = None

    @property
    def frame(self) -> np.ndarray:
        """Multiply places in the tilted micrograph by this, to get them along and across the axis."""
        return turning(self.axis_deg + self.turn_deg)

    @property
    def motion(self) -> np.ndarray:
        """Multiply places in the flat micrograph by this, to get their partners' along and across the axis."""
        return turning(self.axis_deg) * [1, math.cos(math.radians(self.tilt_deg))]

    @property
    def scatter(self) -> np.ndarray:
        """The expected standard deviation of partners about those places, along and across the axis."""
        if self.measured_scatter is not None:
            return np.maximum(self.measured_scatter, _PICKING_ERROR / 4)
        parallax = _HEIGHT_IN_ICE * math.sin(math.radians(self.tilt_deg))
        return np.array([_PICKING_ERROR, math.hypot(_PICKING_ERROR, parallax)])


def turning(angle_deg: float) -> np.ndarray:
    """The 2 x 2 matrix whose columns are x and y, turned by this angle from x towards y."""
    cosine, sine = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
    return np.array([[cosine, -sine], [sine, cosine]])


def has_places(particles: Particles) -> bool:
    """Whether the set says where its particles were picked. Some programs write one constant in place of that."""
    places = particles.coordinates_px
    if places is None or particles.micrographs is None or not np.isfinite(places).all():
        return False
    return bool(np.ptp(places, axis=0).min() > 0)


def split_fields(sets: Sequence[Particles]) -> Tuple[List[Field], float]:
    """The micrographs of sets that have places, each set's in the order of their names, and their width in pixels."""
    everywhere = np.concatenate([one.coordinates_px for one in sets if one.coordinates_px is not None])
    middle = (everywhere.min(axis=0) + everywhere.max(axis=0)) / 2
    width_px = math.sqrt(np.ptp(everywhere.astype(float), axis=0).prod())
    fields = []
    for side, one in enumerate(sets):
        assert one.micrographs is not None and one.coordinates_px is not None
        names, index = number_names(one.micrographs)
        for name, rows in zip(names, rows_by_number(index)):
            defocus = (
                None if one.ctf is None else (one.ctf.defocus_u_angstrom[rows] + one.ctf.defocus_v_angstrom[rows]) / 2
            )
            fields.append(Field(str(name), side, rows, (one.coordinates_px[rows] - middle) / width_px, defocus))
    return fields, width_px


def rows_by_number(index: np.ndarray) -> List[np.ndarray]:
    """The rows that hold 0, those that hold 1, and so on, each in their own order."""
    return np.split(np.argsort(index, kind="stable"), np.cumsum(np.bincount(index))[:-1])
