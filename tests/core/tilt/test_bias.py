"""Elongation, second clusters, and differences between micrographs and views."""

import dataclasses

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.tilt_scenes import Scene
from tests.core.tilt.test_verdict import draw, run
from tiltvalidation.analysis.tilt.angles import validate_tilt
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.core.tilt.simulate import random_errors

STAGE = TiltOptions(10, 35)


def disturbed(errors, **scene):
    untilted, tilted = draw(**scene)
    return validate_tilt(untilted, dataclasses.replace(tilted, rotations=errors(untilted) @ tilted.rotations), STAGE)


def test_scatter_in_the_tilt_alone_is_an_elongation_and_not_two_clusters():
    about_axis = np.random.default_rng(1).normal(0, 5, (2000, 1)) * [np.cos(np.radians(35)), np.sin(np.radians(35)), 0]
    result = disturbed(lambda _: Rotation.from_rotvec(about_axis, degrees=True).as_matrix(), n_pairs=2000, kappa=1000)
    assert (result.verdict, result.warnings) == ("validated", ["elongated"])
    assert result.bias.elongation == pytest.approx(np.hypot(5, 1.81) / 1.81, rel=0.1)
    assert result.bias.elongation_angle_deg == pytest.approx(0, abs=3)


@pytest.mark.parametrize("scene", [{"heavy_tails": True}, {"tilt_deg": 60, "kappa": 40}, {"outliers": 0.5}])
def test_one_round_cluster_shows_no_bias_even_in_a_large_set(scene):
    assert set(run(n_pairs=3000, **scene).warnings) <= {"many_outliers"}


@pytest.mark.parametrize(
    "scene, tilt, twist",
    [
        ({"mirrored": 0.25}, 10, 0),
        ({"outliers": 0.25, "strays": "flipped"}, 10, 180),
        ({"outliers": 0.25, "strays": "untilted"}, 0, 0),
    ],
)
def test_a_smaller_second_cluster_is_reported_and_does_not_bias_the_first(scene, tilt, twist):
    result = run(n_pairs=1000, **scene)
    second = result.bias.second_cluster
    assert result.verdict == "validated"
    assert (result.tilt_deg, result.kappa) == pytest.approx((10, 175), rel=0.1)
    assert (second.tilt_deg, abs(second.in_plane_rotation_deg)) == pytest.approx((tilt, twist), abs=2.5)
    assert second.fraction == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize("kappa, reason", [(1000, "two_clusters"), (40, "smeared")])
def test_a_map_that_aligns_in_both_hands_is_undecided(kappa, reason):
    assert run(kappa=kappa, mirrored=0.5 if kappa > 100 else 0.35).reason == reason


def test_the_cone_does_not_shrink_with_more_pairs_on_the_same_moving_micrographs():
    few, many = (run(n_pairs=n, kappa=2000, n_micrographs=6, motion_deg=1.5) for n in (120, 6000))
    still = run(n_pairs=6000, kappa=2000, n_micrographs=6)
    assert many.cone_deg > 0.8 * few.cone_deg > 10 * still.cone_deg
    assert many.bias.micrograph_scatter_deg == pytest.approx(1.5, rel=0.5)
    assert "micrographs_differ" in many.warnings and "micrographs_differ" not in still.warnings


def test_two_micrographs_that_disagree_cannot_settle_a_small_tilt():
    scene = Scene(tilt_deg=3, kappa=2000, n_micrographs=2, motion_deg=1.5)
    reasons = [scene.run(np.random.default_rng(seed)).reason for seed in range(10)]
    assert reasons.count("few_micrographs") >= 7


@pytest.mark.parametrize("count", [1, 200])
def test_one_micrograph_or_one_pair_on_each_leaves_the_cone_much_as_it_is(count):
    named = run(n_micrographs=count)
    assert named.cone_deg == pytest.approx(run().cone_deg, rel=0.15)
    assert ("one_micrograph" in named.warnings) == (count == 1)


def test_a_poor_micrograph_has_its_own_low_kappa():
    def blur(untilted):
        errors = random_errors(600, 300, 300, np.random.default_rng(1))
        return np.where((untilted.micrographs == "1")[:, None, None], errors, np.eye(3))

    result = disturbed(blur, n_pairs=600, kappa=600, n_micrographs=3)
    assert [(one.name, one.n_pairs) for one in result.micrographs] == [("0", 200), ("1", 200), ("2", 200)]
    assert [one.kappa for one in result.micrographs] == pytest.approx([600, 200, 600], rel=0.25)


def test_views_that_align_badly_have_their_own_low_kappa():
    def blur(untilted):
        errors = random_errors(3000, 300, 300, np.random.default_rng(1))
        return np.where((abs(untilted.rotations[:, 2, 2]) > 0.7)[:, None, None], errors, np.eye(3))

    views = disturbed(blur, n_pairs=3000, kappa=600).views
    assert sum(view.n_pairs for view in views) == 3000
    assert np.median([view.kappa for view in views if view.view_tilt_deg < 35]) == pytest.approx(200, rel=0.25)
    assert np.nanmedian([view.kappa for view in views if view.view_tilt_deg > 55]) == pytest.approx(600, rel=0.25)
