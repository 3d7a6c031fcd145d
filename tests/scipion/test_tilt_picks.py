"""Independent picks, imported by Scipion's own protocol: matched into pairs, or validated as they are."""

from pathlib import Path

import numpy as np
import pytest
from pwem.protocols import ProtImportParticles, ProtUnionSet

import tiltvalidation as tv
from tests.scipion.projects import launch, new_protocol, output, run
from tests.scipion.tilt_runs import ONE_THREAD, STAGE, import_maps, import_pairs
from tiltvalidation.convert.pairs import PairSets, readPairs
from tiltvalidation.core.geometry import angular_distance_deg, stage_rotation
from tiltvalidation.protocols import ProtTiltValAngles, ProtTiltValMaps, ProtTiltValMatchPicks
from tiltvalidation.protocols.tilt_form import FROM_ONE_SET, FROM_TWO_SETS

pytestmark = pytest.mark.slow


def import_particles(project, path):
    path.write_text(path.read_text().replace(f"{path.parent}/", ""))  # Scipion refuses absolute names of stacks
    fields = {"importFrom": ProtImportParticles.IMPORT_FROM_RELION, "starFile": str(path), "samplingRate": 5.0}
    return output(run(project, ProtImportParticles, **fields), "outputParticles")


def errors_deg(pairs, axis_deg=35):
    """How far each tilted pose of a set of pairs is from its partner's, after the true tilt."""
    untilted, tilted = readPairs(PairSets((pairs.getUntilted(), pairs.getTilted()), ("untilted", "tilted"), pairs))
    before, after = (one.rotations[np.argsort(one.ids)] for one in (untilted, tilted))
    return angular_distance_deg(stage_rotation(10, axis_deg) @ before, after)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return tv.simulate_tilt_images(tmp_path_factory.mktemp("picks"), tv.TiltImageOptions(80, snr=0.3, picks=True))


@pytest.fixture(scope="module")
def two_sets(project, files):
    sets = (import_particles(project, path) for path in (files.untilted_truth, files.tilted_truth))
    return dict(zip(("inputUntilted", "inputTilted"), sets))


@pytest.fixture(scope="module")
def one_set(project, two_sets):
    return output(run(project, ProtUnionSet, inputType=1, inputSets=list(two_sets.values())), "outputSet")


def test_two_sets_or_one_become_a_set_of_true_pairs(project, two_sets, one_set):
    for inputs in (two_sets, {"oneSet": True, "inputBoth": one_set}):
        matched = run(project, ProtTiltValMatchPicks, stageTilt=10, **inputs)

        errors = errors_deg(matched.outputPairs)
        assert len(errors) >= 70 and (errors > 2).sum() <= 1
        assert "in 4 areas were found from the coordinates" in matched.summary()[0]
    assert run(project, ProtTiltValAngles, inputPairs=output(matched, "outputPairs"), **STAGE).validated.get()


def test_the_import_of_pairs_takes_picks_too(project, files):
    assert (errors_deg(import_pairs(project, files.untilted_truth, files.tilted_truth).get()) > 2).sum() <= 1


def test_one_set_whose_order_is_in_doubt_gives_no_pairs_without_a_pattern(project, tmp_path):
    files = tv.simulate_tilt_images(tmp_path, tv.TiltImageOptions(40, tilt_deg=3, picks=True))
    sets = [import_particles(project, path) for path in (files.untilted_truth, files.tilted_truth)]
    both = output(run(project, ProtUnionSet, inputType=1, inputSets=sets), "outputSet")
    fields = {"oneSet": True, "inputBoth": both, "stageTilt": 3}

    assert "decides the hand" in launch(new_protocol(project, ProtTiltValMatchPicks, **fields)).getErrorMessage()
    assert run(project, ProtTiltValMatchPicks, untiltedPattern="untilted", **fields).outputPairs.getSize() > 30


def test_the_angles_of_one_set_are_validated_and_mirrored(project, files, one_set):
    fields = {"source": FROM_ONE_SET, "inputBoth": one_set, "inputVolume": import_maps(project, files.map)}
    protocol = run(project, ProtTiltValAngles, stageTilt=10, tiltAxis=215, **fields)

    assert protocol.summary()[0] == "The map has the opposite hand."
    assert errors_deg(protocol.outputConsistent, 215).max() < 2


@pytest.mark.parametrize("source", [FROM_TWO_SETS, FROM_ONE_SET])
def test_a_map_is_validated_from_picks(project, files, two_sets, one_set, source):
    inputs = {"source": source, "inputBoth": one_set, **two_sets, "inputMaps": [import_maps(project, files.map)]}
    protocol = run(project, ProtTiltValMaps, sampling=15, **inputs, **STAGE, **ONE_THREAD)

    assert protocol.validated.get() and np.median(errors_deg(protocol.outputPairs)) < 4
    assert tv.load_result(Path(protocol.getResultFolder())).pairing.method == "coordinates"
