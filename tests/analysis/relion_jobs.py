"""Tiny 2D classifications by the real `relion_refine`."""

import re
import subprocess

import mrcfile
import numpy as np

from tiltvalidation.io.star.write import write_star

BOX = 12
COMMON = "--skip_align --j 1 --pool 100 --preread_images --dont_combine_weights_via_disc"
START = (
    f"--i particles.star --ref references.star --particle_diameter 100 --pad 2 --random_seed 1 --tau2_fudge 4 {COMMON}"
)


def write_particles(project, n_particles, **columns):
    """Noisy views of a ball, or of a hollow one, and three poor references: two of the first, and one of the second."""
    rng = np.random.default_rng(0)
    squares = (np.indices((BOX,) * 3) - BOX // 2) ** 2
    radii = np.sqrt(squares.sum(axis=0))
    balls = np.array([np.exp(-((radii - peak) ** 2) / 2) / (1 + peak) for peak in (0, 3)])
    images = balls.sum(axis=1)[rng.integers(2, size=n_particles)] + rng.normal(size=(n_particles, BOX, BOX))
    mrcfile.write(project / "particles.mrcs", images.astype("f4"), voxel_size=10)
    references = 0.5 * balls.sum(axis=1)[[0, 0, 1]] + 0.3 * rng.normal(size=(3, BOX, BOX))
    mrcfile.write(project / "references.mrcs", references.astype("f4"), voxel_size=10)
    write_star(project / "references.star", {"": {"rlnReferenceImage": [f"{k}@references.mrcs" for k in (1, 2, 3)]}})
    optics = {
        "rlnOpticsGroupName": np.array(["one"]),
        "rlnOpticsGroup": np.array([1]),
        "rlnVoltage": np.array([300.0]),
        "rlnSphericalAberration": np.array([2.7]),
        "rlnImagePixelSize": np.array([10.0]),
        "rlnImageSize": np.array([BOX]),
        "rlnImageDimensionality": np.array([2]),
    }
    particles = {
        "rlnImageName": np.array([f"{row + 1}@particles.mrcs" for row in range(n_particles)]),
        "rlnMicrographName": np.full(n_particles, "one.mrc"),
        "rlnOpticsGroup": np.ones(n_particles, int),
        "rlnAnglePsi": np.zeros(n_particles),
        **columns,
    }
    write_star(project / "particles.star", {"optics": optics, "particles": particles})


def start(project, words, job="job"):
    (project / job).mkdir(parents=True, exist_ok=True)
    with (project / job / "run.out").open("a") as log:
        return subprocess.Popen(["relion_refine", *words.split()], cwd=project, stdout=log, stderr=log)


def run(project, words, job="job"):
    assert start(project, words, job).wait() == 0, (project / job / "run.out").read_text()[-2000:]
    return project / job


def reported_moves(folder, root="run"):
    """rlnChangesOptimalClasses by iteration, read without the code under test."""
    return {
        str(int(path.name.split("_")[-2][2:])): float(re.search(r"ChangesOptimalClasses\s+(\S+)", path.read_text())[1])
        for path in folder.glob(f"{root}_it*_optimiser.star")
        if "_it000_" not in path.name
    }
