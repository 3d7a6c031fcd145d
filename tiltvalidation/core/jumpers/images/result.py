"""What the examination of the particle images found. Classes are named by the job's own numbers, from 1."""

from dataclasses import dataclass
from typing import List, Optional, Tuple

import numpy as np

KINDS = (
    "occupancy",  # a part is present in some particles and absent in others
    "motion",  # a part moves
    "artefact",  # the difference comes from the imaging
)
CAUSES = ("optics_group", "defocus", "view", "micrograph")  # what a variation may follow, the plainest first
QUALITIES = (
    "good",
    "junk",  # most images of the class show no particle
    "lost_poses",  # most show the particle's outline, but not its detail at their pose
)
SKIPPED = (  # why the images were not examined
    "turned_off",
    "no_particles",  # only maps were given, or the program's parameter files name no images
    "two_dimensional",  # the classes are 2D averages
    "helical",
    "no_2d_images",  # the particles are subtomograms, or name no images
    "unreadable",  # `Skipped.detail` says why
    "no_signal",  # too few images show a common structure
)


@dataclass(frozen=True)
class Variation:
    """One way in which the particles really differ."""

    kind: str  # one of KINDS
    continuous: Optional[bool]  # None if separate positions and a continuum fit about equally well
    separated: bool  # the groups of classes already divide it
    shares: Optional[List[float]]  # of the good particles at each position; None for a continuum
    intervals: Optional[List[Tuple[float, float]]]  # 95%, of each share
    # Its size between the outer positions, or across the middle nine tenths of a continuum. One of the three is set.
    mass_share: Optional[float]
    motion_angstrom: Optional[float]
    magnification: Optional[float]  # as a share of the particle's size
    follows: Optional[str]  # one of CAUSES, if that explains most of it
    centre_angstrom: List[float]  # where the map changes most: x, y, z from the box centre
    variance_ratio: float  # the variance of the particles along it, over that of the noise


@dataclass(frozen=True)
class Profile:
    """The data behind a variation. A continuum is cut into two halves, which then stand for its positions."""

    positions: np.ndarray  # (positions,), on the scale of `grid`
    grid: np.ndarray  # (points,), evenly spaced, in the variation's own unit of size
    density: np.ndarray  # (points,), the share of the particles at each point, with the noise taken out
    measured: np.ndarray  # (points,), the same with the noise left in
    class_shares: np.ndarray  # (K, positions), the share of each class's good particles at each position
    difference: np.ndarray  # a working map: the last position minus the first


@dataclass(frozen=True)
class Population:
    """A combination of positions that the particles really take."""

    positions: List[int]  # along each variation that is no artefact, from 0
    share: float  # of the good particles, corrected for misassignment
    interval: Tuple[float, float]  # 95%


@dataclass(frozen=True)
class ClassImages:
    """The examined images of one class."""

    number: int
    examined: int
    good: int
    quality: str  # one of QUALITIES
    shares: List[float]  # of its good particles, in each population


@dataclass(frozen=True)
class State:
    """A group of classes, the population that it stands for, or both."""

    classes: List[int]  # empty if the state is hidden in the classes of others
    population: Optional[int]  # an index into `ImageEvidence.populations`; None if the images do not bear it out
    purity: Optional[float]  # the share of its classes' good particles that are in that population


@dataclass(frozen=True)
class Skipped:
    """Why the images were not examined."""

    code: str  # one of SKIPPED
    detail: str = ""


@dataclass(frozen=True)
class ImageEvidence:
    """Everything that the decision, the figures and the next classification need from the images."""

    n_examined: int
    n_good: int
    resolution_angstrom: float  # finer detail was not examined
    variations: List[Variation]  # strongest first; `JumperResult.variation` adds whether the groups divide them
    profiles: List[Profile]  # one for each variation
    n_outside_focus: int  # further variations that lie outside the job's focus mask, and were set aside
    populations: List[Population]  # the largest first
    classes: List[ClassImages]  # those that had images in the sample
    # The smallest differences between two equally large states that would have been found.
    detectable_mass_share: float
    detectable_motion_angstrom: float
    image_box_px: int
    image_pixel_angstrom: float
    pixel_angstrom: float  # of the working maps, which are centred on the job's box
    population_maps: np.ndarray  # (populations, box, box, box)
    rows: np.ndarray  # (n_examined,), of the job's particle file, from 0
    assigned: np.ndarray  # (n_examined,), each image's most probable population, from 1; 0 for a poor image

    def real(self) -> List[int]:
        """The indices of the variations that are no artefact."""
        return [index for index, variation in enumerate(self.variations) if variation.kind != "artefact"]
