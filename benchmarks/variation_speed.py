"""The cost of a jumper analysis that examines the images, beside one iteration of RELION and on a huge job.

python -m benchmarks.variation_speed SHARED [--work DIR] [--only relion|huge]
"""

import argparse
import dataclasses
import shutil
import sys
from pathlib import Path
from typing import Iterator, List

import numpy as np
from scipy import fft

import tiltvalidation as tv
from benchmarks.measure import Cost, markdown_table, run, work_folder
from benchmarks.rough_runs import Scene, make_scene
from tiltvalidation.analysis.simulate.class_images import simulate_particles, state_blobs
from tiltvalidation.core.matching.phantom import BOX_PX, PIXEL_ANGSTROM
from tiltvalidation.io.images.mrc import write_stack

ITERATIONS = 4
SCENES = [
    Scene("one state", "80S", {"whole": 1}, particles=10_000, iterations=ITERATIONS),
    Scene("two states", "80S", {"whole": 0.6, "A10": 0.4}, particles=10_000, iterations=ITERATIONS),
    Scene("two states", "80S", {"whole": 0.6, "A10": 0.4}, particles=10_000, iterations=ITERATIONS, box_px=96),
]
HUGE_BOX_PX, HUGE_ROWS, STACK_IMAGES, STACK_NAMES = 256, 1_000_000, 2000, 25


def analyse(job: Path, out: Path, *flags: str) -> Cost:
    """The whole command, with its report and files, and with an empty cache."""
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-m", "tiltvalidation", "jumpers", job, "--out", out, *flags]
    return run(command, {"TILTVALIDATION_CACHE": str(out / "cache")})


def beside_relion(shared: Path, work: Path) -> Iterator[List[object]]:
    """RELION runs on one thread, so on an idle machine its CPU time is that between its last two iterations' files."""
    for number, scene in enumerate(SCENES):
        folder = work / f"relion{number}"
        make_scene(scene, number + 1, shared, shared, folder)
        before, last = (folder / f"Class3D/job001/run_it{ITERATIONS - back:03d}_data.star" for back in (1, 0))
        theirs = last.stat().st_mtime - before.stat().st_mtime
        ours = analyse(folder / "Class3D/job001", folder / "out", "--threads", "1").cpu_s
        yield [scene.name, scene.box_px, ours, theirs, theirs / ours]


def make_huge(folder: Path) -> Path:
    """A million rows of two states. One stack has many names, so that a sample is read in full."""
    path, rng = folder / "classes.star", np.random.default_rng(0)
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    states = rng.integers(2, size=STACK_IMAGES)
    particles, small = simulate_particles(states, state_blobs(2), rng)
    pixel = PIXEL_ANGSTROM * BOX_PX / HUGE_BOX_PX
    margin = (HUGE_BOX_PX - BOX_PX) // 2
    padded = np.pad(fft.fftshift(fft.rfft2(small), axes=1), ((0, 0), (margin, margin), (0, margin)))
    images = fft.irfft2(fft.ifftshift(padded, axes=1))
    images = 0.08 * images / images.std() + rng.standard_normal(images.shape, np.float32)
    write_stack(folder / "stack.mrcs", images, pixel)
    names = np.array([f"stack{number}.mrcs" for number in range(STACK_NAMES)], object)
    for name in names:
        (folder / name).symlink_to("stack.mrcs")
    rows = rng.integers(STACK_IMAGES, size=HUGE_ROWS)
    named = tv.Images(rng.choice(names, HUGE_ROWS), rows)
    huge = dataclasses.replace(particles.take(rows), images=named, pixel_angstrom=np.full(HUGE_ROWS, pixel))
    tv.write_particles(path, dataclasses.replace(huge, classes=states[rows] + 1))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--only", choices=("relion", "huge"))
    args = parser.parse_args()
    with work_folder(args.work) as work:
        if args.only != "huge":
            header = ["10,000 particles", "Box", "Our CPU s", "RELION's CPU s", "Ratio"]
            print(markdown_table(header, beside_relion(args.shared.resolve(), work)))
        if args.only != "relion":
            cost = analyse(make_huge(work / "huge"), work / "huge/out")
            print(f"A million particles: {cost.wall_s:.0f} s, {cost.cpu_s:.0f} CPU s, {cost.peak_mb:.0f} MB")
            print(cost.output)


if __name__ == "__main__":
    main()
