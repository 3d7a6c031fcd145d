"""The verdicts that symmetry can spoil: views along an axis, a group that was not stated, and folded noise. Seeded.

The full run takes about three minutes on one core.
"""

import argparse
import collections
import itertools
import zlib
from typing import Any, Counter, Iterator, Optional, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measure import markdown_table
from benchmarks.tilt_scenes import AXIS_DEG, AxisScene, Scene
from tiltvalidation.analysis.tilt.angles import validate_directions, validate_tilt
from tiltvalidation.core.geometry import symmetry_operators
from tiltvalidation.core.sphere.vectors import vectors_as_angles, vectors_from_angles
from tiltvalidation.core.tilt.directions import Directions
from tiltvalidation.core.tilt.mates import DIRECTION, mates_of_poses
from tiltvalidation.core.tilt.options import TiltOptions

AXIAL_GROUPS = ("C2", "C3", "C4", "C6", "C7", "C12", "D2", "D3", "D7", "O")
_MISSTATED = (("C2", "C1"), ("C5", "C1"), ("D2", "C1"), ("D7", "C1"), ("T", "C1"), ("O", "C1"), ("I", "C1"))
_OTHER_SETTINGS = (("D7y", "D7"), ("T222", "T"), ("I1", "I"), ("I4", "I"))


def _rng(*cell: Any) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(cell).encode()))


def axis_verdicts(spread_deg: float, stated: bool, turn_deg: Optional[float], trials: int) -> Counter[str]:
    """How many verdicts are right, wrong and undecided, over all groups, both hands and tilts of 10 and 20."""
    counts: Counter[str] = collections.Counter()
    for group, trial in itertools.product(AXIAL_GROUPS, range(trials)):
        scene, mirrored = AxisScene(group, spread_deg, stated, (10.0, 20.0)[trial // 2 % 2]), bool(trial % 2)
        verdict = scene.run(_rng(scene, trial), mirrored, turn_deg).verdict
        right = verdict == ("opposite_hand" if mirrored else "validated")
        counts["right" if right else verdict if verdict in ("inconclusive", "no_signal") else "wrong"] += 1
    return counts


def folded_table(scene: Scene, rng: np.random.Generator) -> Directions:
    """The scene's pairs as a program would list them that takes the mate nearest the expected tilt."""
    untilted, tilted = (np.asarray(one.rotations) for one in scene.draw(rng))
    mates = mates_of_poses(untilted, tilted, symmetry_operators(scene.symmetry)).features[DIRECTION].T
    nearest = (mates @ vectors_from_angles(scene.tilt_deg, AXIS_DEG)).argmax(axis=1)
    return Directions("table", *vectors_as_angles(mates[np.arange(len(mates)), nearest]))


def _axes(trials: int) -> Iterator[Sequence[Any]]:
    for (stated, turn_deg), spread in itertools.product(((True, None), (False, None), (True, 0)), (0, 3, 6, 10)):
        counts = axis_verdicts(spread, stated, turn_deg, trials)
        told = "symmetry and turn" if turn_deg is not None else "symmetry" if stated else "neither"
        total = sum(counts.values())
        shares = [f"{counts[name] / total:.1%}" for name in ("right", "inconclusive", "no_signal")]
        yield [told, f"{spread}°", total, *shares, counts["wrong"]]


def _groups(trials: int) -> Iterator[Sequence[Any]]:
    for true, stated in _MISSTATED + _OTHER_SETTINGS:
        scene, options = Scene(true, n_pairs=100, outliers=0.1), TiltOptions(10, AXIS_DEG, stated)
        results = [validate_tilt(*scene.draw(_rng(scene, trial)), options) for trial in range(trials)]
        found = np.mean([(result.symmetry_setting, result.verdict) == (true, "validated") for result in results])
        yield [true, stated, f"{found:.0%}", f"{np.mean([result.outlier_fraction for result in results]):.0%}"]


def _folded(trials: int) -> Iterator[Sequence[Any]]:
    for group in ("C4", "C12", "D7", "T", "O", "I"):
        shares = []
        for kappa, outliers in ((175, 1), (175, 0.2)):
            scenes = [
                Scene(group, n_pairs=(50, 200, 1000)[trial % 3], kappa=kappa, outliers=outliers)
                for trial in range(trials)
            ]
            tables = (folded_table(scene, _rng(scene, trial)) for trial, scene in enumerate(scenes))
            verdicts = [validate_directions(table, TiltOptions(10, AXIS_DEG)).verdict for table in tables]
            shares.append(f"{verdicts.count('validated')} of {trials}")
        yield [group, *shares]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=40, help="for each group in each cell")
    trials = parser.parse_args().trials
    with threadpool_limits(1):
        headings = ["Stated", "Views within", "Trials", "Right", "Inconclusive", "No signal", "Wrong"]
        print(markdown_table(headings, list(_axes(trials))), end="\n\n")
        headings = ["True group", "Stated", "Found and validated", "Outliers (true: 10%)"]
        print(markdown_table(headings, list(_groups(trials))), end="\n\n")
        print(markdown_table(["Table folded by", "Noise validated", "Kappa 175 validated"], list(_folded(trials))))


if __name__ == "__main__":
    main()
