"""On real, short runs of relion_refine."""

import dataclasses
import os
import shutil

import numpy as np
import pytest

from tests.analysis.relion_images import relion
from tiltvalidation.analysis.results import load_result, write_result_files
from tiltvalidation.analysis.simulate.images import simulate_tilt_images
from tiltvalidation.analysis.tilt.refinement import follow_refinement
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.matching.options import TiltImageOptions
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.io.particles import read_particles
from tiltvalidation.io.relion.refinement import read_refinement

pytestmark = [pytest.mark.relion, pytest.mark.slow]

STAGE = TiltOptions(30, 35)
IMAGES = TiltImageOptions(n_pairs=40, tilt_deg=30, snr=0.5, outlier_fraction=0)
REFINE = (
    "--i both.star --ref pairs/map.mrc --firstiter_cc --ini_high 40 --ctf --ctf_corrected_ref --particle_diameter 210 "
    "--flatten_solvent --zero_mask --healpix_order 1 --oversampling 1 --offset_range 2 --offset_step 2 --random_seed 1 "
    "--preread_images --dont_combine_weights_via_disc --pool 40"
)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A classification into one class of both exposures' images, continued once."""
    folder = tmp_path_factory.mktemp("project")
    files = simulate_tilt_images(folder / "pairs", IMAGES)
    tilted_rows = [line for line in files.tilted.read_text().splitlines() if "@" in line]
    (folder / "both.star").write_text("\n".join([files.untilted.read_text().rstrip(), *tilted_rows, ""]))
    (folder / "job").mkdir()
    relion("relion_refine", *REFINE.split(), "--o", "job/run", "--iter", 1, cwd=folder)
    again = "relion_refine --continue job/run_it001_optimiser.star --o job/run_ct1 --iter 2 --healpix_order 2"
    relion(*again.split(), cwd=folder)
    return folder, files


def test_the_angles_are_used_where_the_pairs_were_refined(project, tmp_path):
    folder, files = project
    write_result_files(follow_refinement(files.untilted, files.tilted, folder / "job", STAGE), tmp_path, {})

    result = load_result(tmp_path)
    assert (result.source, result.n_pairs, [step.iteration for step in result.steps]) == ("angles", 40, [1, 2])
    coarse, fine = (step.score for step in result.steps)
    assert fine.verdict == "validated"
    assert fine.kappa > 1.5 * coarse.kappa
    assert 0 < fine.b_factor_angstrom2 < coarse.b_factor_angstrom2


def test_the_maps_are_used_for_other_pairs_whose_stacks_have_the_same_names(project, tmp_path):
    other = simulate_tilt_images(tmp_path, dataclasses.replace(IMAGES, seed=1))
    result = follow_refinement(other.untilted, other.tilted, project[0] / "job", STAGE)
    assert result.source == "maps"
    assert [(step.iteration, step.series) for step in result.steps] == [(0, "all"), (1, "all"), (2, "all")]
    assert result.steps[-1].score.verdict == "validated"
    assert np.isfinite(result.steps[-1].resolution_angstrom)
    with pytest.raises(InputError, match="refined no pair"):
        follow_refinement(other.untilted, other.tilted, project[0] / "job", STAGE, source="angles")


def test_stacks_that_were_refined_through_links_since_removed_are_known_by_name(project, tmp_path):
    folder, files = project
    shutil.copytree(folder / "job", tmp_path / "job")
    for star in (tmp_path / "job").glob("*_data.star"):
        star.write_text(star.read_text().replace(str(folder / "pairs"), "Runs/tmp/input"))
    pair = [read_particles(path, poses=False) for path in files[:2]]
    result = follow_refinement(*pair, tmp_path / "job", STAGE)
    assert (result.source, result.steps[-1].score.verdict) == ("angles", "validated")


def test_the_half_maps_of_a_gold_standard_refinement_are_two_series(project, monkeypatch):
    folder, _ = project
    (folder / "halves").mkdir()
    for name in ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_mpi_yield_when_idle"):
        monkeypatch.setitem(os.environ, f"OMPI_{name}", "1")
    start = "mpirun --oversubscribe -n 3 relion_refine_mpi --split_random_halves --o halves/run --iter 1 --sym C2"
    relion(*start.split(), *REFINE.split(), cwd=folder)

    refinement = read_refinement([folder / "halves"])

    assert refinement.symmetry == "C2"
    assert [[each.series for each in iteration.maps] for iteration in refinement.iterations] == [
        ["half 1", "half 2"]
    ] * 2


def test_a_folder_without_iterations_is_refused(project):
    folder, files = project
    with pytest.raises(InputError, match="pairs holds no RELION iterations"):
        follow_refinement(files.untilted, files.tilted, folder / "pairs", STAGE)


def test_c1_can_override_the_symmetry_of_the_job(project, tmp_path):
    folder, files = project
    (tmp_path / "job").mkdir()
    relion("relion_refine", *REFINE.split(), "--o", tmp_path / "job/run", "--iter", 1, "--sym", "C2", cwd=folder)
    given = files.untilted, files.tilted, tmp_path / "job", STAGE
    assert follow_refinement(*given).options.symmetry == "C2"
    assert follow_refinement(*given, job_symmetry=False).options.symmetry == "C1"
