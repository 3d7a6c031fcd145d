"""Several classifications of one set of particles, which show three states."""

import subprocess
from pathlib import Path

import mrcfile
import numpy as np
from scipy.spatial.transform import Rotation

import tiltvalidation as tv
from tiltvalidation.core.density import downsample
from tiltvalidation.io.star.write import write_star

BOX, PIXEL = 20, 16.0
REFINE = (
    "relion_refine --i particles.star --ref reference.mrc --ini_high 80 --tau2_fudge 4 --flatten_solvent --zero_mask "
    "--skip_align --particle_diameter 290 --iter 12 --j 1 --pool 100 --preread_images --dont_combine_weights_via_disc"
)


def write_particles(project, n_particles=450):
    """Images that RELION projects from the three states, with their stack and a reference. Returns the true states."""
    rng = np.random.default_rng(1)
    job = tv.simulate_classification(project / "states", tv.ClassificationOptions(100_000, 3, 3, n_iterations=1))
    maps = [downsample(tv.read_map(path), BOX) for path in sorted(job.glob("*.mrc"))]
    tv.write_map(project / "reference.mrc", tv.DensityMap(sum(each.data for each in maps) / 3, PIXEL))
    rot, tilt, psi = Rotation.random(n_particles, random_state=rng).as_euler("ZYZ", degrees=True).T
    optics = {"OpticsGroupName": "one", "OpticsGroup": 1, "Voltage": 300.0, "SphericalAberration": 2.7}
    optics.update(ImagePixelSize=PIXEL, ImageSize=BOX, ImageDimensionality=2)
    particles = {"ImageName": [f"{row + 1:06d}@particles.mrcs" for row in range(n_particles)], "OpticsGroup": 1}
    particles.update(MicrographName="one.mrc", AngleRot=rot, AngleTilt=tilt, AnglePsi=psi)
    blocks = {"optics": {f"rln{label}": [value] for label, value in optics.items()}}
    write_star(project / "particles.star", {**blocks, "particles": {f"rln{k}": v for k, v in particles.items()}})
    states, images = rng.choice(3, n_particles, p=[0.42, 0.33, 0.25]), np.zeros((n_particles, BOX, BOX), "f4")
    for state, density in enumerate(maps):
        tv.write_map(project / "state.mrc", density)
        _run(f"relion_project --i state.mrc --ang particles.star --o clean --angpix {PIXEL}", project)
        images[states == state] = mrcfile.read(project / "clean.mrcs")[states == state]
    noisy = images + rng.normal(0, 0.7 * images.std(), images.shape)
    mrcfile.write(project / "particles.mrcs", noisy.astype("f4"), voxel_size=PIXEL)
    return states


def classify(project, job, n_classes, seed):
    Path(project, job).mkdir(parents=True)
    _run(f"{REFINE} --o {job}/run --K {n_classes} --random_seed {seed}", project)
    return project / job


def _run(command, project):
    subprocess.run(command.split(), cwd=project, check=True, stdout=subprocess.DEVNULL)
