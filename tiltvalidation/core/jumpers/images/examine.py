"""From a sample of a classification's images to the evidence on its classes, variations and populations."""

import itertools
from typing import Callable, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from tiltvalidation.core.jumpers.images.consensus import Fit, class_quality, find_consensus, fit_of_classes
from tiltvalidation.core.jumpers.images.describe import describe, detectable_sizes, in_focus
from tiltvalidation.core.jumpers.images.modes import Modes
from tiltvalidation.core.jumpers.images.patterns import Pattern, find_patterns
from tiltvalidation.core.jumpers.images.positions import Positions, interval, mixture_shares
from tiltvalidation.core.jumpers.images.residuals import Residuals
from tiltvalidation.core.jumpers.images.result import ClassImages, ImageEvidence, Population
from tiltvalidation.core.jumpers.images.sample import Sample

# With fewer good images, the consensus holds too much of each image's own noise.
FEWEST_IMAGES = 200
# Coarser images hold the particle's outline and little more.
_FEWEST_SHELLS = 7
# A combination of positions with a smaller share than this can come from the errors of the fit alone.
_LEAST_SHARE = 0.04


class Labels(NamedTuple):
    """What the job says of each image of a sample. The arrays are (n,)."""

    rows: np.ndarray  # in the job's particle file
    classes: np.ndarray  # from 1; 0 for a particle without a class
    images: np.ndarray  # equal for the copies that symmetry expansion makes of one image
    conditions: Dict[str, np.ndarray]  # by name in CAUSES, a number from 0 for each value of it
    n_classes: int
    box_px: int  # of the images
    pixel_angstrom: float


def examine(sample: Sample, labels: Labels, focus: Optional[np.ndarray], each: Callable) -> Optional[ImageEvidence]:
    """Examine a sample that is sorted by defocus, and that this call whitens. `focus` is a mask on the working box.

    Gives None if too few of the images show any common structure. `each` is `map`, or a parallel form of it.
    """
    if len(sample) < FEWEST_IMAGES or sample.grid.n_shells < _FEWEST_SHELLS:
        return None
    consensus = find_consensus(sample)
    fit = fit_of_classes(sample, consensus, labels.classes, each)
    good = np.flatnonzero(fit.good)
    n_independent = len(np.unique(labels.images[good]))
    if n_independent < FEWEST_IMAGES:
        return None
    residuals = Residuals(sample.take(good), consensus, fit.expected[good], each)
    modes = Modes(residuals.sample, consensus, focus)
    found, scan = find_patterns(residuals, modes, consensus, n_independent)
    patterns = [pattern for pattern in found if in_focus(pattern, focus)]
    positions = [pattern.axis.positions for pattern in patterns]
    classes, conditions = labels.classes[good], {name: each[good] for name, each in labels.conditions.items()}
    described = [
        describe(
            pattern, places, consensus, sample.pixel_angstrom, conditions, _by_class(places.likelihood, classes, labels)
        )
        for pattern, places in zip(patterns, positions)
    ]
    real = [index for index, (variation, _) in enumerate(described) if variation.kind != "artefact"]
    populations, likelihood = _populations([positions[index] for index in real], len(good), n_independent)
    assigned = np.zeros(len(sample), np.int16)
    assigned[good] = (likelihood * [population.share for population in populations]).argmax(axis=1) + 1
    mass_share, motion = detectable_sizes(scan, modes)
    return ImageEvidence(
        n_examined=len(sample),
        n_good=len(good),
        resolution_angstrom=sample.grid.field_angstrom / sample.grid.n_shells,
        variations=[variation for variation, _ in described],
        profiles=[profile for _, profile in described],
        n_outside_focus=len(found) - len(patterns),
        populations=populations,
        classes=_describe_classes(fit, labels.classes, _by_class(likelihood, classes, labels)),
        detectable_mass_share=mass_share,
        detectable_motion_angstrom=motion,
        image_box_px=labels.box_px,
        image_pixel_angstrom=labels.pixel_angstrom,
        pixel_angstrom=sample.pixel_angstrom,
        population_maps=_maps_of(populations, consensus, [(patterns[index], positions[index]) for index in real]),
        rows=labels.rows,
        assigned=assigned,
    )


def _populations(axes: List[Positions], n: int, n_independent: int) -> Tuple[List[Population], np.ndarray]:
    """The combinations of positions that particles take, largest first, and each one's likelihood (n, populations)."""
    cells = list(itertools.product(*(range(len(axis.places)) for axis in axes)))
    likelihood = np.ones((n, len(cells)))
    for axis, places in zip(axes, zip(*cells)):
        likelihood *= (axis.likelihood / axis.likelihood.max(axis=1, keepdims=True))[:, places] + 1e-6
    kept, shares = np.arange(len(cells)), axes[0].shares if len(axes) == 1 else np.full(len(cells), 1 / len(cells))
    while len(axes) != 1:
        shares = mixture_shares(likelihood[:, kept], shares)
        if shares.min() >= _LEAST_SHARE:
            break
        kept, shares = np.delete(kept, shares.argmin()), np.delete(shares, shares.argmin())
    # Beside the error of counting, a share has that of telling each variation's positions apart.
    telling = sum(max(np.max(axis.errors**2 - axis.shares * (1 - axis.shares) / n_independent), 0) for axis in axes)
    order = np.argsort(-shares, kind="stable")
    populations = [
        Population(
            list(cells[cell]), float(share), interval(share, np.sqrt(share * (1 - share) / n_independent + telling))
        )
        for cell, share in zip(kept[order], shares[order])
    ]
    return populations, likelihood[:, kept[order]]


def _by_class(likelihood: np.ndarray, classes: np.ndarray, labels: Labels) -> np.ndarray:
    """The shares (K, k) of each class's particles at each position or in each population."""
    shares = np.full((labels.n_classes, likelihood.shape[1]), 1 / likelihood.shape[1])
    for number in np.unique(classes[classes > 0]) if likelihood.shape[1] > 1 else ():
        shares[number - 1] = mixture_shares(likelihood[classes == number], shares[number - 1])
    return shares


def _describe_classes(fit: Fit, classes: np.ndarray, shares: np.ndarray) -> List[ClassImages]:
    members = {number: classes == number for number in np.unique(classes[classes > 0]).tolist()}
    return [
        ClassImages(
            number, int(rows.sum()), int(fit.good[rows].sum()), class_quality(fit, rows), shares[number - 1].tolist()
        )
        for number, rows in members.items()
    ]


def _maps_of(populations: List[Population], consensus: np.ndarray, axes: List[Tuple[Pattern, Positions]]) -> np.ndarray:
    """The consensus, moved along each variation to the population's position. Sorting would mix the maps."""
    maps = np.repeat(consensus[None], len(populations), axis=0)
    for data, population in zip(maps, populations):
        for (pattern, positions), index in zip(axes, population.positions):
            data += positions.places[index] * pattern.data
    return maps
