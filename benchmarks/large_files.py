"""Time and memory for large inputs: long names, a million pairs, and a sample of images from a million particles."""

import argparse
import sys
from pathlib import Path
from typing import Dict, List, Sequence

import numpy as np

from benchmarks.measure import markdown_table, run, work_folder
from tiltvalidation.analysis.simulate.pairs import simulate_pairs
from tiltvalidation.core.geometry import rotations_as_euler
from tiltvalidation.core.tilt.options import SimulateOptions
from tiltvalidation.io.images.mrc import write_stack
from tiltvalidation.io.images.stacks import open_stacks
from tiltvalidation.io.particles import read_particles
from tiltvalidation.io.relion.particles import ANGLES
from tiltvalidation.io.star.write import write_star

NAME_CHARACTERS = 110
JOBS = ((100_000, 3900, 500), (1_000_000, NAME_CHARACTERS, 1000))  # pairs, the longest name, and the target in MB
_PER_MICROGRAPH = 200
_PARTICLES, _SAMPLE, _BOX_PX = 1_000_000, 20_000, 256


def micrograph_names(n: int, side: str, longest: int) -> np.ndarray:
    names = [f"{side}_{k:05d}.mrc".rjust(NAME_CHARACTERS, "m") for k in range(n // _PER_MICROGRAPH)]
    rows = np.array(names, object).repeat(_PER_MICROGRAPH)
    rows[n // 2] = rows[n // 2].rjust(longest, "m")
    return rows


def particle_columns(micrographs: np.ndarray, angles_deg: np.ndarray) -> Dict[str, np.ndarray]:
    """The columns that a RELION refinement leaves, as far as they are read."""
    n, rng = len(micrographs), np.random.default_rng(0)
    images = [f"{row % _PER_MICROGRAPH + 1:06d}@{name}s" for row, name in enumerate(micrographs)]
    columns = {"rlnImageName": np.array(images, object), "rlnMicrographName": micrographs}
    columns.update(zip(ANGLES, angles_deg.T))
    columns.update(zip(("rlnCoordinateX", "rlnCoordinateY"), rng.uniform(100, 4000, (2, n))))
    columns.update(zip(("rlnClassNumber", "rlnRandomSubset"), rng.integers(1, 3, (2, n))))
    return columns


def write_pairs(folder: Path, n: int, longest: int) -> List[Path]:
    paths = [folder / f"{side}_{n}.star" for side in ("untilted", "tilted")]
    if not paths[-1].exists():
        for path, particles in zip(paths, simulate_pairs(SimulateOptions(n, 10, 35, 175, 0.1))):
            assert particles.rotations is not None
            names = micrograph_names(n, path.stem, longest)
            write_star(path, {"particles": particle_columns(names, rotations_as_euler(particles.rotations))})
    return paths


def write_table(folder: Path, n: int, longest: int) -> List[Path]:
    path = folder / f"pairs_{n}.csv"
    if not path.exists():
        angles = np.random.default_rng(0).normal((10, 35), (1, 6), (n, 2)).tolist()
        rows = zip(micrograph_names(n, "pair", longest), angles)
        path.write_text("micrograph,tilt,axis\n" + "".join(f"{name},{t:.4f},{a:.4f}\n" for name, (t, a) in rows))
    return [path]


def write_project(folder: Path) -> Path:
    """A million particles in 5,000 stacks, which are all links to one file."""
    path, rng = folder / "particles.star", np.random.default_rng(0)
    if not path.exists():
        write_stack(folder / "stack.mrcs", rng.standard_normal((_PER_MICROGRAPH, _BOX_PX, _BOX_PX), np.float32), 1.1)
        names = micrograph_names(_PARTICLES, "mic", NAME_CHARACTERS)
        for name in set(names):
            (folder / f"{name}s").symlink_to("stack.mrcs")
        columns = particle_columns(names, rng.uniform(0, 180, (_PARTICLES, 3)))
        others = ("rlnOriginXAngst", "rlnOriginYAngst", "rlnDefocusU", "rlnDefocusV", "rlnDefocusAngle")
        columns.update(zip(others, rng.uniform(1, 2, (5, _PARTICLES)) * [[1], [1], [1e4], [1e4], [90]]))
        optics = {"rlnOpticsGroup": [1], "rlnImagePixelSize": 1.1, "rlnImageSize": _BOX_PX, "rlnVoltage": 300}
        optics.update(rlnSphericalAberration=2.7, rlnAmplitudeContrast=0.1)
        write_star(path, {"optics": optics, "particles": {**columns, "rlnOpticsGroup": 1}})
    return path


def read_sample(path: Path) -> None:
    particles = read_particles(path, images=True)
    stacks = open_stacks(particles.take(np.sort(np.random.default_rng(0).choice(particles.count, _SAMPLE, False))))
    for rows in np.array_split(np.arange(_SAMPLE), _SAMPLE // 100):
        stacks.read(rows)


def measured(job: str, command: Sequence[object], target_mb: object) -> List[object]:
    cost = run([sys.executable, "-m", *command])
    return [job, cost.wall_s, cost.cpu_s, cost.peak_mb, target_mb]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="keep and reuse the generated files (1.3 GB) here")
    parser.add_argument("--sample", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.sample:
        read_sample(args.sample)
        return
    rows = []
    with work_folder(args.work) as folder:
        stage = ["--tilt", 10, "--axis", 35, "--check", "--out", folder / "out"]
        for n, longest, target_mb in JOBS:
            for kind, write in (("two STAR files", write_pairs), ("a CSV table", write_table)):
                job = f"`tilt`: {n:,} pairs in {kind}, longest name {longest:,} characters"
                rows.append(measured(job, ["tiltvalidation", "tilt", *write(folder, n, longest), *stage], target_mb))
        job = f"Read {_PARTICLES:,} particles, and {_SAMPLE:,} of their images of box {_BOX_PX}"
        rows.append(measured(job, ["benchmarks.large_files", "--sample", write_project(folder)], ""))
    print(markdown_table(["Job", "Wall s", "CPU s", "Peak MB", "Target MB"], rows))


if __name__ == "__main__":
    main()
