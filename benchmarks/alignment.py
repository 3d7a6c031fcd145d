"""The aligner beside RELION, on images that RELION projected.

    python -m benchmarks.alignment [--work DIR] [--betagal DIR] [--only SECTION ...]

Needs RELION, and the maps and tools in ../shared. Only `threads` and `scale` need a quiet machine.
`experimental` and `real_noise` need the experimental images, as --betagal.
"""

import argparse
import dataclasses
import functools
import itertools
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable, Dict, Iterator, List, Optional, Sequence, Tuple

import mrcfile
import numpy as np

from benchmarks.alignment_data import (
    BETAGAL,
    SHARED,
    SPECIMENS,
    Pairs,
    Specimen,
    errors,
    experimental_pairs,
    filter_images,
    filtered,
    on_real_noise,
    resampled,
    tilt_pairs,
    with_random_phases,
)
from benchmarks.measure import Cost, markdown_table, run, work_folder
from tiltvalidation.analysis.align import align_particles
from tiltvalidation.analysis.results import load_result
from tiltvalidation.analysis.tilt.maps import validate_maps
from tiltvalidation.core.density import DensityMap, mirror
from tiltvalidation.core.geometry import angular_distance_deg
from tiltvalidation.core.matching.options import AlignOptions
from tiltvalidation.core.particles import Images, Particles
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.io.images.mrc import read_map, write_map, write_stack
from tiltvalidation.io.particles import read_particles, write_particles

PROGRAM = [sys.executable, "-m", "tiltvalidation"]
MAIN = [SPECIMENS[name] for name in ("80S ribosome", "GroEL", "apoferritin")]
RIBOSOME = MAIN[0]

Rows = Iterator[Sequence[object]]


def speed(work: Path) -> Rows:
    """Whole commands on 400 images and one thread."""
    return _beside_relion(functools.partial(tilt_pairs, work, n_pairs=400))


def real_noise(work: Path) -> Rows:
    """As `speed`, in box 64, with what is left of experimental images when their particles are subtracted."""
    return _beside_relion(functools.partial(on_real_noise, work, n_images=400))


def experimental(work: Path) -> Rows:
    """Each half of the experimental images, blind, on the other half's map. Errors are from a refinement's poses."""
    yield "Aligner", "Images", "CPU s", "Median error, deg", "Within 10 deg"
    pairs = experimental_pairs(work)
    truths = [read_particles(pairs.path(f"half{half}.star"), images=True) for half in (1, 2)]
    for name, align in (("tiltvalidation", functools.partial(_align, n_threads=1)), ("RELION", _relion_align)):
        runs = [align(pairs, name=f"blind{half}.star", map_name=f"half{3 - half}.mrc") for half in (1, 2)]
        angles = np.concatenate(
            [angular_distance_deg(_by_image(found), _by_image(truth), "D2") for (_, found), truth in zip(runs, truths)]
        )
        cpu_s = sum(cost.cpu_s for cost, _ in runs)
        yield name, len(angles), cpu_s, float(np.median(angles)), *_percent(float(np.mean(angles < 10)))


def threads(work: Path) -> Rows:
    """Wall time of the whole `align` command, the best of three."""
    yield "Map", "Images", "1 thread, s", "2 threads, s", "Ratio"
    for specimen in MAIN:
        pairs = tilt_pairs(work, specimen, 0.05, 400)
        for copies in (1, 10):
            name = _repeated(pairs, "untilted", copies)
            one, two = (min(_align(pairs, count, name)[0].wall_s for _ in range(3)) for count in (1, 2))
            yield specimen.name, 400 * copies, one, two, one / two


def scale(work: Path) -> Rows:
    """The whole `tilt --map` command on box 256 and two threads. The larger set names each image ten times."""
    yield "Pairs", "Wall s", "CPU s", "Peak MB", "Verdict"
    pairs = tilt_pairs(work, SPECIMENS["80S in box 256"], 0.005, 1000)
    for copies in (1, 10):
        names = [_repeated(pairs, side, copies) for side in ("untilted", "tilted")]
        stage = ["--tilt", 10, "--axis", 35, "--threads", 2]
        cost = run([*PROGRAM, "tilt", *names, "--map", "map.mrc", *stage, "--out", "validation"], cwd=pairs.folder)
        yield 1000 * copies, cost.wall_s, cost.cpu_s, cost.peak_mb, load_result(pairs.path("validation")).verdict


def verdicts(work: Path) -> Rows:
    """100 pairs. Each randomized map has its phases drawn afresh at all resolutions."""
    yield "Map", "SNR", "Right map", "Mirrored", "Noise images", "5 randomized maps"
    for specimen in MAIN:
        for snr in (0.3, 0.05, 0.01):
            pairs = tilt_pairs(work, specimen, snr, 100)
            density = read_map(pairs.path("map.mrc"))
            maps = [density, mirror(density), *(with_random_phases(density, seed=seed) for seed in range(5))]
            found = [verdict for _, verdict in sorted(_rank(pairs, maps))]
            [(_, noise)] = _rank(tilt_pairs(work, specimen, 1e-9, 100), [density])
            counts = ", ".join(f"{found[2:].count(verdict)} {verdict}" for verdict in sorted(set(found[2:])))
            yield specimen.name, snr, *found[:2], noise, counts


def ranking(work: Path) -> Rows:
    """100 pairs, 10% of them junk, at SNR 0.05 (0.3 for apoferritin)."""
    yield "Map", "Ranking, best first"
    for specimen, other, snr in zip(MAIN, ("70S ribosome", "80S ribosome", "GroEL"), (0.05, 0.05, 0.3)):
        pairs = tilt_pairs(work, specimen, snr, 100, junk=0.1)
        density, detail = read_map(pairs.path("map.mrc")), 8 / specimen.diameter_angstrom
        unrelated = SPECIMENS[other].make()
        noise = np.random.default_rng(0).normal(0, 3 * density.data.std(), density.data.shape).astype(np.float32)
        maps = {
            "unrelated": DensityMap(unrelated.data, density.pixel_angstrom * density.box_px / unrelated.box_px),
            "randomized": with_random_phases(density),
            f"randomized beyond {1 / detail:.0f} A": with_random_phases(density, detail),
            f"cut off at {1 / detail:.0f} A": filtered(density, functools.partial(np.greater, detail)),
            "noisy": dataclasses.replace(density, data=density.data + noise),
            "right": density,
        }
        order = _rank(pairs, list(maps.values()))
        yield specimen.name, "; ".join(f"{list(maps)[index]} ({verdict})" for index, verdict in order)


def robustness(work: Path) -> Rows:
    """The 400 images of the 80S ribosome at SNR 0.05, changed in one way."""
    yield "Change", "Median error, deg", "Lost"
    pairs, rng = tilt_pairs(work, RIBOSOME, 0.05, 400), np.random.default_rng(0)
    images, density = mrcfile.read(pairs.path("untilted.mrcs")), read_map(pairs.path("map.mrc"))
    rumble = filter_images(rng.normal(size=images.shape), 4, lambda length: 8 * np.exp(-200 * length))
    moves = rng.choice([-8, 8], (len(images), 2)).tolist()
    cases = {
        "none": (images, density),
        "inverted contrast, another grey scale": (100 - 30 * images, density),
        "images filtered, so that their noise is coloured": (
            filter_images(images, 4, lambda length: 1 / (1 + (60 * length) ** 2)),
            density,
        ),
        "strong low-frequency noise added": (images + rumble, density),
        "ramps added": (images + rng.normal(size=(len(images), 1, 1)) * np.linspace(-2, 2, 80), density),
        "shifted by 10% of the box on both axes": (
            np.array([np.roll(image, move, (0, 1)) for image, move in zip(images, moves)]),
            density,
        ),
        "odd box, 79": (images[:, 1:, 1:], density),
        "map resampled to box 125 at 2.9 A": (images, resampled(density, 125, 2.9)),
        "map blurred, B = 2000": (images, filtered(density, lambda length: np.exp(-500 * length**2))),
        "map sharpened, B = -500": (images, filtered(density, lambda length: np.exp(125 * length**2))),
    }
    truth = pairs.truth()
    changed = dataclasses.replace(truth, images=Images(np.full(400, str(pairs.path("changed.mrcs"))), np.arange(400)))
    for name, (stack, reference) in cases.items():
        write_stack(pairs.path("changed.mrcs"), stack, 4)
        error, lost, _ = errors(align_particles(changed, reference).particles, truth)
        yield name, error, *_percent(lost)


def shapes(work: Path) -> Rows:
    """Other particles, 100 images each, with only the symmetry stated."""
    yield "Map", "Box", "SNR", "Diameter found, A", "Resolution used, A", "Median error, deg", "Lost"
    for name, snr in (("70S ribosome", 0.05), ("rod", 0.05), ("small particle", 0.02), ("capsid", 0.02)):
        pairs, symmetry = tilt_pairs(work, SPECIMENS[name], snr, 100), SPECIMENS[name].symmetry
        density = read_map(pairs.path("map.mrc"))
        alignment = align_particles(pairs.path("untilted.star"), density, AlignOptions(symmetry))
        error, lost, _ = errors(alignment.particles, pairs.truth(), symmetry)
        found = alignment.summary.diameter_angstrom, alignment.summary.resolution_angstrom
        yield f"{name}, {symmetry}", density.box_px, snr, *found, error, *_percent(lost)


def reconstruction(work: Path) -> Rows:
    """`relion_reconstruct` on 400 images at SNR 0.05; correlation with the map, both cut off at 20 A."""
    yield "Map", "From our poses", "From the true poses"
    for specimen in MAIN:
        pairs, correlations = tilt_pairs(work, specimen, 0.05, 400), []
        _align(pairs, 1)
        for star in ("aligned/particles.star", "untilted_truth.star"):
            command = f"relion_reconstruct --i {star} --o again.mrc --ctf --sym {specimen.symmetry}"
            run(command.split(), cwd=pairs.folder)
            maps = (read_map(pairs.path(name), specimen.make().pixel_angstrom) for name in ("map.mrc", "again.mrc"))
            low = [filtered(each, lambda length: length < 1 / 20).data.ravel() for each in maps]
            correlations.append(float(np.corrcoef(low)[0, 1]))
        yield specimen.name, *correlations


def refusals(work: Path) -> Rows:
    """The whole `align` command on bad input."""
    yield "Fault", "Exit status", "Wall s", "Message"
    pairs = tilt_pairs(work, RIBOSOME, 0.05, 400)
    faults: Dict[str, Callable[[Path], object]] = {
        "missing stack": lambda folder: (folder / "untilted.mrcs").unlink(),
        "truncated stack": lambda folder: os.truncate(folder / "untilted.mrcs", 5_000_000),
        "map without pixel size": lambda folder: write_map(folder / "map.mrc", DensityMap(RIBOSOME.make().data, 0)),
    }
    for name, spoil in faults.items():
        folder = Path(shutil.copytree(pairs.folder, work / "spoilt", dirs_exist_ok=True))
        spoil(folder)
        start = time.perf_counter()
        command = [*PROGRAM, "align", "untilted.star", "--map", "map.mrc", "--out", "refused"]
        ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        yield name, ended.returncode, time.perf_counter() - start, ended.stderr.strip().replace(f"{folder}/", "")


def _beside_relion(make: Callable[[Specimen, float], Pairs]) -> Rows:
    yield "Map", "SNR", "CPU s", "RELION", "Ratio", "Median error, deg", "RELION", "Lost", "RELION"
    for snr, specimen in itertools.product((0.05, 0.01), MAIN):
        pairs = make(specimen, snr)
        (cost, ours), (relion_cost, theirs) = _align(pairs, 1), _relion_align(pairs)
        (error, lost, _), (relion_error, relion_lost, _) = (
            errors(found, pairs.truth(), specimen.symmetry) for found in (ours, theirs)
        )
        times = cost.cpu_s, relion_cost.cpu_s, relion_cost.cpu_s / cost.cpu_s
        yield f"{specimen.name}, {specimen.symmetry}", snr, *times, error, relion_error, *_percent(lost, relion_lost)


def _align(
    pairs: Pairs, n_threads: int, name: str = "untilted.star", map_name: str = "map.mrc"
) -> Tuple[Cost, Particles]:
    flags = ["--map", map_name, "--sym", pairs.specimen.symmetry, "--threads", n_threads, "--out", "aligned"]
    cost = run([*PROGRAM, "align", name, *flags], cwd=pairs.folder)
    return cost, read_particles(pairs.path("aligned/particles.star"), images=True)


def _relion_align(pairs: Pairs, name: str = "untilted.star", map_name: str = "map.mrc") -> Tuple[Cost, Particles]:
    tool, specimen = SHARED / "tools/relion_align.sh", pairs.specimen
    words = [tool, name, map_name, specimen.symmetry, specimen.diameter_angstrom, "relion.star"]
    cost, found = run(words, cwd=pairs.folder), read_particles(pairs.path("relion.star"), images=True)
    assert found.images is not None
    return cost, found.take(np.argsort(found.images.indices))


def _by_image(particles: Particles) -> np.ndarray:
    """The orientations, in the order of the images in their one stack."""
    assert particles.images is not None and particles.rotations is not None
    return particles.rotations[np.argsort(particles.images.indices)]


def _repeated(pairs: Pairs, side: str, copies: int) -> str:
    """The name of a new particle file that lists each image so many times."""
    particles = read_particles(pairs.path(f"{side}.star"), poses=False, images=True)
    write_particles(pairs.path(f"{side}_{copies}.star"), particles.take(np.tile(np.arange(particles.count), copies)))
    return f"{side}_{copies}.star"


def _rank(pairs: Pairs, maps: Sequence[DensityMap]) -> List[Tuple[int, str]]:
    """Each map's place among `maps` and its verdict, best first."""
    numbered = [dataclasses.replace(density, source=str(index)) for index, density in enumerate(maps)]
    options = TiltOptions(10, 35, pairs.specimen.symmetry)
    result = validate_maps(pairs.path("untilted.star"), pairs.path("tilted.star"), numbered, options)
    return [(int(score.source), score.verdict) for score in result.ranking]


def _percent(*fractions: float) -> List[str]:
    return [f"{fraction:.1%}" for fraction in fractions]


def _shown(row: Sequence[object]) -> Sequence[object]:
    """A section takes minutes, so each row is shown as it comes."""
    print(*row, sep="; ", file=sys.stderr, flush=True)
    return row


def run_sections(description: Optional[str], *functions: Callable[[Path], Rows]) -> None:
    """Print the table of each section that the command line asks for."""
    sections = {each.__name__: each for each in functions}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, help="keep the generated images here, and use them again")
    parser.add_argument("--betagal", type=Path, help="the folder that make_betagal_set.py wrote")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections, help="the sections to run")
    args = parser.parse_args()
    with work_folder(args.work) as work:
        if args.betagal and not (work / BETAGAL.name).exists():
            shutil.copytree(args.betagal, work / BETAGAL.name)
        for name in args.only:
            header, *rows = map(_shown, sections[name](work))
            print(f"## {name}\n\n{sections[name].__doc__}\n\n{markdown_table([*map(str, header)], rows)}\n", flush=True)


if __name__ == "__main__":
    real, simulated = (experimental, real_noise), (verdicts, ranking, robustness, shapes, reconstruction, refusals)
    run_sections(__doc__, speed, threads, scale, *real, *simulated)
