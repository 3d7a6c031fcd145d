"""Images that RELION projects."""

import dataclasses
import subprocess

import mrcfile
import numpy as np

from benchmarks.alignment_data import filter_images
from tiltvalidation.core.geometry import random_rotations, rotations_as_euler
from tiltvalidation.core.matching.phantom import random_ctf
from tiltvalidation.core.particles import Images, Particles
from tiltvalidation.io.images.mrc import write_map, write_stack
from tiltvalidation.io.star.write import write_star


def relion(*words, cwd):
    subprocess.run([str(word) for word in words], cwd=cwd, check=True, capture_output=True)


def project(folder, density, rotations=48, name="images", flags=("--ctf",), shift_px=1.5, **ctf_values):
    """Noiseless images, and the particles with their true poses. `rotations` may be a count."""
    rng, pixel = np.random.default_rng(len(name)), density.pixel_angstrom
    rotations = random_rotations(rotations, rng) if isinstance(rotations, int) else rotations
    n = len(rotations)
    ctf = dataclasses.replace(random_ctf(n, rng), **{key: np.full(n, value) for key, value in ctf_values.items()})
    origins = rng.normal(0, shift_px * pixel, (n, 2))
    optics = {"OpticsGroup": 1, "Voltage": 300, "SphericalAberration": 2.7, "AmplitudeContrast": 0.1}
    optics.update(ImagePixelSize=pixel, ImageSize=density.box_px, ImageDimensionality=2)
    columns = dict(zip(("AngleRot", "AngleTilt", "AnglePsi"), rotations_as_euler(rotations).T))
    columns.update(OriginXAngst=origins[:, 0], OriginYAngst=origins[:, 1], OpticsGroup=np.ones(n, int))
    columns.update(DefocusU=ctf.defocus_u_angstrom, DefocusV=ctf.defocus_v_angstrom)
    columns.update(DefocusAngle=ctf.defocus_angle_deg, PhaseShift=ctf.phase_shift_deg)
    blocks = {"optics": {key: [value] for key, value in optics.items()}, "particles": columns}
    write_star(folder / "poses.star", {key: {f"rln{k}": v for k, v in block.items()} for key, block in blocks.items()})
    write_map(folder / "projected.mrc", density)
    command = f"relion_project --i projected.mrc --ang poses.star --o clean --angpix {pixel}"
    relion(*command.split(), *flags, cwd=folder)
    stack = Images(np.full(n, str(folder / f"{name}.mrcs")), np.arange(n))
    truth = Particles(
        name, n, "relion", None, rotations, origins, None, np.full(n, pixel), stack, ctf if flags else None
    )
    return mrcfile.read(folder / "clean.mrcs"), truth


def store(images, truth, snr=0.15, noise_filter=lambda frequency: 1):
    """Write the images with noise into the particles' stack, and return the particles."""
    pixel = truth.pixel_angstrom[0]
    noise = np.random.default_rng(len(truth.source)).normal(size=images.shape)
    noise = filter_images(noise, pixel, noise_filter)
    write_stack(truth.images.stacks[0], images * np.sqrt(snr) / (images.std() or 1) + noise, pixel)
    return truth
