"""Particle images for a simulated classification: a made-up particle, of which each state lacks another part."""

from pathlib import Path
from typing import List, Mapping, Tuple

import numpy as np

from tiltvalidation.core.density import DensityMap
from tiltvalidation.core.geometry import random_rotations
from tiltvalidation.core.jumpers.options import ClassificationOptions
from tiltvalidation.core.matching.phantom import (
    BOX_PX,
    PIXEL_ANGSTROM,
    phantom_blobs,
    phantom_images,
    phantom_map,
    random_ctf,
)
from tiltvalidation.core.particles import Images, Particles
from tiltvalidation.io.images.mrc import write_stack
from tiltvalidation.io.particles import write_particles

STACK_FILE = "particles.mrcs"
_SIGNAL_TO_NOISE = 0.2
_PART_BLOBS = 15  # an eighth of the particle


def add_images(
    root: Path, columns: Mapping[str, np.ndarray], options: ClassificationOptions, rng: np.random.Generator
) -> List[DensityMap]:
    """Write the stack, write the last iteration's `columns` again with poses and CTFs, and give the class maps."""
    classes, blobs = columns["rlnClassNumber"], state_blobs(options.n_states + options.n_hidden)
    states = (classes - 1) % options.n_states
    hidden = rng.integers(options.n_hidden + 1, size=len(states)) * (states == 0)
    states = np.where(hidden, options.n_states + hidden - 1, states)
    particles, images = simulate_particles(states, blobs, rng)
    scale = np.sqrt(_SIGNAL_TO_NOISE) / images.std()
    write_stack(root.with_name(STACK_FILE), scale * images + rng.standard_normal(images.shape), PIXEL_ANGSTROM)
    write_particles(f"{root}_data.star", particles, extra=columns)
    maps, class_maps = np.array([phantom_map(each).data for each in blobs]), []
    # On RELION's grey scale, the sum of a map along the beam is the image.
    maps *= scale * phantom_images(blobs[0], np.eye(3)[None], np.zeros((1, 2)), None).sum() / maps[0].sum()
    for number in range(1, options.n_classes + 1):
        counts = np.bincount(states[classes == number], minlength=len(maps))
        total = np.tensordot(counts, maps, 1) + rng.normal(0, 0.3 * np.sqrt(counts.sum()), maps[0].shape)
        class_maps.append(DensityMap((total / max(counts.sum(), 1)).astype(np.float32), PIXEL_ANGSTROM))
    return class_maps


def state_blobs(n_states: int) -> List[np.ndarray]:
    """The blobs of each state. The first is whole, and the others lack parts that lie far from each other."""
    blobs = phantom_blobs()
    states, away = [blobs], np.linalg.norm(blobs, axis=1) + 1e3
    for _ in range(1, n_states):
        distances = np.linalg.norm(blobs - blobs[away.argmax()], axis=1)
        states.append(blobs[distances.argsort()[_PART_BLOBS:]])
        away = np.minimum(away, distances)
    return states


def simulate_particles(
    states: np.ndarray, blobs: List[np.ndarray], rng: np.random.Generator
) -> Tuple[Particles, np.ndarray]:
    """Particles in these states (n,), counted from 0, with their true poses, and their images without noise."""
    n = len(states)
    particles = Particles(
        source=STACK_FILE,
        count=n,
        rotations=random_rotations(n, rng),
        origins_angstrom=rng.normal(0, PIXEL_ANGSTROM, (n, 2)),
        pixel_angstrom=np.full(n, PIXEL_ANGSTROM),
        images=Images(np.full(n, STACK_FILE, object), np.arange(n), np.full(n, BOX_PX)),
        ctf=random_ctf(n, rng),
    )
    parts = []
    for state in np.unique(states):
        some = particles.take(np.flatnonzero(states == state))
        assert some.rotations is not None and some.origins_angstrom is not None
        parts.append(phantom_images(blobs[state], some.rotations, some.origins_angstrom, some.ctf))
    return particles, np.concatenate(parts)[np.argsort(np.argsort(states, kind="stable"))]
