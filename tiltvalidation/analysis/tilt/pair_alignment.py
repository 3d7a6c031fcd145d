"""Aligns both exposures to each of several maps, in stages that separate processes can run.

Each exposure is calibrated and aligned by itself: nothing of a partner or of the stated tilt reaches the search.
"""

import dataclasses
from dataclasses import dataclass
from typing import List, Optional, Sequence

import numpy as np

from tiltvalidation.analysis.align import align_batches, describe_alignment, progress_bar
from tiltvalidation.analysis.images import MapInput, ParticleInput, file_of, load_map, load_particles, open_images
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.matching.calibrate import Findings, Mapper, calibrate, plan_field
from tiltvalidation.core.matching.likelihood import Poses, join_poses
from tiltvalidation.core.matching.matcher import Matcher, in_batches
from tiltvalidation.core.matching.options import AlignOptions
from tiltvalidation.core.matching.projector import Projector, Reference
from tiltvalidation.core.matching.reference import prepare_reference
from tiltvalidation.core.matching.result import Alignment
from tiltvalidation.core.particles import Particles
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.core.tilt.pairing import pair_particles

_MAPS_AT_ONCE = 6  # that share one reading of the images; each holds some 50 MB meanwhile


@dataclass(frozen=True)
class Exposure:
    """The untilted or the tilted particles."""

    particles: Particles
    particle_file: Optional[str]
    findings: List[Findings]  # for each map


@dataclass(frozen=True)
class Preparation:
    """All that the later stages need."""

    options: TiltOptions
    align_options: AlignOptions
    references: List[Reference]
    exposures: List[Exposure]  # untilted, tilted


@dataclass(frozen=True)
class Share:
    """Poses from one part of the work, as [exposure][map]. An exposure with no images in it has no entries."""

    poses: List[List[Poses]]


def pair_options(options: TiltOptions, align_options: AlignOptions) -> AlignOptions:
    """The alignment options with the symmetry and the diameter of the tilt-pair test, wherever that states them."""
    return dataclasses.replace(
        align_options,
        symmetry=align_options.symmetry if options.symmetry == "C1" else options.symmetry,
        diameter_angstrom=options.diameter_angstrom or align_options.diameter_angstrom,
    )


def prepare_pairs(
    pair: Sequence[ParticleInput],
    maps: Sequence[MapInput],
    options: TiltOptions,
    align_options: AlignOptions,
    run: Mapper,
    progress: bool = False,
) -> Preparation:
    """Check every input, and only then calibrate each exposure against each map."""
    if not maps:
        raise InputError("No map was given: give at least one to align the images to.")
    align_options = pair_options(options, align_options)
    particles = [load_particles(each) for each in pair]
    pair_particles(particles[0], particles[1], options.pairing)
    sources = [open_images(each, align_options) for each in particles]
    references = [prepare_reference(load_map(each, align_options), align_options) for each in maps]
    for reference in references:
        for images in sources:
            plan_field(reference, images, align_options)

    findings = []
    with progress_bar(len(maps), progress, "Calibrating", "map") as bar:
        for projector in map(Projector, references):
            findings.append([calibrate(projector, images, align_options, run) for images in sources])
            bar.update()
    exposures = [Exposure(loaded, file_of(given), found) for loaded, given, *found in zip(particles, pair, *findings)]
    return Preparation(options, align_options, references, exposures)


def align_share(prepared: Preparation, run: Mapper, index: int = 0, n_shares: int = 1, progress: bool = False) -> Share:
    """Align one of `n_shares` equal parts of the images to all the maps."""
    work = []
    for exposure in prepared.exposures:
        batches = in_batches(np.arange(exposure.particles.count))
        own = batches[len(batches) * index // n_shares : len(batches) * (index + 1) // n_shares]
        work.append((exposure, open_images(exposure.particles, prepared.align_options), own))
    n_images = sum(len(batch) for *_, own in work for batch in own)
    share = Share([[] for _ in work])
    with progress_bar(n_images * len(prepared.references), progress) as bar:
        for start in range(0, len(prepared.references), _MAPS_AT_ONCE):
            projectors = [Projector(each) for each in prepared.references[start : start + _MAPS_AT_ONCE]]
            for poses, (exposure, images, own) in zip(share.poses, work):
                calibrations = [found.calibration for found in exposure.findings[start:]]
                poses += align_batches(images, list(map(Matcher, projectors, calibrations)), own, run, bar)
    return share


def join_shares(prepared: Preparation, shares: Sequence[Share]) -> List[List[Alignment]]:
    """Each map's untilted and tilted alignment, from all the shares in their order."""
    by_exposure = []
    for side, exposure in enumerate(prepared.exposures):
        particles, options = exposure.particles, prepared.align_options
        images = open_images(particles, options)
        by_map = map(join_poses, zip(*(share.poses[side] for share in shares if share.poses[side])))
        by_exposure.append(
            [
                describe_alignment(particles, exposure.particle_file, images, reference, findings, poses, options)
                for reference, findings, poses in zip(prepared.references, exposure.findings, by_map)
            ]
        )
    return [list(pair) for pair in zip(*by_exposure)]
