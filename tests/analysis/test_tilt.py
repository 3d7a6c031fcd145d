"""Tilt-pair analyses from files to files, and against RELION's own programs."""

import subprocess
import sys

import numpy as np
import pytest

import tiltvalidation as tv
from tiltvalidation.core.geometry import symmetry_operators
from tiltvalidation.io.star.read import read_star
from tiltvalidation.io.star.write import write_star

STAGE = tv.TiltOptions(10, 35)


def write_pairs(folder, **truth):
    """Without an optics table, which relion_tiltpair_plot would take for the particles."""
    folder.mkdir(exist_ok=True)
    paths = [folder / "untilted.star", folder / "tilted.star"]
    for path, particles in zip(paths, tv.simulate_pairs(tv.SimulateOptions(**truth))):
        columns = dict(
            zip(("rlnAngleRot", "rlnAngleTilt", "rlnAnglePsi"), tv.rotations_as_euler(particles.rotations).T)
        )
        columns["rlnImageName"] = [f"{row + 1}@{path.stem}.mrcs" for row in range(particles.count)]
        columns["rlnMicrographName"] = [f"=grid {row // 50}.mrc" for row in range(particles.count)]
        write_star(path, {"particles": columns})
        path.with_suffix(".mrcs").touch()
    return paths


def save(result, folder):
    tv.save_result(result, folder, report=False)
    return folder


@pytest.mark.relion
@pytest.mark.parametrize("symmetry", ["C1", "C5", "D7", "T", "O", "I1", "I2", "I3", "I4"])
def test_each_pair_agrees_with_relion_tiltpair_plot(tmp_path, symmetry):
    """RELION gives the whole rotation and its axis, as alpha = 180 - azimuth and as a colour for beta."""
    outliers = 0.3 if len(symmetry_operators(symmetry)) == 1 else 0  # the two choose an outlier's mate differently
    untilted, tilted = write_pairs(tmp_path, kappa=3000, symmetry=symmetry, outlier_fraction=outliers)
    options = f"--sym {symmetry} --exp_tilt 10 --exp_beta 90 --dist_from_tilt 180 --max_tilt 180 --o plot.eps".split()
    subprocess.run(["relion_tiltpair_plot", "--u", untilted, "--t", tilted, *options], cwd=tmp_path, check=True)
    lines = [line.split() for line in (tmp_path / "plot.eps").read_text().splitlines() if "setrgbcolor" in line]
    x, y = np.array([words[:2] for words in lines], float).T - [[300], [400]]
    red, _, blue = np.array([words[words.index("setrgbcolor") - 3 :][:3] for words in lines], float).T

    pairs = tv.validate_tilt(untilted, tilted, tv.TiltOptions(10, 35, symmetry)).pairs
    whole = 2 * np.degrees(np.arccos(np.cos(np.radians(pairs.tilt_deg / 2)) * np.cos(np.radians(pairs.twist_deg / 2))))
    ours = whole * np.exp(1j * np.radians(180 - pairs.axis_deg - pairs.twist_deg / 2))
    agree = (abs(ours - (x + 1j * y) * 180 / 250) < 0.01) & (abs(pairs.out_of_plane_deg - 45 * (red + 1 - blue)) < 0.01)
    assert agree.mean() >= (1 if symmetry == "C1" else 0.95)  # RELION may prefer a wrong mate that is more in plane


@pytest.mark.relion
def test_the_poses_that_relion_projected_give_the_tilt_and_axis(tmp_path, shared):
    tool = [sys.executable, shared / "tools/make_tilt_pairs.py", shared / "data/maps/states/state1.mrc", tmp_path]
    subprocess.run([*tool, "--pairs", "20", "--tilt", "15", "--axis", "250"], check=True)
    result = tv.validate_tilt(tmp_path / "untilted_truth.star", tmp_path / "tilted_truth.star", tv.TiltOptions(15, 250))
    assert result.verdict == "validated"
    assert (result.tilt_deg, result.axis_deg) == pytest.approx((15, 250), abs=1e-3)


@pytest.mark.parametrize("name", ["pairs.csv", "pairs.star"])
def test_the_per_pair_tables_can_be_validated_again(tmp_path, name):
    result = tv.validate_tilt(*write_pairs(tmp_path, outlier_fraction=0.1), STAGE)
    again = tv.validate_directions(save(result, tmp_path / "out") / name, STAGE)
    for column in ("tilt_deg", "axis_deg", "twist_deg", "out_of_plane_deg", "micrograph"):
        assert getattr(again.pairs, column) == pytest.approx(getattr(result.pairs, column), abs=1e-3)
    assert again.verdict == "validated"
    assert again.inputs == {"directions": str(tmp_path / "out" / name)}


def test_only_the_star_table_holds_the_users_text(tmp_path):
    out = save(tv.validate_tilt(*write_pairs(tmp_path), STAGE), tmp_path / "out")
    assert "=grid" not in (out / "pairs.csv").read_text()
    assert read_star(out / "pairs.star").table("pairs").text("rlnMicrographName")[-1] == "=grid 1.mrc"


def test_stored_results_tell_shared_images_from_others_of_the_same_name(tmp_path):
    first, second = write_pairs(tmp_path / "first"), write_pairs(tmp_path / "second", kappa=20, seed=1)
    runs = {"a/tilt": first, "b/tilt": first, "c/tilt": second}
    comparison = tv.compare_results(
        [save(tv.validate_tilt(*files, STAGE), tmp_path / name) for name, files in runs.items()]
    )
    found = [(one.first, one.second, one.n_shared_pairs, one.real) for one in comparison.differences]
    assert found == [("a/tilt", "b/tilt", 100, False), ("a/tilt", "c/tilt", 0, True), ("b/tilt", "c/tilt", 0, True)]
    assert comparison.inputs["c/tilt"] == str(tmp_path.resolve() / "c/tilt/result.json")


def test_another_kind_of_result_cannot_be_compared(tmp_path):
    with pytest.raises(tv.InputError, match="kind plan"):
        tv.compare_results([save(tv.plan_experiment(tv.PlanOptions()), tmp_path)] * 2)


def test_directions_are_simulated_rotated_to_the_pole_and_projected(tmp_path):
    drawn = tv.simulate_directions(tv.SimulateOptions(2000, 120, 300, kappa=100))
    result = tv.describe_directions(drawn, tv.DirectionOptions(120, 300))
    assert result.statistics.mean.tilt_deg < 0.5
    assert result.statistics.kappa == pytest.approx(tv.describe_directions(drawn).statistics.kappa)
    assert result.statistics.kappa == pytest.approx(100, rel=0.07)
    table = np.genfromtxt(save(result, tmp_path) / "directions.csv", delimiter=",", names=True)
    radii = np.hypot(table["equal_area_x"], table["equal_area_y"])
    assert radii == pytest.approx(2 * np.sin(np.radians(result.tilt_deg) / 2), abs=1e-3)
