"""What the `tilt` command makes of one file, and of flags that do not apply."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import tiltvalidation as tv
from benchmarks.picks import ROUGH, draw
from tiltvalidation.cli.main import main
from tiltvalidation.cli.parser import build_parser

STAGE = "--tilt 10 --axis 35 --out out"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tilt(line):
    assert main(f"tilt {line} {STAGE}".split()) == 0
    return json.loads(Path("out/result.json").read_text())


def test_one_file_of_picks_is_paired_and_its_table_counts_that_files_rows():
    both = draw(ROUGH, np.random.default_rng(0))[2]
    both = both.take(np.random.default_rng(0).permutation(both.count))
    tv.write_particles("both.star", both)

    result = tilt("both.star")

    assert (result["reason"], result["pairing"]["order"], result["confirmed_to_angstrom"]) == (
        "matches_tilt",
        "geometry",
        None,
    )
    with Path("out/pairs.csv").open() as table:
        rows = np.array([(row["untilted_row"], row["tilted_row"]) for row in csv.DictReader(table)], int) - 1
    assert (both.classes[rows[:, 0]] == both.classes[rows[:, 1]]).mean() > 0.96
    assert "Matched picks" in Path("out/report.html").read_text(encoding="utf-8")
    assert tv.load_result("out").pairing.geometry.n_areas == 6


def test_a_broad_table_is_validated_only_if_the_map_is_said_to_have_no_symmetry():
    assert main(["simulate", "directions", "--kappa", "30", "--out", "table"]) == 0
    assert tilt("table/directions.star --no-report")["reason"] == "maybe_folded"
    assert tilt("table/directions.star --no-report --sym C1")["reason"] == "matches_tilt"


def test_flags_that_do_not_apply_are_named(capsys):
    assert main(["simulate", "pairs", "--out", "."]) == 0
    tilt("untilted.star tilted.star --no-report --sym C1 --diameter-angstrom 200")
    assert capsys.readouterr().err == ""
    tilt("untilted.star tilted.star --no-report --contrast auto --resolution-angstrom 20 --columns 1,2")
    error = capsys.readouterr().err
    assert "--resolution-angstrom, --contrast are ignored without --map" in error and "--columns is ignored" in error


@pytest.mark.parametrize(("flag", "job_symmetry"), [("", True), ("--sym C1", False)])
def test_follow_takes_the_jobs_symmetry_only_if_none_is_stated(flag, job_symmetry, monkeypatch):
    def follow(*_, **how):
        raise tv.InputError(f"job_symmetry={how['job_symmetry']}")

    monkeypatch.setattr(tv, "follow_refinement", follow, raising=False)
    args = build_parser().parse_args(f"follow u t job {flag} {STAGE}".split())
    with pytest.raises(tv.InputError, match=f"job_symmetry={job_symmetry}"):
        args.run(args)
