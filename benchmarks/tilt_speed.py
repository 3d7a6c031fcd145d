"""The cost of the whole `tilt` command, beside relion_tiltpair_plot, which only draws the pairs."""

import argparse
import shutil
import sys
from pathlib import Path
from typing import List, Sequence

import numpy as np

from benchmarks.measure import Cost, markdown_table, run, work_folder
from tiltvalidation.analysis.simulate.pairs import simulate_pairs
from tiltvalidation.core.geometry import rotations_as_euler
from tiltvalidation.core.tilt.options import SimulateOptions
from tiltvalidation.io.star.write import write_star

PEER = "relion_tiltpair_plot"
JOBS = ((100, "C1", 175), (15202, "C1", 2661), (100_000, "C1", 175), (100_000, "I", 175))  # pairs, symmetry, kappa
_PAIRS_PER_MICROGRAPH = 100


def write_pairs(folder: Path, n: int, symmetry: str, kappa: float) -> List[Path]:
    """With 10% outliers, and without an optics table, since the peer reads only the first table of a file."""
    paths = [folder / f"{side}_{symmetry}_{n}.star" for side in ("untilted", "tilted")]
    if all(path.exists() for path in paths):
        return paths
    for path, particles in zip(paths, simulate_pairs(SimulateOptions(n, 10, 35, kappa, 0.1, symmetry))):
        assert particles.rotations is not None
        places = [divmod(row, _PAIRS_PER_MICROGRAPH) for row in range(n)]
        columns = {
            "rlnImageName": np.array([f"{i + 1:06d}@Extract/{path.stem}_{k:05d}.mrcs" for k, i in places]),
            "rlnMicrographName": np.array([f"MotionCorr/{path.stem}_{k:05d}.mrc" for k, _ in places]),
            **dict(zip(("rlnAngleRot", "rlnAngleTilt", "rlnAnglePsi"), rotations_as_euler(particles.rotations).T)),
        }
        write_star(path, {"particles": columns})
    return paths


def cheapest(command: Sequence[object], repeats: int) -> Cost:
    return min((run(command) for _ in range(repeats)), key=lambda cost: cost.cpu_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="keep and reuse the generated files here")
    parser.add_argument("--repeats", type=int, default=3, help="the cheapest run counts")
    args = parser.parse_args()
    if not shutil.which(PEER):
        sys.exit(f"{PEER} is not installed: it comes with RELION.")
    rows = []
    with work_folder(args.work) as folder:
        for n, symmetry, kappa in JOBS:
            untilted, tilted = write_pairs(folder, n, symmetry, kappa)
            command = [sys.executable, "-m", "tiltvalidation", "tilt", untilted, tilted, "--tilt", 10, "--axis", 35]
            ours = cheapest(
                [*command, "--sym", symmetry, "--no-report", "--check", "--out", folder / "out"], args.repeats
            )
            expected = ["--exp_tilt", 10, "--exp_beta", 90, "--o", folder / "plot.eps"]
            peer = cheapest([PEER, "--u", untilted, "--t", tilted, "--sym", symmetry, *expected], args.repeats)
            rows.append([n, symmetry, ours.wall_s, ours.cpu_s, ours.peak_mb, peer.cpu_s, ours.cpu_s / peer.cpu_s])
    print(markdown_table(["Pairs", "Symmetry", "Wall s", "CPU s", "Peak MB", f"{PEER}, CPU s", "CPU ratio"], rows))


if __name__ == "__main__":
    main()
