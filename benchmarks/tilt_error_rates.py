"""How often the tilt-pair verdict is right, on simulated orientations. Seeded.

Every trial is a whole `validate_tilt`. The full run takes about 12 minutes on one core.
"""

import argparse
import dataclasses
import itertools
import sys
import zlib
from dataclasses import dataclass
from typing import Any, Callable, Dict, Iterator, List, Sequence, Tuple

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from benchmarks.measure import markdown_table
from benchmarks.tilt_scenes import AXIS_DEG, TABLE_1, Scene
from tiltvalidation.analysis.compare import compare_results
from tiltvalidation.analysis.tilt.plan import plan_experiment
from tiltvalidation.core.tilt.options import PlanOptions
from tiltvalidation.core.tilt.result import Interval, TiltResult

STAGE_ERROR_DEG = 0.3
_LARGE = 1000  # cells with more pairs get a tenth of the trials
_AWKWARD: List[Dict[str, Any]] = [
    {"views": "preferred"},
    {"views": "top"},
    {"in_plane_deg": 90},
    {"twist_factor": 0.01},
    {"twist_factor": 100},
    {"heavy_tails": True},
    {"strays": "flipped"},
    {"strays": "untilted"},
]
_VAGUE = ((20, 0), (20, 20), (80, 20))  # pairs and true tilt


@dataclass(frozen=True)
class Target:
    """The mean or median of one outcome over a cell's trials must lie between `low` and `high`."""

    outcome: str
    low: float = 0.0
    high: float = 1.0
    summary: Callable[[Any], Any] = np.mean


@dataclass(frozen=True)
class Case:
    """One row of the table for each target, giving the range over the cells."""

    name: str
    targets: Sequence[Target]
    cells: Sequence[Tuple[Scene, ...]]  # one scene, or two to compare


def outcomes(scenes: Sequence[Scene], rng: np.random.Generator, with_axis: bool) -> Dict[str, float]:
    """Everything that a target can ask about one trial."""
    results = [scene.run(rng, AXIS_DEG if with_axis else None) for scene in scenes]
    if len(results) == 1:
        return _single_outcomes(scenes[0], results[0])
    (difference,) = compare_results(results, ["first", "second"]).differences
    return {"difference found": difference.real, "first found better": difference.better == "first"}


def _single_outcomes(scene: Scene, result: TiltResult) -> Dict[str, float]:
    def covers(interval: Interval, truth: float) -> bool:
        return interval.low <= truth <= interval.high

    return {
        **{verdict: result.verdict == verdict for verdict in ("validated", "opposite_hand", "wrong_tilt")},
        "validated or opposite_hand": result.verdict in ("validated", "opposite_hand"),
        "p at most 0.01": result.p_value <= 0.01,
        "median kappa over the truth": result.kappa / scene.kappa,
        "kappa covered": covers(result.intervals.kappa, scene.kappa),
        "tilt covered": covers(result.intervals.tilt_deg, scene.tilt_deg),
        "axis covered": covers(result.intervals.axis_deg, AXIS_DEG),
        "outlier fraction covered": covers(result.intervals.outlier_fraction, scene.outliers),
        **{f"warns {name}": name in result.warnings for name in ("elongated", "second_cluster", "micrographs_differ")},
    }


def run_cell(scenes: Sequence[Scene], trials: int) -> List[Dict[str, float]]:
    """Noise is tried without the axis in every other trial, since it then has more ways to pass."""
    seed = zlib.crc32(repr(scenes).encode())
    count = trials if scenes[0].n_pairs <= _LARGE else max(trials // 10, 1)
    noise = scenes[0].outliers == 1
    return [outcomes(scenes, np.random.default_rng([seed, i]), not (noise and i % 2)) for i in range(count)]


def _noise() -> Iterator[Scene]:
    """A covering design: each symmetry meets each kind of view, while tilts and sizes take turns."""
    views, tilts, sizes = ("uniform", "preferred", "stuck"), itertools.cycle((5, 10, 20, 30, 45)), (20, 50, 200, 1000)
    for row, symmetry in enumerate(("C1", "C4", "C12", "D2", "D7", "T", "O", "I")):
        for column, view in enumerate(views):
            yield Scene(symmetry, next(tilts), sizes[(row + column) % 4], outliers=1, views=view)
        yield Scene(symmetry, next(tilts), 15000, outliers=1, views=views[row % 3])


def _table_1(mirrored: float) -> Iterator[Scene]:
    for (symmetry, tilt, n, kappa), outliers in itertools.product(TABLE_1.values(), (0, 0.15, 0.3)):
        yield Scene(symmetry, tilt, n, kappa, outliers, tilt + STAGE_ERROR_DEG, mirrored)


def _planned() -> Iterator[Scene]:
    specimens = [("C1", 10, 75, 0.2), ("D2", 10, 19, 0.3), ("I", 5, 3000, 0.3), ("O", 30, 40, 0.5), ("C1", 5, 175, 0.8)]
    for symmetry, tilt, kappa, outliers in specimens:
        n = plan_experiment(PlanOptions(kappa, outliers, symmetry, tilt)).n_pairs
        yield Scene(symmetry, tilt, n, kappa, outliers)


def _case(name: str, scenes: Any, *targets: Target) -> Case:
    return Case(name, targets, [scene if isinstance(scene, tuple) else (scene,) for scene in scenes])


def cases() -> List[Case]:
    """The error rates that the manual promises."""
    validated, passes = Target("validated", 0.95), Target("validated or opposite_hand", high=0.01)
    good = Scene(n_pairs=100, outliers=0.05)
    awkward = dataclasses.replace(good, symmetry="D7", outliers=0.2)
    graded = zip(("C1", "O", "D2", "D7", "C1", "I", "I", "D2", "C1"), itertools.product((20, 175, 8000), (0, 0.1, 0.4)))
    estimates = [
        Target("median kappa over the truth", 0.9, 1.1, np.median),
        *(Target(f"{name} covered", 0.92, 0.98) for name in ("kappa", "tilt", "axis")),
    ]
    return [
        _case("Noise", _noise(), passes, Target("p at most 0.01", high=0.01)),
        _case("Table 1, right map", _table_1(0), validated),
        _case("Table 1, mirrored", _table_1(1), Target("opposite_hand", 0.95), Target("validated", high=0.001)),
        _case("High tilt", (Scene(name, tilt) for name in ("D7", "O", "I") for tilt in (30, 45)), validated),
        _case("Wrong tilt", (Scene(true_tilt_deg=tilt) for tilt in (0, 20)), Target("wrong_tilt", 0.95)),
        _case(
            "Estimates",
            (Scene(symmetry, kappa=kappa, outliers=outliers) for symmetry, (kappa, outliers) in graded),
            *estimates,
            Target("outlier fraction covered", 0.92),
            *(Target(f"warns {name}", high=0.02) for name in ("elongated", "second_cluster")),
        ),
        _case("Estimates, crowded", [Scene("I", kappa=20, outliers=0.4)], *estimates),
        _case("Equal sets", [(good, good)], Target("difference found", high=0.02)),
        _case("Twofold kappa", [(dataclasses.replace(good, kappa=350), good)], Target("first found better", 0.9)),
        _case(
            "Equal heavy-tailed sets",
            [(dataclasses.replace(good, heavy_tails=True),) * 2],
            Target("difference found", high=0.02),
        ),
        _case("Awkward right map", (dataclasses.replace(awkward, **change) for change in _AWKWARD), validated),
        _case(
            "Vague wrong tilt",
            (Scene(n_pairs=n, kappa=19, true_tilt_deg=t) for n, t in _VAGUE),
            Target(passes.outcome, high=0.02),
        ),
        _case("Both hands alike", (Scene(kappa=kappa, mirrored=0.5) for kappa in (60, 1000)), passes),
        _case(
            "Moving micrographs",
            (Scene(kappa=2000, n_micrographs=count, motion_deg=1.5) for count in (2, 5, 20)),
            Target("wrong_tilt", high=0.01),
            Target("tilt covered", 0.85),
            Target("warns micrographs_differ", 0.9),
        ),
        _case("Planned", _planned(), validated),
    ]


def score(case: Case, trials: int, verbose: bool = False) -> List[Tuple[Target, List[float]]]:
    """Each target, with its figure in each cell."""
    figures = []
    for scenes in tqdm(case.cells, case.name, disable=None, leave=False):
        runs = run_cell(scenes, trials)
        figures.append([float(target.summary([run[target.outcome] for run in runs])) for target in case.targets])
        if verbose:
            print(case.name, *scenes, np.round(figures[-1], 3), file=sys.stderr, flush=True)
    return list(zip(case.targets, map(list, zip(*figures))))


def _range(low: float, high: float) -> str:
    return f"{100 * low:.1f}%" if low == high else f"{100 * low:.1f} to {100 * high:.1f}%"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000, help="for each cell of up to 1,000 pairs")
    parser.add_argument("--case", action="append", choices=[case.name for case in cases()], help="run only this case")
    parser.add_argument("--verbose", action="store_true", help="print each cell's figures on standard error")
    args = parser.parse_args()
    rows = []
    with threadpool_limits(1):
        for case in (case for case in cases() if not args.case or case.name in args.case):
            for target, figures in score(case, args.trials, args.verbose):
                met = target.low <= min(figures) and max(figures) <= target.high
                wanted, found = _range(target.low, target.high).replace(".0", ""), _range(min(figures), max(figures))
                rows.append([case.name, len(case.cells), target.outcome, wanted, found, "yes" if met else "NO"])
    print(markdown_table(["Case", "Cells", "Outcome", "Target", "Range over the cells", "Met"], rows))


if __name__ == "__main__":
    main()
