"""A second run into the same folder."""

from pathlib import Path

import pytest

from tiltvalidation.cli.main import main


def run(line):
    assert main(line.split()) == 0


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_edited_states_are_kept_where_no_pattern_takes_them_for_new_ones():
    run("simulate classification --out job")
    run("jumpers job --groups 1,2,3,4 --no-report --out out")
    for name in ("group_01.star", "group_04.star"):
        Path("out", name).write_text(f"edited {name}")
    run("jumpers job --groups 1+2,3+4 --no-report --out out")
    assert sorted(path.name for path in Path("out").glob("group_*.star")) == ["group_01.star", "group_02.star"]
    assert "rlnImageName" in Path("out/group_01.star").read_text()
    kept = sorted(path.read_text() for path in Path("out").glob("set-aside/*/*"))
    assert kept == ["edited group_01.star", "edited group_04.star"]


@pytest.mark.slow
def test_a_mirrored_map_does_not_stay_beside_a_later_verdict():
    run("simulate images --pairs 40 --tilt 10 --axis 35 --out data")
    stage = "--tilt 10 --axis 215"
    run(f"tilt data/untilted.star data/tilted.star --map data/map.mrc {stage} --no-report --figures png --out out")
    assert Path("out/best_map.mrc").exists() and Path("out/figures").exists()
    run("tilt data/untilted_truth.star data/tilted_truth.star --tilt 10 --axis 35 --no-report --out out")
    names = {path.name for path in Path("out").glob("[!.]*") if path.suffix != ".npz"}
    assert names == {"result.json", "pairs.csv", "pairs.star", "set-aside"}
    run(f"report {next(Path('out/set-aside').iterdir())}")  # the earlier result is whole
