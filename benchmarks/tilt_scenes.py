"""Simulated orientations of tilt pairs, well behaved and not, for the error-rate benchmark and the tests."""

from dataclasses import dataclass
from typing import Optional, Tuple

import numpy as np
from scipy.spatial.transform import Rotation

from tiltvalidation.analysis.tilt.angles import validate_tilt
from tiltvalidation.core.geometry import random_rotations, rotations_from_euler, stage_rotation, symmetry_operators
from tiltvalidation.core.particles import Particles
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.core.tilt.result import TiltResult
from tiltvalidation.core.tilt.simulate import random_errors

AXIS_DEG = 35.0
_VIEW_KAPPA = 100.0  # preferred and stuck views scatter by about 8 degrees

# Table 1 of Russo and Passmore: symmetry, tilt, pairs and kappa.
TABLE_1 = {
    "Rotavirus 5": ("I", 5, 18, 8200),
    "Rotavirus 10": ("I", 10, 14, 3295),
    "70S": ("C1", 10, 15202, 2661),
    "PDH": ("I", 10, 50, 175),
    "Beta-gal Falcon": ("D2", 10, 93, 74),
    "Beta-gal Eagle": ("D2", 10, 119, 19),
}


@dataclass(frozen=True)
class Scene:
    """An experiment. Outliers are drawn pair by pair, so their number varies."""

    symmetry: str = "C1"
    tilt_deg: float = 10.0  # as stated
    n_pairs: int = 200
    kappa: float = 175.0
    outliers: float = 0.0  # 1 is pure noise
    true_tilt_deg: Optional[float] = None
    mirrored: float = 0.0  # the share of pairs that follow the other hand
    views: str = "uniform"  # "preferred": one view at any in-plane angle; "top": that along z; "stuck": one pose
    strays: str = "views"  # outliers are drawn like the views; or "flipped" by 180 degrees; or near "untilted"
    in_plane_deg: float = 0.0
    twist_factor: float = 1.0  # scatter of the twist over that of the direction
    heavy_tails: bool = False  # kappa varies from pair to pair, as for Student's distribution with 4 degrees of freedom
    n_micrographs: int = 0
    motion_deg: float = 0.0  # standard deviation of each micrograph's own rotation, about x and about y

    def run(self, rng: np.random.Generator, axis_deg: Optional[float] = AXIS_DEG) -> TiltResult:
        return validate_tilt(*self.draw(rng), TiltOptions(self.tilt_deg, axis_deg, self.symmetry))

    def draw(self, rng: np.random.Generator) -> Tuple[Particles, Particles]:
        n, operators = self.n_pairs, symmetry_operators(self.symmetry)
        home = np.eye(3) if self.views == "top" else random_rotations(1, rng)[0]
        tilt_deg = self.tilt_deg if self.true_tilt_deg is None else self.true_tilt_deg
        stages = np.array([stage_rotation(tilt_deg, AXIS_DEG), stage_rotation(-tilt_deg, AXIS_DEG)])
        micrograph = np.arange(n) * self.n_micrographs // n
        motions = rng.normal(0, self.motion_deg, (self.n_micrographs + 1, 3)) * [1, 1, 0]
        moved = Rotation.from_rotvec(motions, degrees=True).as_matrix()[micrograph]
        untilted = self._views(home, rng)
        tilted = self._errors(rng) @ stages[(rng.random(n) < self.mirrored).astype(int)] @ moved @ untilted

        stray = rng.random(n) < self.outliers
        if self.strays == "flipped":
            untilted[stray] = turn(180) @ untilted[stray]
        elif self.strays == "untilted":
            tilted[stray] = (random_errors(n, 15, 15, rng) @ untilted)[stray]
        else:  # a stuck exposure sits just where it would flatter the stated tilt
            tilted[stray] = self._views(stage_rotation(self.tilt_deg, AXIS_DEG) @ home, rng)[stray]
        tilted = turn(self.in_plane_deg) @ tilted @ operators[rng.integers(len(operators), size=n)]
        names = micrograph.astype(str) if self.n_micrographs else None
        return Particles("untilted", n, rotations=untilted, micrographs=names), Particles("tilted", n, rotations=tilted)

    def _views(self, home: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.views == "uniform":
            return random_rotations(self.n_pairs, rng)
        return random_errors(self.n_pairs, _VIEW_KAPPA, _VIEW_KAPPA if self.views == "stuck" else 0, rng) @ home

    def _errors(self, rng: np.random.Generator) -> np.ndarray:
        errors = random_errors(self.n_pairs, self.kappa, self.kappa / self.twist_factor**2, rng)
        if not self.heavy_tails:
            return errors
        stretch = np.sqrt(4 / rng.chisquare(4, (self.n_pairs, 1)))
        return Rotation.from_rotvec(Rotation.from_matrix(errors).as_rotvec() * stretch).as_matrix()


def turn(angle_deg: float) -> np.ndarray:
    """A rotation of the image about the beam."""
    return Rotation.from_rotvec([0, 0, angle_deg], degrees=True).as_matrix()


@dataclass(frozen=True)
class AxisScene:
    """Particles that lie with a symmetry axis along the beam, each image with its own error and its own mate."""

    symmetry: str
    spread_deg: float  # the views lie evenly within this angle of the axis
    stated: bool  # whether the analysis is told the symmetry
    tilt_deg: float = 10.0

    def draw(self, rng: np.random.Generator, mirrored: bool) -> Tuple[Particles, Particles]:
        """The number of pairs, kappa and the share of outliers vary from one call to the next."""
        n, kappa, outliers = int(rng.choice([30, 100, 300])), int(rng.choice([30, 175, 2000])), rng.choice([0, 0.2])
        slants = np.sqrt(rng.random(n)) * self.spread_deg
        views = rotations_from_euler(np.column_stack([rng.uniform(0, 360, n), slants, rng.uniform(0, 360, n)]))
        stage, operators = stage_rotation(self.tilt_deg, AXIS_DEG + 180 * mirrored), symmetry_operators(self.symmetry)
        untilted, tilted = (
            random_errors(n, 2 * kappa, 2 * kappa, rng) @ poses @ operators[rng.integers(len(operators), size=n)]
            for poses in (views, stage @ views)
        )
        tilted = np.where(rng.random((n, 1, 1)) < outliers, random_rotations(n, rng), tilted)
        return Particles("untilted", n, rotations=untilted), Particles("tilted", n, rotations=tilted)

    def run(self, rng: np.random.Generator, mirrored: bool, turn_deg: Optional[float] = None) -> TiltResult:
        options = TiltOptions(self.tilt_deg, AXIS_DEG, self.symmetry if self.stated else "C1", turn_deg=turn_deg)
        return validate_tilt(*self.draw(rng, mirrored), options)
