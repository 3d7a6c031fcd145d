"""Whether a refinement's `run_data.star` is its last iteration, or what an earlier run left."""

import pytest
from scipy.spatial.transform import Rotation

from tests.analysis.job_files import write_iteration, write_settings
from tiltvalidation.io.relion.particles import ANGLES
from tiltvalidation.io.relion.refinement import read_refinement

POSES, OTHER_POSES = (Rotation.random(50, random_state=seed).as_euler("ZYZ", degrees=True) for seed in (0, 1))
CONVERGED = {"rlnDoAutoRefine": 1, "rlnNumberOfIterWithoutResolutionGain": 2, "rlnRandomSeed": 1}


@pytest.mark.parametrize(
    ("settings", "final_poses", "final_seed", "expected"),
    [
        ({}, POSES + 3, None, [1, 2, 3]),
        ({}, POSES + 3, 1, [1, 2, 3]),
        ({}, POSES + 3, 2, [1, 2]),
        ({}, OTHER_POSES, None, [1, 2]),
        ({"rlnDoAutoRefine": 0}, POSES + 3, None, [1, 2]),
        ({"rlnNumberOfIterWithoutResolutionGain": 0}, POSES + 3, None, [1, 2]),
    ],
)
def test_the_final_files_count_only_if_they_follow_from_the_last_iteration(
    tmp_path, settings, final_poses, final_seed, expected
):
    for number, poses in {1: POSES, 2: POSES, 3: final_poses}.items():
        columns = dict(zip(ANGLES, poses.T))
        path = write_iteration(tmp_path / "run", number, [1] * 50, columns=columns, **{**CONVERGED, **settings})
    path.rename(tmp_path / "run_data.star")
    if final_seed:
        write_settings(tmp_path / "run_optimiser.star", "optimiser_general", {"rlnRandomSeed": final_seed})
    assert [iteration.number for iteration in read_refinement([tmp_path]).iterations] == expected
