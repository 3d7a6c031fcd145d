"""Times the tilt-pair protocols that align nothing, without Scipion's start-up, and their viewer. Needs Xvfb.

python -m benchmarks.scipion_tilt [--pairs 100000]
"""

import tests.scipion.conftest  # noqa: F401  # isort: skip  # gives Scipion a temporary home, so it comes first

import argparse
import contextlib
import dataclasses
import logging
import tempfile
import time
from pathlib import Path
from typing import Any, Iterator, List, Tuple

import numpy as np

from benchmarks.measure import markdown_table, work_folder
from tests.scipion import windows
from tests.scipion.projects import new_project, output, run
from tests.scipion.tilt_runs import import_maps, import_pairs
from tiltvalidation import protocols
from tiltvalidation.analysis.simulate.images import simulate_tilt_images
from tiltvalidation.analysis.simulate.pairs import simulate_pairs
from tiltvalidation.core.density import DensityMap
from tiltvalidation.core.matching.options import TiltImageOptions
from tiltvalidation.core.matching.phantom import random_ctf
from tiltvalidation.core.particles import Images
from tiltvalidation.core.tilt.options import SimulateOptions
from tiltvalidation.io.images.mrc import write_map, write_stack
from tiltvalidation.io.particles import write_particles

PER_MICROGRAPH = 200
PICKED_PAIRS = 2000
STAGE = {"stageTilt": 10, "tiltAxis": 35}

Row = Tuple[str, float, float]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairs", type=int, default=100_000)
    parser.add_argument("--work", type=Path, help="where to make the project, which is removed again")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    with work_folder(arguments.work) as work, tempfile.TemporaryDirectory(dir=work) as folder:
        write_inputs(Path(folder), arguments.pairs)
        with new_project(folder) as project:
            rows = time_protocols(project, Path(folder))
    print(markdown_table([f"{arguments.pairs:,} pairs in Scipion", "Wall (s)", "CPU (s)"], rows))


def write_inputs(folder: Path, count: int) -> None:
    rng, rows = np.random.default_rng(0), np.arange(count)
    write_map(folder / "map.mrc", DensityMap(rng.random((8, 8, 8), np.float32), 1.0))
    for side, posed in zip(("untilted", "tilted"), simulate_pairs(SimulateOptions(count, outlier_fraction=0.2))):
        write_stack(folder / f"{side}.mrcs", np.zeros((count, 8, 8), np.float32), 1.0)
        particles = dataclasses.replace(
            posed,
            origins_angstrom=rng.normal(0, 3, (count, 2)),
            micrographs=np.array([f"{side}_{row // PER_MICROGRAPH:05d}.mrc" for row in rows]),
            pixel_angstrom=np.ones(count),
            images=Images(np.full(count, str(folder / f"{side}.mrcs")), rows),
            ctf=random_ctf(count, rng),
        )
        write_particles(folder / f"{side}.star", particles)


def time_protocols(project: Any, folder: Path) -> List[Row]:
    rows: List[Row] = []

    @contextlib.contextmanager
    def timed(label: str) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        rows.append((label, time.perf_counter() - wall, time.process_time() - cpu))

    volume = import_maps(project, folder / "map.mrc")
    with timed("pair import"):
        pairs = import_pairs(project, folder / "untilted.star", folder / "tilted.star")
    with timed("angle validation"):
        angles = run(project, protocols.ProtTiltValAngles, inputPairs=pairs, **STAGE)
    with timed("angle validation, mirroring all poses"):
        run(project, protocols.ProtTiltValAngles, inputPairs=pairs, inputVolume=volume, stageTilt=-10, tiltAxis=35)
    with timed("subset of pairs"):
        run(project, protocols.ProtTiltValSubset, inputProtocol=angles, maxDeviation=5)
    with timed("direction import"):
        table = Path(angles.getResultFolder(), "pairs.csv")
        directions = run(project, protocols.ProtTiltValImportDirections, directionsFile=table, **STAGE)
    with timed("compare results"):
        results = [output(each, "outputResult") for each in (angles, directions)]
        run(project, protocols.ProtTiltValCompare, inputResults=results)
    picks = simulate_tilt_images(folder / "picks", TiltImageOptions(PICKED_PAIRS, picks=True))
    with timed(f"pair import, matching the picks of {PICKED_PAIRS // 20} areas"):
        import_pairs(project, picks.untilted, picks.tilted)
    windows.open_form(angles)  # Scipion's window is up before any viewer is
    with timed("viewer: open"):
        viewer = windows.open_viewer(angles)
    for entry in ("figure_equal_area", "table", "count"):
        with timed(f"viewer: {entry}"):
            windows.press(viewer, entry)
    return rows


if __name__ == "__main__":
    main()
