"""Simulated tilt-pair images with a known answer, as RELION would store them."""

import dataclasses
import math
from pathlib import Path
from typing import List, NamedTuple, Optional

import numpy as np

from tiltvalidation.core.geometry import random_rotations, stage_rotation
from tiltvalidation.core.matching.options import TiltImageOptions
from tiltvalidation.core.matching.phantom import PIXEL_ANGSTROM, phantom_blobs, phantom_images, phantom_map, random_ctf
from tiltvalidation.core.particles import Images, Particles
from tiltvalidation.core.tilt.picks.simulate import Picks, PickScene, simulate_picks
from tiltvalidation.io.images.mrc import write_map, write_stack
from tiltvalidation.io.output import AnyPath, staged_outputs
from tiltvalidation.io.particles import write_particles

_DEFAULTS = TiltImageOptions()
_SIDES = ("untilted", "tilted")
_PAIRS_PER_MICROGRAPH = 20
_PARTICLES_PER_AREA = 27  # that many are left in both exposures, after the image shift and the missed picks


class _Exposure(NamedTuple):
    rotations: np.ndarray
    area: np.ndarray  # each particle's, from 0
    picks: Optional[Picks] = None


class TiltImageFiles(NamedTuple):
    untilted: Path  # particles with images and CTF, but no poses
    tilted: Path
    map: Path
    untilted_truth: Path  # the same particles with their true poses
    tilted_truth: Path


def simulate_tilt_images(folder: AnyPath, options: TiltImageOptions = _DEFAULTS) -> TiltImageFiles:
    """Write a made-up particle's map, and noisy images of it before and after a tilt.

    Parameters
    ----------
    folder : path
        Where the files are written. It is made if need be.
    options : TiltImageOptions
        The number of pairs, the tilt and its axis in degrees, the noise, and whether the particles come paired.

    Returns
    -------
    TiltImageFiles
        The paths `untilted`, `tilted` and `map`; and `untilted_truth` and `tilted_truth`, which add the true poses.

    Raises
    ------
    InputError
        If the folder cannot be written to.
    """
    rng, blobs = np.random.default_rng(options.seed), phantom_blobs()
    exposures = _picked(options, rng) if options.picks else _paired(options, rng)
    folder = Path(folder).absolute()
    with staged_outputs(folder, job="simulated images") as staging:
        for side, exposure, junk in zip(_SIDES, exposures, (0.0, options.outlier_fraction)):
            n, rotations = len(exposure.rotations), exposure.rotations
            origins = rng.normal(0, 1.5 * PIXEL_ANGSTROM, (n, 2))
            particles = _particles(staging / f"{side}.mrcs", exposure, rng)
            images = phantom_images(blobs, rotations, origins, particles.ctf)
            images *= np.sqrt(options.snr) / images.std() * (rng.random((n, 1, 1)) >= junk)
            if exposure.picks:
                images[exposure.picks.particle < 0] = 0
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


def _paired(options: TiltImageOptions, rng: np.random.Generator) -> List[_Exposure]:
    n = options.n_pairs
    untilted = random_rotations(n, rng)
    tilted = stage_rotation(options.tilt_deg, options.axis_deg) @ untilted
    return [_Exposure(rotations, np.arange(n) // _PAIRS_PER_MICROGRAPH) for rotations in (untilted, tilted)]


def _picked(options: TiltImageOptions, rng: np.random.Generator) -> List[_Exposure]:
    scene = PickScene(
        math.ceil(options.n_pairs / _PAIRS_PER_MICROGRAPH), _PARTICLES_PER_AREA, options.tilt_deg, options.axis_deg
    )
    sides = simulate_picks(scene, rng)
    poses = random_rotations(max(picks.particle.max() for picks in sides) + 1, rng)
    return [_Exposure(picks.motion @ poses[picks.particle], picks.area, picks) for picks in sides]


def _particles(stack: Path, exposure: _Exposure, rng: np.random.Generator) -> Particles:
    n, picks = len(exposure.rotations), exposure.picks
    ctf = random_ctf(n, rng)
    if picks:
        defocus = picks.defocus_angstrom
        ctf = dataclasses.replace(ctf, defocus_u_angstrom=defocus + 200, defocus_v_angstrom=defocus - 200)
    return Particles(
        source=str(stack),
        count=n,
        micrographs=np.array([f"{stack.stem}_{area + 1:04d}.mrc" for area in exposure.area], object),
        pixel_angstrom=np.full(n, PIXEL_ANGSTROM),
        images=Images(np.full(n, str(stack), object), np.arange(n)),
        ctf=ctf,
        coordinates_px=picks.coordinates_px.round(1) if picks else None,
    )
