"""Importing pairs, validating their angles, and what is done with the results, in a real project."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pwem.objects import ParticlesTiltPair, TiltPair
from pyworkflow.object import RELATION_SOURCE
from pyworkflow.protocol import MODE_RESTART
from scipy.spatial.transform import Rotation

from tests.scipion.projects import fill, launch, new_project, new_protocol, opened_project, output, run
from tests.scipion.tilt_runs import (
    STAGE,
    TRUTH,
    half,
    import_maps,
    import_pairs,
    matrices,
    output_names,
    write_pairs_and_maps,
)
from tiltvalidation.analysis.tilt.angles import validate_tilt
from tiltvalidation.analysis.tilt.plan import plan_experiment
from tiltvalidation.convert.pairs import PairSets, readPairs
from tiltvalidation.core.geometry import random_rotations
from tiltvalidation.core.tilt.options import PlanOptions, TiltOptions
from tiltvalidation.core.tilt.pairing import pair_particles
from tiltvalidation.io.images.mrc import read_map
from tiltvalidation.io.particles import read_particles, write_particles
from tiltvalidation.protocols import (
    ProtTiltValAngles,
    ProtTiltValCompare,
    ProtTiltValImportDirections,
    ProtTiltValImportPairs,
    ProtTiltValPlan,
    ProtTiltValSubset,
)
from tiltvalidation.protocols.tilt_form import FROM_TWO_SETS

MISALIGNED_IDS = {3, 11, 12, 30}
ALL_IDS = set(range(1, TRUTH.n_pairs + 1))
SCALARS = {"outputResult", "validated", "kappa", "measuredTilt", "measuredAxis"}
MIRRORED_STAGE = {**STAGE, "tiltAxis": TRUTH.axis_deg + 180}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The true poses, of which the tilted ones have errors of about a degree and a few are lost."""
    files, rng = write_pairs_and_maps(tmp_path_factory.mktemp("pairs")), np.random.default_rng(0)
    tilted = read_particles(files.tilted_truth, images=True)
    rotations = Rotation.from_rotvec(rng.normal(0, 0.02, (tilted.count, 3))).as_matrix() @ tilted.rotations
    rotations[[id - 1 for id in MISALIGNED_IDS]] = random_rotations(len(MISALIGNED_IDS), rng)
    write_particles(files.tilted_truth, dataclasses.replace(tilted, rotations=rotations))
    return files


@pytest.fixture(scope="module")
def pairs(project, files):
    return import_pairs(project, files.untilted_truth, files.tilted_truth)


@pytest.fixture(scope="module")
def volume(project, files):
    return import_maps(project, files.map)


@pytest.fixture(scope="module")
def validation(project, pairs, volume):
    return run(project, ProtTiltValAngles, inputPairs=pairs, inputVolume=volume, **STAGE)


def test_the_protocol_gives_the_result_that_the_files_give(validation, files):
    expected = validate_tilt(files.untilted_truth, files.tilted_truth, TiltOptions(TRUTH.tilt_deg, TRUTH.axis_deg))
    result = validation.outputResult.loadResult()

    assert (result.verdict, validation.validated.get()) == ("validated", True)
    assert result.kappa == pytest.approx(expected.kappa, rel=1e-4)
    assert validation.kappa.get() == pytest.approx(expected.kappa, abs=0.1)
    assert validation.measuredTilt.get() == pytest.approx(TRUTH.tilt_deg, abs=0.5)
    assert validation.measuredAxis.get() == pytest.approx(TRUTH.axis_deg, abs=3)
    assert len(result.micrographs) == len(expected.micrographs) > 1


def test_both_halves_are_sorted_by_fit_and_carry_their_pairs_values(validation, pairs):
    values = validation.outputResult.loadResult().pairs
    for side in ("_untilted", "_tilted"):
        consistent, outliers = getattr(validation.outputConsistent, side), getattr(validation.outputOutliers, side)
        assert (consistent.getIdSet(), outliers.getIdSet()) == (ALL_IDS - MISALIGNED_IDS, MISALIGNED_IDS)
        for particle in consistent:
            given = getattr(pairs.get(), side)[particle.getObjId()]
            assert given.getObjDict().items() <= particle.getObjDict().items()
            assert particle._tiltval_axisDeg.get() == pytest.approx(values.axis_deg[particle.getObjId() - 1])


def test_the_table_of_pairs_is_the_one_that_scipion_would_write(validation, tmp_path):
    ours = validation.outputConsistent
    theirs = ParticlesTiltPair(filename=str(tmp_path / "pairs.sqlite"))
    for untilted, tilted in zip(ours.getUntilted(), ours.getTilted()):
        theirs.append(TiltPair(untilted, tilted))

    assert [pair.getObjDict() for pair in ours] == [pair.getObjDict() for pair in theirs]


def test_a_table_pairs_by_its_images_whatever_the_ids_and_leaves_out_disabled_pairs(pairs, tmp_path):
    untilted, tilted = pairs.get().getUntilted(), pairs.get().getTilted()
    table = ParticlesTiltPair(filename=str(tmp_path / "pairs.sqlite"))
    for id in range(1, TRUTH.n_pairs):
        pair = TiltPair(untilted[id].clone(), tilted[id + 1].clone())
        pair.setEnabled(id != 5)
        table.append(pair)
    table.write()

    first, second, pairing = pair_particles(*readPairs(PairSets((untilted, tilted), ("a", "b"), table)))

    assert first.tolist() == [row for row in range(TRUTH.n_pairs - 1) if row != 4]
    assert (second == first + 1).all()
    assert (pairing.n_unpaired_untilted, pairing.n_unpaired_tilted) == (2, 2)


def test_a_run_has_its_summary_methods_citation_report_and_sources(validation, project, pairs):
    assert validation.summary()[0] == str(validation.outputResult)
    assert "doi.org/10.1016/j.jsb.2014.06.006" in validation.getParsedMethods()[0]
    assert list(validation.getCitations()) == ["Russo2014"]
    assert str(Path(validation.getResultFolder(), "report.html")) in validation.outputResult.getFiles()
    sources = {row["object_parent_extended"] for row in validation.getRelations() if row["name"] == RELATION_SOURCE}
    assert sources == {"outputPairs", "outputVolume"}


def test_two_sets_are_paired_by_id_and_the_unpaired_are_counted(project, validation, pairs):
    fewer = half(output(validation, "outputConsistent"), "tilted")
    protocol = new_protocol(
        project, ProtTiltValAngles, source=FROM_TWO_SETS, inputUntilted=half(pairs, "untilted"), inputTilted=fewer
    )
    fill(protocol, **STAGE)
    assert "proves nothing" in protocol.warnings()[0]

    result = launch(protocol).outputResult.loadResult()

    assert (result.verdict, result.pairing.n_unpaired_untilted) == ("validated", len(MISALIGNED_IDS))
    assert output_names(protocol) == SCALARS | {"outputConsistent"}


def test_unequal_sets_that_were_numbered_apart_are_not_paired_unless_asked(project, pairs, files, tmp_path):
    for path in (files.untilted_truth, files.tilted_truth):
        write_particles(tmp_path / path.name, read_particles(path, images=True).take(np.arange(1, TRUTH.n_pairs)))
    shorter = import_pairs(project, tmp_path / "untilted_truth.star", tmp_path / "tilted_truth.star")
    sets = {"inputUntilted": half(pairs, "untilted"), "inputTilted": half(shorter, "tilted")}
    protocol = new_protocol(project, ProtTiltValAngles, source=FROM_TWO_SETS, **sets, **STAGE)

    assert "40 and 39 particles" in protocol.validate()[0]
    fill(protocol, pairing=1)
    assert protocol.validate() == []


def test_a_map_of_the_opposite_hand_is_mirrored_with_its_poses_and_then_validates(project, pairs, volume):
    first = run(project, ProtTiltValAngles, inputPairs=pairs, inputVolume=volume, **MIRRORED_STAGE)
    again = run(project, ProtTiltValAngles, inputPairs=output(first, "outputConsistent"), **MIRRORED_STAGE)

    assert (first.outputResult.loadResult().verdict, first.validated.get()) == ("opposite_hand", False)
    given, mirrored = (read_map(each.getFileName()).data for each in (volume.get(), first.outputVolume))
    assert np.array_equal(mirrored[1:, 1:, 1:], given[:0:-1, :0:-1, :0:-1])
    assert again.validated.get()


def test_without_a_map_the_poses_stay_those_of_the_users_map(project, pairs):
    protocol = run(project, ProtTiltValAngles, inputPairs=pairs, **MIRRORED_STAGE)

    assert np.array_equal(matrices(protocol.outputConsistent.getTilted())[1], matrices(pairs.get().getTilted())[1])


def test_continue_on_an_unchanged_form_keeps_everything(project, pairs):
    protocol = run(project, ProtTiltValAngles, inputPairs=pairs, tiltTolerance=4 / 3, **STAGE)
    result = Path(protocol.getResultFolder(), "result.json")
    before = (output_names(protocol), protocol.summary(), result.stat().st_mtime_ns)
    reopened = project.getProtocol(protocol.getObjId())
    fill(reopened, diameter="")  # as the window leaves an empty field

    launch(reopened)

    assert (output_names(reopened), reopened.summary(), result.stat().st_mtime_ns) == before


def test_continue_follows_a_changed_form_and_withholds_what_an_earlier_run_gave(project, pairs, volume):
    protocol = run(project, ProtTiltValAngles, inputPairs=pairs, inputVolume=volume, withholdOutputs=True, **STAGE)
    assert output_names(protocol) == SCALARS | {"outputVolume", "outputConsistent", "outputOutliers"}

    fill(protocol, **MIRRORED_STAGE)
    launch(protocol)
    assert (output_names(protocol), protocol.validated.get()) == (SCALARS, False)
    assert "withheld" in protocol.summary()[-1]

    fill(protocol, acceptOppositeHand=True)
    assert "outputVolume" in output_names(launch(protocol))

    fill(protocol, runMode=MODE_RESTART)
    assert launch(protocol).outputConsistent.getTilted().getIdSet() == ALL_IDS - MISALIGNED_IDS


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"stageTilt": None}, "Stage tilt"),
        ({"stageTilt": 0}, "without a tilt any map passes"),
        ({"tiltAxis": "35,5"}, "'35,5'"),
        ({"symmetry": "D"}, "Symmetry 'D' is unknown"),
        ({"source": FROM_TWO_SETS}, "cannot be EMPTY"),
    ],
)
def test_a_faulty_form_is_refused_before_launch(project, pairs, fields, message):
    errors = new_protocol(project, ProtTiltValAngles, inputPairs=pairs, **{**STAGE, **fields}).validate()

    assert message in errors[0]
    assert not any("Traceback" in error for error in errors)


def test_unusable_particles_are_refused_before_launch(project, pairs, files):
    unaligned = import_pairs(project, files.untilted, files.tilted)
    twice = dict.fromkeys(["inputUntilted", "inputTilted"], half(pairs, "tilted"))

    assert "no 3D alignments" in new_protocol(project, ProtTiltValAngles, inputPairs=unaligned, **STAGE).validate()[0]
    assert "both exposures" in new_protocol(project, ProtTiltValAngles, source=1, **twice, **STAGE).validate()[0]


def test_an_import_pairs_files_by_their_ids_and_leaves_out_the_rest(project, files, tmp_path):
    shuffled = np.random.default_rng(0).permutation(TRUTH.n_pairs)[:30]
    for path, rows in [(files.untilted, np.arange(TRUTH.n_pairs)), (files.tilted, shuffled)]:
        particles = read_particles(path, poses=False, images=True)
        write_particles(tmp_path / path.name, dataclasses.replace(particles.take(rows), ids=rows + 100))

    imported = import_pairs(project, tmp_path / "untilted.star", tmp_path / "tilted.star")

    for particles in (imported.get().getUntilted(), imported.get().getTilted()):
        assert [particle.getIndex() - 1 for particle in particles] == sorted(shuffled)
    assert "10 had no partner" in imported.getObjValue().summary()[1]


def test_an_import_names_a_missing_or_repeated_file(project, files):
    def error(tilted):
        return new_protocol(project, ProtTiltValImportPairs, untiltedFile=files.untilted, tiltedFile=tilted).validate()

    assert "'gone.star', which is not a file" in error("gone.star")[0]
    assert "both exposures" in error(files.untilted)[0]


def test_a_subset_holds_the_pairs_within_its_limits_or_the_rest(project, validation):
    close = set((np.flatnonzero(validation.outputResult.loadResult().pairs.deviation_deg <= 1) + 1).tolist())
    kept = run(project, ProtTiltValSubset, inputProtocol=validation, maxDeviation=1).outputSubset
    rest = run(project, ProtTiltValSubset, inputProtocol=validation, maxDeviation=1, keepRest=True).outputSubset

    assert 3 < len(close) < 30
    assert (kept.getTilted().getIdSet(), rest.getUntilted().getIdSet()) == (close, ALL_IDS - close)


def test_imported_directions_are_tested_and_compared_with_a_validation(project, validation, tmp_path):
    rng, table = np.random.default_rng(0), tmp_path / "directions.txt"
    np.savetxt(table, np.c_[np.arange(200), rng.normal(10, 4, 200), rng.normal(35, 22, 200)])
    imported = run(project, ProtTiltValImportDirections, directionsFile=table, columns="2,3", **STAGE)
    results = [output(imported, "outputResult"), output(validation, "outputResult")]

    comparison = run(project, ProtTiltValCompare, inputResults=results).outputResult.loadResult()

    assert imported.outputResult.loadResult().n_pairs == 200
    assert [ranked.index for ranked in comparison.ranking] == [1, 0]
    assert comparison.differences[0].real
    assert "each of them once" in new_protocol(project, ProtTiltValCompare, inputResults=results[:1]).validate()[0]


def test_directions_can_be_described_without_a_stage_tilt(project, validation):
    table = Path(validation.getResultFolder(), "pairs.csv")
    described = run(project, ProtTiltValImportDirections, directionsFile=table, doTest=False)

    assert json.loads(Path(described.getResultFolder(), "result.json").read_text())["kind"] == "directions"
    assert described.outputResult.getClassName() == "TiltValResult"


def test_a_plan_can_take_its_kappa_from_a_validation(project, validation):
    plan = run(project, ProtTiltValPlan, kappa=output(validation, "kappa"), stageTilt=5)

    assert plan.numberOfPairs.get() == plan_experiment(PlanOptions(validation.kappa.get(), tilt_deg=5)).n_pairs


def test_a_moved_project_opens_its_results_and_goes_on(files, tmp_path):
    with new_project(tmp_path) as project:
        pairs = import_pairs(project, files.untilted_truth, files.tilted_truth, copyFiles=True)
        id = run(project, ProtTiltValAngles, inputPairs=pairs, **STAGE).getObjId()
    shutil.move(project.path, tmp_path / "moved")

    with opened_project(tmp_path / "moved") as moved:
        subset = run(moved, ProtTiltValSubset, inputProtocol=moved.getProtocol(id)).outputSubset
        stack = Path(subset.getTilted().getFirstItem().getFileName())
        assert moved.getProtocol(id).outputResult.loadResult().verdict == "validated"
        assert (tmp_path / "moved").resolve() in stack.resolve(strict=True).parents
