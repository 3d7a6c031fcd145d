"""Time and memory of `tiltvalidation jumpers` on large jobs, beside programs that only read or count them.

The peers need an environment of their own: `pip install classconvergence starfile-rs polars gemmi`.
A job of a million particles takes 12 GB of disk.
"""

import argparse
import itertools
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Dict, List, Optional, Sequence

import numpy as np

from benchmarks.measure import Cost, markdown_table, run, work_folder
from tiltvalidation.analysis.simulate.classification import simulate_classes, simulate_classification
from tiltvalidation.core.jumpers.options import ClassificationOptions

MAX_CLASSCONVERGENCE = 300_000  # it holds every iteration in memory: 6 GB at this size
_REALS = (
    "CoordinateX CoordinateY AutopickFigureOfMerit AnglePsi CtfMaxResolution CtfFigureOfMerit DefocusU DefocusV "
    "DefocusAngle CtfBfactor CtfScalefactor PhaseShift AngleRot AngleTilt OriginXAngst OriginYAngst NormCorrection "
    "MaxValueProbDistribution"
)
_LABELS = f"ImageName MicrographName OpticsGroup GroupNumber NrOfSignificantSamples {_REALS} ClassNumber"
_HEAD = (
    "\n# version 30001\n\ndata_optics\n\nloop_ \n_rlnOpticsGroup #1 \n_rlnImagePixelSize #2 \n1 1.06 \n \n"
    "\n# version 30001\n\ndata_particles\n\nloop_ \n"
) + "".join(f"_rln{label} #{n} \n" for n, label in enumerate([*_LABELS.split(), "LogLikeliContribution"], 1))
_CHANGING = b"           0 0.000000e+05 \n"  # the class and the likelihood, which are filled in at each iteration
_READERS = {
    "starfile_rs": "starfile_rs.read_star(path)['particles'].trust_loop().to_polars()",
    "gemmi": "gemmi.cif.read_file(path)",
}
_READ_ALL = """
import concurrent.futures, glob, sys, {library}
def read(path): {call}
with concurrent.futures.ProcessPoolExecutor({processes}) as pool:
    list(pool.map(read, glob.glob(sys.argv[1] + "/*_data.star")))
"""


def write_job(folder: Path, n_particles: int) -> None:
    """The simulated job of 25 iterations and 6 classes, with rows of 25 columns laid out as RELION's are."""
    options = ClassificationOptions(n_particles=n_particles, n_classes=6)
    simulate_classification(folder, ClassificationOptions(n_classes=6))
    rng = np.random.default_rng(0)
    reals = [" ".join(f"{x:12.6f}" for x in rng.uniform(0, 180, len(_REALS.split()))).encode() for _ in range(1009)]
    rows = []
    for row in range(n_particles):
        name = b"Movies/FoilHole_%d_Data_28745113_28745115_20240312_1432_fractions" % (9_999_000 + row // 150)
        files = b"%06d@Extract/job012/%s.mrcs MotionCorr/job002/%s.mrc" % (row % 150 + 1, name, name)
        rows.append(b"%s %12d %12d %12d %s %s" % (files, 1, row // 150 + 1, row % 40, reals[row % 1009], _CHANGING))
    ends = np.cumsum([len(row) for row in rows])
    text = np.frombuffer(bytearray(b"".join(rows)), np.uint8)
    for number, classes in enumerate(simulate_classes(options, rng)):
        text[ends - 16] = ord("0") + classes
        text[ends - 14] = ord("1")
        for place in range(7, 11):
            text[ends - place] = rng.integers(ord("0"), ord("9") + 1, n_particles)
        with (folder / f"run_it{number:03d}_data.star").open("wb") as stream:
            stream.writelines([_HEAD.encode(), text.data, b" \n"])
    (folder / "RELION_JOB_EXIT_SUCCESS").touch()


def measure_ours(job: Path, scratch: Path) -> Dict[str, Cost]:
    def analyse(*words: str, cache: str) -> Cost:
        command = [Path(sys.executable).with_name("tiltvalidation"), "jumpers", job, "--no-use-images", *words]
        command += ["--out", scratch / "out"]
        shutil.rmtree(scratch / "out", ignore_errors=True)
        return run(command, {"TILTVALIDATION_CACHE": str(scratch / cache)})

    return {
        "tiltvalidation": analyse(cache="first"),
        "tiltvalidation, again with another cutoff": analyse("--cutoff", "0.3", cache="first"),
        "tiltvalidation --no-report": analyse("--no-report", cache="second"),
        "tiltvalidation --no-report, again": analyse("--no-report", "--cutoff", "0.3", cache="second"),
    }


def measure_peers(job: Path, scratch: Path, python: Path, n_particles: int) -> Dict[str, Cost]:
    costs = {}
    for (library, call), processes in itertools.product(_READERS.items(), (1, 2)):
        program = _READ_ALL.format(library=library, call=call, processes=processes)
        costs[f"{library}, reading only, {processes} at a time"] = run([python, "-c", program, job])
    if n_particles <= MAX_CLASSCONVERGENCE:
        command = [python.with_name("classconvergence"), job, "--output", scratch / "sizes.png"]
        costs["classconvergence"] = run(command, {"MPLBACKEND": "Agg"})
    return costs


def measure(work: Path, n_particles: int, peers: Optional[Path], repeats: int) -> List[Sequence[object]]:
    job = work / f"jumpers-{n_particles}"
    if not (job / "RELION_JOB_EXIT_SUCCESS").exists():
        write_job(job, n_particles)
    rounds = []
    for _ in range(repeats):
        for path in job.iterdir():  # so that every program finds the files in memory
            path.read_bytes()
        with tempfile.TemporaryDirectory(dir=work) as scratch:
            costs = measure_ours(job, Path(scratch))
            rounds.append({**costs, **(measure_peers(job, Path(scratch), peers, n_particles) if peers else {})})
    costs = {name: min((each[name] for each in rounds), key=lambda cost: cost.wall_s) for name in rounds[0]}
    ours = costs["tiltvalidation"].wall_s
    return [(n_particles, name, c.wall_s, c.cpu_s, c.peak_mb, c.wall_s / ours) for name, c in costs.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="keep the generated jobs in this folder, and reuse them")
    parser.add_argument("--particles", type=int, nargs="+", default=[10_000, 100_000, 300_000, 1_000_000])
    parser.add_argument("--peers", type=Path, metavar="PYTHON", help="a Python that has the peers installed")
    parser.add_argument("--repeats", type=int, default=1, help="report each program's best of so many runs")
    args = parser.parse_args()
    with work_folder(args.work) as work:
        rows = [row for n_particles in args.particles for row in measure(work, n_particles, args.peers, args.repeats)]
    print(markdown_table(["Particles", "Program", "Wall s", "CPU s", "Peak MB", "Wall over ours"], rows))


if __name__ == "__main__":
    main()
