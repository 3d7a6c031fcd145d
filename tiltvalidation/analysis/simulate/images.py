"""Simulated tilt-pair images with a known answer, as RELION would store them."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tiltvalidation.core.geometry import random_rotations, stage_rotation
from tiltvalidation.core.matching.options import TiltImageOptions
from tiltvalidation.core.matching.phantom import PIXEL_ANGSTROM, phantom_blobs, phantom_images, phantom_map, random_ctf
from tiltvalidation.core.particles import Images, Particles
from tiltvalidation.io.images.mrc import write_map, write_stack
from tiltvalidation.io.output import AnyPath, staged_outputs
from tiltvalidation.io.particles import write_particles

_DEFAULTS = TiltImageOptions()
_PAIRS_PER_MICROGRAPH = 20


class TiltImageFiles(NamedTuple):
    untilted: Path  # particles with images and CTF, but no poses
    tilted: Path
    map: Path
    untilted_truth: Path  # the same particles with their true poses
    tilted_truth: Path


def simulate_tilt_images(folder: AnyPath, options: TiltImageOptions = _DEFAULTS) -> TiltImageFiles:
    """Write a made-up particle's map, and noisy images of it before and after a tilt."""
    rng, n, blobs = np.random.default_rng(options.seed), options.n_pairs, phantom_blobs()
    untilted = random_rotations(n, rng)
    tilted = stage_rotation(options.tilt_deg, options.axis_deg) @ untilted
    folder = Path(folder).absolute()
    with staged_outputs(folder, job="simulated images") as staging:
        for side, rotations, junk in (("untilted", untilted, 0.0), ("tilted", tilted, options.outlier_fraction)):
            origins = rng.normal(0, 1.5 * PIXEL_ANGSTROM, (n, 2))
            particles = _particles(staging / f"{side}.mrcs", n, rng)
            images = phantom_images(blobs, rotations, origins, particles.ctf)
            images *= np.sqrt(options.snr) / images.std() * (rng.random((n, 1, 1)) >= junk)
            images += rng.standard_normal(images.shape, np.float32)
            write_stack(staging / f"{side}.mrcs", images, PIXEL_ANGSTROM)
            write_particles(staging / f"{side}.star", particles)
            truth = dataclasses.replace(particles, rotations=rotations, origins_angstrom=origins)
            write_particles(staging / f"{side}_truth.star", truth)
        write_map(staging / "map.mrc", phantom_map(blobs))
        for star in staging.glob("*.star"):  # they name the stacks where those are now, not where they will be
            star.write_bytes(star.read_bytes().replace(bytes(staging), bytes(folder)))
    names = "untilted.star", "tilted.star", "map.mrc", "untilted_truth.star", "tilted_truth.star"
    return TiltImageFiles(*(folder / name for name in names))


def _particles(stack: Path, n: int, rng: np.random.Generator) -> Particles:
    return Particles(
        source=str(stack),
        count=n,
        micrographs=np.array([f"{stack.stem}_{row // _PAIRS_PER_MICROGRAPH + 1:04d}.mrc" for row in range(n)]),
        pixel_angstrom=np.full(n, PIXEL_ANGSTROM),
        images=Images(np.full(n, str(stack)), np.arange(n)),
        ctf=random_ctf(n, rng),
    )
