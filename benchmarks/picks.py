"""How well independent picks are paired from their coordinates. Seeded.

The picks are drawn as `simulate images --picks` draws them, without images. The full run takes about four minutes.
"""

import argparse
import dataclasses
import itertools
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Iterator, List, Optional, Sequence, Tuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measure import markdown_table, run
from tiltvalidation.analysis.results import load_result
from tiltvalidation.analysis.tilt.angles import validate_tilt
from tiltvalidation.core.density import DensityMap
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.geometry import random_rotations
from tiltvalidation.core.particles import Ctf, Particles
from tiltvalidation.core.tilt.exposures import pair_exposures
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.core.tilt.picks.simulate import PickScene, simulate_picks
from tiltvalidation.core.tilt.simulate import random_errors
from tiltvalidation.io.images.mrc import write_map

ROUGH = PickScene(missed=0.3, false=0.3)
_KAPPA = 350.0  # of each image's orientation


def draw(
    scene: PickScene, rng: np.random.Generator, defocus: bool = True, telling_names: bool = False
) -> List[Particles]:
    """The untilted picks, the tilted ones, and both in one set. `classes` holds the number that partners share."""
    sides = simulate_picks(scene, rng)
    picks = type(sides[0])(*map(np.concatenate, zip(*sides)))
    side, count = np.repeat([0, 1], [len(one.area) for one in sides]), len(picks.area)
    names = [f"FoilHole_{number}.mrc" for number in rng.permutation(10**5)[: 2 * scene.n_areas]]
    if telling_names:
        names = [f"area{area:03d}_{angle}.mrc" for area in range(scene.n_areas) for angle in ("flat", "tilted")]
    poses = random_rotations(picks.particle.max() + 1, rng)[picks.particle]
    poses = np.where((picks.particle < 0)[:, None, None], random_rotations(count, rng), poses)
    both = Particles(
        "picks",
        count,
        rotations=random_errors(count, _KAPPA, _KAPPA, rng) @ picks.motion @ poses,
        micrographs=np.array(names, object)[2 * picks.area + side],
        ctf=Ctf(*[picks.defocus_angstrom] * 2, *np.outer([0, 300, 2.7, 0.1, 0, 0], np.ones(count)))
        if defocus
        else None,
        coordinates_px=picks.coordinates_px,
        classes=picks.particle + 1,
    )
    return [both.take(np.flatnonzero(side == 0)), both.take(np.flatnonzero(side == 1)), both]


def tally(untilted: Any, tilted: Any, both: Optional[Any], options: TiltOptions) -> np.ndarray:
    """The true pairs, those found, the false ones, and 1 if the order is in doubt. An exchanged pair is false."""
    true = len(np.setdiff1d(np.intersect1d(untilted.classes, tilted.classes), [0]))
    try:
        first, second, partners = pair_exposures(both or untilted, None if both else tilted, options)
    except InputError:
        return np.array([true, 0, 0, 0])
    first, second = first.take(partners.untilted_row), second.take(partners.tilted_row)
    right = (first.classes == second.classes) & (first.classes != 0)
    right &= _among(first, untilted)
    return np.array([true, right.sum(), (~right).sum(), partners.pairing.order_in_doubt])


def _among(some: Any, others: Any) -> np.ndarray:
    names = set(others.micrographs)
    return np.array([name in names for name in some.micrographs])


def _accuracy(trials: int) -> Iterator[Sequence[Any]]:
    for tilt, per_area in itertools.product((10, 20, 30, 45), (40, 150, 500)):
        cells = []
        for defocus, one_file in ((True, False), (True, True), (False, False)):
            total = np.zeros(4)
            for trial in range(max(trials * 40 // per_area, 2)):
                rng = np.random.default_rng([tilt, per_area, trial])
                scene = dataclasses.replace(ROUGH, tilt_deg=tilt, per_area=per_area, axis_deg=rng.uniform(0, 360))
                untilted, tilted, both = draw(scene, rng, defocus)
                total += tally(untilted, tilted, both if one_file else None, TiltOptions(tilt))
            cells.append(f"{total[1] / total[0]:.1%}, {total[2] / max(total[1] + total[2], 1):.1%}")
        yield [f"{tilt}°", per_area, *cells]


def _refusals(trials: int) -> Tuple[int, int]:
    refused = 0
    for trial, (tilt, per_area) in zip(range(trials), itertools.cycle(itertools.product((10, 30, 45), (40, 100, 300)))):
        rng, scene = np.random.default_rng(trial), dataclasses.replace(ROUGH, tilt_deg=tilt, per_area=per_area)
        refused += not tally(draw(scene, rng)[0], draw(scene, rng)[1], None, TiltOptions(tilt, 35))[1:3].any()
    return refused, trials


def _hands(trials: int) -> Iterator[Sequence[Any]]:
    """What becomes of the hand of a right map, when the order of the exposures has to come from the picks."""
    for label, defocus, exchanged in (
        ("One file", True, False),
        ("One file, no defocus", False, False),
        ("Files exchanged", True, True),
    ):
        reasons = []
        for trial in range(trials):
            untilted, tilted, both = draw(ROUGH, np.random.default_rng(trial), defocus)
            result = validate_tilt(tilted if exchanged else both, untilted if exchanged else None, TiltOptions(10, 35))
            reasons.append(result.reason)
        right, wrong = reasons.count("matches_tilt"), reasons.count("matches_mirror")
        yield [label, right, trials - right - wrong, wrong]


def _speed() -> Iterator[Sequence[Any]]:
    for tilt, one_file in ((10, False), (30, True)):
        scene = dataclasses.replace(ROUGH, n_areas=200, per_area=220, tilt_deg=tilt)
        untilted, tilted, both = draw(scene, np.random.default_rng(0))
        start = time.process_time()
        true, found, false, _ = tally(untilted, tilted, both if one_file else None, TiltOptions(tilt))
        seconds = time.process_time() - start
        yield [
            f"{tilt}°",
            1 if one_file else 2,
            f"{found / true:.1%}",
            f"{false / (found + false):.1%}",
            f"{seconds:.0f}",
        ]


def _through_the_shell(tool: Path) -> Iterator[Sequence[Any]]:
    """The `tilt` command on the true poses of another generator's picks, whose truth.csv names the true pairs."""
    for seed, (tilt, per_area) in enumerate(itertools.product((10, 20, 30, 45), (40, 150, 500))):
        with tempfile.TemporaryDirectory() as name:
            folder, axis = Path(name), 35 + 70 * seed % 325
            write_map(folder / "in.mrc", DensityMap(np.random.default_rng(0).random((24,) * 3, np.float32), 6.0))
            rough = ["--missed", 0.3, "--false", 0.3, "--names", "clock", "--areas", max(600 // per_area, 3)]
            stage = ["--tilt", tilt, "--axis", axis]
            run(
                [
                    sys.executable,
                    tool,
                    folder / "in.mrc",
                    folder,
                    "--per-area",
                    per_area,
                    "--seed",
                    seed,
                    *stage,
                    *rough,
                ]
            )
            files = [folder / f"{side}_truth.star" for side in ("untilted", "tilted")]
            run(
                [sys.executable, "-m", "tiltvalidation", "tilt", *files, *stage, "--no-report", "--out", folder / "out"]
            )
            result = load_result(folder / "out")
            lines = (folder / "truth.csv").read_text().split()[1:]
            true = {tuple(int(image.split("@")[0]) - 1 for image in line.split(",")) for line in lines}
        found = set(zip(result.pairs.untilted_row.tolist(), result.pairs.tilted_row.tolist()))
        shares = f"{len(found & true) / len(true):.1%}", f"{len(found - true) / len(found):.1%}"
        yield [f"{tilt}°", per_area, *shares, result.reason]


def main() -> None:
    parts = ("accuracy", "unrelated", "hand", "speed")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--trials", type=int, default=20, help="for a cell of 40 picks; ten times as many are unrelated"
    )
    parser.add_argument("--part", action="append", choices=parts, help="run only this part")
    parser.add_argument("--tool", type=Path, help="run the shell on what this make_picked_pairs.py makes, and no more")
    args = parser.parse_args()
    if args.tool:
        print(markdown_table(["Tilt", "Particles", "Found", "False", "Reason"], list(_through_the_shell(args.tool))))
        return
    chosen = args.part or parts
    with threadpool_limits(1):
        if "accuracy" in chosen:
            print("Pairs found, and false pairs. 30% of the particles are missed, and 30% false picks are added.\n")
            headings = ["Tilt", "Particles a micrograph", "Two files", "One file", "Two files, no defocus"]
            print(markdown_table(headings, list(_accuracy(args.trials))))
        if "unrelated" in chosen:
            print("\nUnrelated areas: {} of {} refused.".format(*_refusals(10 * args.trials)))
        if "hand" in chosen:
            print("\nThe hand at 10°, from six areas with names that tell nothing.\n")
            print(markdown_table(["Input", "Right", "Untested", "Wrong"], list(_hands(5 * args.trials))))
        if "speed" in chosen:
            print(
                "\n200 areas, so 400 micrographs of about 200 picks, with names that tell nothing and no stated axis.\n"
            )
            print(markdown_table(["Tilt", "Files", "Found", "False", "CPU seconds"], list(_speed())))


if __name__ == "__main__":
    main()
