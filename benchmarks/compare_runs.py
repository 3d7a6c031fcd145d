"""Time and memory of `tiltvalidation compare`: two large classifications of the same particles, and 200 results."""

import argparse
import shutil
import sys
from pathlib import Path
from typing import Any, Dict, List

import numpy as np
from scipy import ndimage

import tiltvalidation as tv
from benchmarks.measure import markdown_table, run, work_folder
from tiltvalidation.io.star.write import write_star

N_STATES, N_LISTED, MISPLACED = 3, 200, 0.1
_OTHER_COLUMNS = (
    "CoordinateX CoordinateY AutopickFigureOfMerit AngleRot AngleTilt AnglePsi CtfMaxResolution CtfFigureOfMerit "
    "DefocusAngle CtfBfactor CtfScalefactor OriginXAngst OriginYAngst NormCorrection MaxValueProbDistribution"
)


def write_job(folder: Path, n_particles: int, n_classes: int, box_px: int) -> None:
    """The last iteration of a job, with rows as wide as RELION's. All jobs have the same particles, in other orders."""
    tv.simulate_classification(folder, tv.ClassificationOptions(10_000, N_STATES, N_STATES, n_iterations=1))
    states = [tv.read_map(path) for path in sorted(folder.glob("*.mrc"))]
    shutil.rmtree(folder)
    folder.mkdir()
    same, own = np.random.default_rng(0), np.random.default_rng(n_classes)
    pixel = states[0].pixel_angstrom * states[0].box_px / box_px
    for k in range(n_classes):
        data = ndimage.zoom(states[k % N_STATES].data, box_px / states[0].box_px, order=1)
        noisy = data + own.standard_normal(data.shape, np.float32)
        tv.write_map(folder / f"run_it025_class{k + 1:03d}.mrc", tv.DensityMap(noisy, pixel))
    state, rows = same.integers(N_STATES, size=n_particles), np.arange(n_particles)
    copies = np.bincount(np.arange(n_classes) % N_STATES)[state]
    index = np.where(own.random(n_particles) < MISPLACED, rows % n_classes, state + N_STATES * own.integers(copies))
    movies = [f"Movies/FoilHole_{9_999_000 + row // 150}_Data_28745113_28745115_20240312_fractions" for row in rows]
    defocus = same.uniform(8e3, 25e3, n_particles)
    columns = {
        "ImageName": np.array([f"{row % 150 + 1:06d}@Extract/job012/{movies[row]}.mrcs" for row in rows]),
        "MicrographName": np.array([f"MotionCorr/job002/{movie}.mrc" for movie in movies]),
        "DefocusU": defocus,
        "DefocusV": defocus,
        "OpticsGroup": rows * 0 + 1,
        "ClassNumber": index + 1,
        **{label: same.uniform(0, 180, n_particles) for label in _OTHER_COLUMNS.split()},
    }
    optics = {"OpticsGroup": 1, "ImagePixelSize": pixel, "Voltage": 300, "SphericalAberration": 2.7}
    order = own.permutation(n_particles)
    blocks: Dict[str, Dict[str, Any]] = {
        "optics": {f"rln{label}": [value] for label, value in {**optics, "AmplitudeContrast": 0.1}.items()},
        "particles": {f"rln{label}": np.asarray(values)[order] for label, values in columns.items()},
    }
    write_star(folder / "run_it025_data.star", blocks)


def prepare(work: Path, n_particles: int, box_px: int) -> List[Path]:
    """The results of two jobs, then copies of the first and of a tilt-pair result."""
    results = [work / f"result_{n_classes}_classes" for n_classes in (4, 6)]
    for n_classes, out in zip((4, 6), results):
        if not out.exists():
            write_job(work / f"job_{n_classes}", n_particles, n_classes, box_px)
            groups = tv.ClassificationOptions(n_classes=n_classes, n_states=N_STATES).groups
            options = tv.JumperOptions(groups=", ".join("+".join(map(str, group)) for group in groups))
            tv.save_result(tv.analyse_jumpers(work / f"job_{n_classes}", options), out, False, data_files=False)
    tv.save_result(tv.validate_tilt(*tv.simulate_pairs(tv.SimulateOptions()), tv.TiltOptions(10, 35)), work / "tilt")
    for number in range(N_LISTED):
        results.append(work / "week" / f"job{number:03d}")
        if not results[-1].exists():
            shutil.copytree(results[0] if number % 2 else work / "tilt", results[-1])
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, default=300_000)
    parser.add_argument("--box", type=int, default=200, help="The width of the class maps in pixels.")
    parser.add_argument("--work", type=Path, help="Keep the simulated jobs here for the next run.")
    args = parser.parse_args()
    with work_folder(args.work) as work:
        results, rows = prepare(work, args.particles, args.box), []
        for name, given in ((f"Two runs of {args.particles:,}", results[:2]), (f"{N_LISTED} results", results[2:])):
            cost = run([sys.executable, "-m", "tiltvalidation", "compare", *given, "--out", work / f"out_{len(given)}"])
            rows.append((name, cost.wall_s, cost.cpu_s, cost.peak_mb, cost.output.splitlines()[0]))
    print(markdown_table(["Job", "Wall (s)", "CPU (s)", "Memory (MB)", "Answer"], rows))


if __name__ == "__main__":
    main()
