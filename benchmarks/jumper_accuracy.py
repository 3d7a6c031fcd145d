"""How often maps and migration alone find the known states of RELION runs: python -m benchmarks.jumper_accuracy SHARED

SHARED is the folder of reference data, with tools/make_class3d_run.py, data/maps and data/class3d.
"""

import argparse
import csv
import itertools
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from benchmarks.jumper_runs import Scenario, make_run
from benchmarks.measure import markdown_table, work_folder
from tiltvalidation.analysis.jumpers.classification import analyse_jumpers
from tiltvalidation.core.jumpers.maps.thresholds import FEWEST_PARTICLES
from tiltvalidation.core.jumpers.options import JumperOptions, format_groups
from tiltvalidation.core.jumpers.result import JumperResult
from tiltvalidation.io.star.read import read_star

PURE = 0.8
TWO = {"whole": 0.55, "-A": 0.45}
SCENARIOS = (
    Scenario("80S-three-states", "80S", {"whole": 0.4, "-side": 0.3, "hinge15": 0.3}, 5, snr=0.3),
    Scenario("80S-one-state", "80S", {"whole": 1}, 4, snr=0.2, particles=1500),
    Scenario("box-64", "80S", TWO, 4, box_px=64, snr=0.25),
    Scenario("D7", "GroEL", {"whole": 0.4, "-A": 0.3, "-B": 0.3}, 5, particles=1500),
    Scenario("D7-aligned", "GroEL", TWO, 3, "aligned", particles=1000, iterations=15, snr=0.3),
    Scenario("octahedral", "apoferritin", TWO, 4, particles=1000),
    Scenario("minority", "70S", {"whole": 0.95, "-side": 0.05}, 4, "aligned", box_px=32, snr=0.3),
    Scenario("minority-of-three", "70S", {"whole": 0.5, "-A": 0.45, "-side": 0.05}, 6, box_px=32, snr=0.3),
    Scenario("hinge-6", "70S", {"whole": 0.5, "hinge6": 0.5}, 4, snr=0.5),
    Scenario("hinge-8-aligned", "70S", {"whole": 0.5, "hinge8": 0.5}, 4, "aligned", box_px=32, snr=0.5),
    Scenario("junk", "70S", {"whole": 0.45, "-side": 0.35, "junk": 0.2}, 6, snr=0.25),
    Scenario("focus-mask", "80S", TWO, 4, snr=0.5, focus_mask=True),
    Scenario("focus-mask-hinge", "80S", {"whole": 0.5, "hinge12": 0.5}, 3, snr=0.6, focus_mask=True),
    Scenario(
        "out-of-register", "70S", {"whole": 0.5, "-side": 0.25, "hinge15": 0.25}, 5, snr=0.3, out_of_register=True
    ),
    Scenario("D7-out-of-register", "GroEL", TWO, 4, particles=1200, out_of_register=True),
    Scenario("commuting", "70S", TWO, 4, "commuting", box_px=32, snr=0.4),
)


class Outcome(NamedTuple):
    row: Sequence[object]
    right: bool
    merges_states: bool
    paper_right: bool


def pure_classes(folder: Path, result: JumperResult, junk_state: Optional[int]) -> Dict[int, int]:
    """The state of each class that is at least 80% one state, and is large enough to be judged."""
    with (folder / "truth.csv").open() as file:
        state_of = {row["image"]: int(row["state"]) for row in csv.DictReader(file)}
    images = read_star(result.job.data_files[0]).particles().text("rlnImageName")
    states, classes = np.array([state_of[image] for image in images]), result.particles.last_class
    counts = {number: np.bincount(states[classes == number]) for number in np.unique(classes).tolist()}
    return {
        number: int(count.argmax())
        for number, count in counts.items()
        if count.sum() >= FEWEST_PARTICLES and count.max() >= PURE * count.sum() and count.argmax() != junk_state
    }


def judge(folder: Path, junk_state: Optional[int] = None) -> Outcome:
    result = analyse_jumpers(folder / "Class3D/job001", JumperOptions(use_images=False))
    pure = pure_classes(folder, result, junk_state)
    truth = sorted([number for number in pure if pure[number] == state] for state in set(pure.values()))

    def of_pure(groups: List[List[int]]) -> List[List[int]]:
        return sorted(filter(None, ([number for number in group if number in pure] for group in groups)))

    right, paper_right = of_pure(result.groups) == truth, of_pure(result.paper.groups) == truth
    merges = any(len({pure[number] for number in group}) > 1 for group in of_pure(result.groups))
    scores = {pair.classes: pair.score for pair in (result.maps.pairs if result.maps else [])}
    pairs = list(itertools.combinations(pure, 2))
    copies, states = ([scores[a, b] for a, b in pairs if (pure[a] == pure[b]) == same] for same in (True, False))
    row = (
        folder.name,
        format_groups(truth),
        format_groups(result.groups),
        ", ".join(f"{each.number} {each.flag}" for each in result.decision.flagged),
        f"{max(copies):.2f}" if copies else "",
        f"{min(states):.2f}" if states else "",
        result.n_states,
        "merges states" if merges else "right" if right else "wrong",
        "right" if paper_right else "wrong",
    )
    return Outcome(row, right, merges, paper_right)


def summarise(title: str, outcomes: List[Outcome]) -> str:
    header = (
        "Run",
        "True groups of pure classes",
        "Groups found",
        "Flagged",
        "Copies",
        "States",
        "Number found",
        "Result",
        "Published",
    )
    right, merged, paper = (sum(column) for column in list(zip(*outcomes))[1:])
    return (
        f"{markdown_table(header, [outcome.row for outcome in outcomes])}\n\n"
        f"{title}: {right} of {len(outcomes)} right, {merged} merge two states; the published rule: {paper} right.\n"
    )


def unpack_reference_runs(shared: Path, work: Path) -> List[Path]:
    archives = sorted((shared / "data/class3d").glob("*.tar.xz"))
    for path in archives:
        if not (work / path.name.split(".")[0]).exists():
            with tarfile.open(path) as archive:
                archive.extractall(work)
    return [work / path.name.split(".")[0] for path in archives]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--work", type=Path, help="keep the runs here, and reuse those that have finished")
    parser.add_argument("--seed", type=int, default=3000, help="of the first new run; the others count on from it")
    parser.add_argument("--jobs", type=int, default=2, help="RELION processes at a time")
    args = parser.parse_args()
    shared = args.shared.resolve()
    with work_folder(args.work) as work:
        folders = [work / f"seed-{args.seed}" / scenario.name for scenario in SCENARIOS]
        with ThreadPoolExecutor(args.jobs) as pool:
            list(pool.map(make_run, SCENARIOS, itertools.count(args.seed), itertools.repeat(shared), folders))
        print(summarise("Reference runs", [judge(folder) for folder in unpack_reference_runs(shared, work)]))
        junk = [[*each.states].index("junk") + 1 if "junk" in each.states else None for each in SCENARIOS]
        print(summarise("New runs", list(map(judge, folders, junk))))


if __name__ == "__main__":
    main()
