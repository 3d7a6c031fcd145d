"""What alignment, validation from maps and the following of a refinement return."""

from dataclasses import dataclass
from typing import Dict, List, Optional

import numpy as np

from tiltvalidation.core.density import DensityMap
from tiltvalidation.core.matching.options import AlignOptions
from tiltvalidation.core.particles import Particles
from tiltvalidation.core.results import Result
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.core.tilt.result import Comparison, TiltResult, required

ALIGNMENT_NOTES = (
    "contrast_inverted",  # the images have the opposite contrast to the map's, and were aligned as such
    "contrast_undecided",  # both fit alike, or the stated one fits worse; the wrong one can mimic the other hand
    "no_ctf",  # the particles state no CTF, so none was applied
    "map_off_centre",  # the particle is off the middle of its box, and was centred for the search
    "other_setting",  # the map has the stated group in another setting, `symmetry`, which was used instead
    "symmetry_missing",  # the map lacks the stated symmetry, so all orientations were searched
    "higher_symmetry",  # the map has a larger group than the stated one, `symmetry`, which was used instead
)
REFINEMENT_SOURCES = ("maps", "angles")


@dataclass(frozen=True)
class AlignmentSummary:
    """The settings that one set of images and one map led to."""

    symmetry: str  # the orientations are defined up to this group
    diameter_angstrom: float
    resolution_angstrom: float
    search_resolution_angstrom: float  # of the global search
    sampling_deg: float  # of the global search
    max_shift_angstrom: float
    contrast: str  # same or inverted
    signal: float  # the matched filter's signal-to-noise ratio in a typical image; under about 8, many are lost
    notes: List[str]  # codes from ALIGNMENT_NOTES


@dataclass(frozen=True)
class Alignment(Result):
    """Particles with the orientations and origins that fit one map best."""

    KIND = "alignment"

    inputs: Dict[str, str]  # particles, map
    options: AlignOptions
    n_particles: int
    summary: AlignmentSummary
    particles: Particles  # every input particle, in its order
    particle_file: Optional[str]  # that they were read from, whose other columns the output keeps
    scores: np.ndarray  # (n,), the log-likelihood of each image at its pose, less that of pure noise


@dataclass(frozen=True)
class Landscape:
    """How well the tilted images match the map at trial tilts from their partners' orientations."""

    tilts_deg: np.ndarray  # (m,), the trial rotations about x and about y; tilt t about axis a is t (cos a, sin a)
    scores: np.ndarray  # (m, m), the mean correlation, indexed [about y, about x]
    n_pairs: int  # the pairs that were averaged


@dataclass(frozen=True)
class MapScore:
    """The tilt-pair test of one map."""

    label: str
    source: str
    verdict: str
    tilt_deg: float
    axis_deg: float
    kappa: float
    outlier_fraction: float
    p_value: float
    angular_accuracy_deg: float  # NaN where the pairs give none, as is the next
    b_factor_angstrom2: float


@dataclass(frozen=True)
class MapValidation(TiltResult):
    """The tilt-pair result of the best map as it was given, with the ranking and the alignments behind it."""

    KIND = "map"

    align_options: AlignOptions = required()
    ranking: List[MapScore] = required()  # best first
    best_index: int = required()  # where the best map stood among those given, from 0
    comparison: Optional[Comparison] = required()  # None for a single map
    landscape: Landscape = required()
    mirrored: bool = required()  # the verdict is opposite_hand, so the next three are converted to the other hand
    best_map: DensityMap = required()
    untilted_alignment: Alignment = required()
    tilted_alignment: Alignment = required()


@dataclass(frozen=True)
class RefinementStep:
    """One map, or one set of angles, of one iteration."""

    iteration: int
    series: str  # such as "half 1" or "class 2"; "all" for angles and for a refinement of one map
    resolution_angstrom: float  # the refinement's own estimate; NaN where its model file is gone
    score: MapScore


@dataclass(frozen=True)
class RefinementProgress(Result):
    """The tilt-pair test along a refinement."""

    KIND = "refinement"

    inputs: Dict[str, str]  # untilted, tilted, job
    options: TiltOptions
    align_options: AlignOptions
    source: str  # from REFINEMENT_SOURCES
    n_pairs: int
    steps: List[RefinementStep]  # by iteration, then series
