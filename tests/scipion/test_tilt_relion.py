"""Tilt pairs that RELION projected, and RELION's protocols on the outputs."""

import json
import subprocess

import mrcfile
import numpy as np
import pytest
from emtable import Table
from pwem.protocols import ProtImportParticles, ProtUnionSet
from relion.convert import writeSetOfParticles
from relion.protocols import ProtRelionClassify3D, ProtRelionReconstruct
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tests.scipion import windows
from tests.scipion.projects import new_protocol, output, run
from tests.scipion.relion_runs import ON_ONE_CORE
from tests.scipion.tilt_runs import ONE_THREAD, half, import_maps, import_pairs
from tiltvalidation.cli.main import main
from tiltvalidation.core.density import downsample, mirror
from tiltvalidation.core.matching.phantom import phantom_blobs, phantom_map
from tiltvalidation.io.images.mrc import write_map, write_stack
from tiltvalidation.protocols import (
    ProtTiltValAngles,
    ProtTiltValImportDirections,
    ProtTiltValMaps,
    ProtTiltValRefinement,
)
from tiltvalidation.protocols.tilt_form import FROM_TWO_SETS

pytestmark = [pytest.mark.relion, pytest.mark.slow]

N_PAIRS, TILT_DEG, AXIS_DEG = 60, 15, 115
STAGE = {"stageTilt": TILT_DEG, "tiltAxis": AXIS_DEG}
ALIGNING = {**STAGE, **ONE_THREAD}
MAP = downsample(phantom_map(phantom_blobs()), 32)
HEADER = f"""
data_optics
loop_
_rlnOpticsGroupName\n_rlnOpticsGroup\n_rlnVoltage\n_rlnSphericalAberration\n_rlnAmplitudeContrast
_rlnImagePixelSize\n_rlnImageSize\n_rlnImageDimensionality
first 1 300 2.7 0.1 {MAP.pixel_angstrom} 32 2
second 2 200 2.0 0.1 {MAP.pixel_angstrom} 32 2

data_particles
loop_
_rlnImageName\n_rlnMicrographName\n_rlnOpticsGroup\n_rlnDefocusU\n_rlnDefocusV\n_rlnDefocusAngle
_rlnAngleRot\n_rlnAngleTilt\n_rlnAnglePsi\n_rlnOriginXAngst\n_rlnOriginYAngst
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Poses written with scipy alone, of which the tilted ones are off by about a degree, and RELION's images."""
    folder, rng = tmp_path_factory.mktemp("relion"), np.random.default_rng(0)
    write_map(folder / "map.mrc", MAP)
    write_map(folder / "mirrored.mrc", mirror(MAP))
    stage = Rotation.from_rotvec(np.radians(TILT_DEG) * Rotation.from_euler("z", AXIS_DEG, True).apply([1, 0, 0]))
    untilted = Rotation.random(N_PAIRS, random_state=rng)
    tilted = Rotation.from_rotvec(rng.normal(0, 0.015, (N_PAIRS, 3))) * stage * untilted
    for side, poses in [("untilted", untilted), ("tilted", tilted)]:
        values = np.c_[poses.inv().as_euler("ZYZ", degrees=True), rng.normal(0, 8, (N_PAIRS, 2))]
        rows = [
            f"{row + 1}@{side}.mrcs {side}{row % 2}.mrc {row % 2 + 1} {30000 + 200 * row} {29000 + 200 * row} 25 "
            + " ".join(f"{value:.4f}" for value in pose)
            for row, pose in enumerate(values)
        ]
        (folder / f"{side}.star").write_text(HEADER + "\n".join(rows) + "\n")
        command = f"relion_project --i map.mrc --ang {side}.star --o clean --ctf --angpix {MAP.pixel_angstrom}"
        subprocess.run(command.split(), cwd=folder, check=True, stdout=subprocess.DEVNULL)
        clean = mrcfile.read(folder / "clean.mrcs")
        write_stack(folder / f"{side}.mrcs", clean / clean.std() + rng.normal(size=clean.shape), MAP.pixel_angstrom)
    return folder


@pytest.fixture(scope="module")
def pairs(project, folder):
    return import_pairs(project, folder / "untilted.star", folder / "tilted.star")


@pytest.fixture(scope="module")
def from_mirrored_map(project, pairs, folder):
    return run(
        project,
        ProtTiltValMaps,
        inputPairs=pairs,
        inputMaps=[import_maps(project, folder / "mirrored.mrc")],
        **ALIGNING,
    )


@pytest.fixture(scope="module")
def refinement(project, pairs, folder):
    """A coarse classification into one class, of both halves together."""
    joined = run(project, ProtUnionSet, inputSets=[half(pairs, "untilted"), half(pairs, "tilted")], renumber=True)
    return run(
        project,
        ProtRelionClassify3D,
        inputParticles=output(joined, "outputSet"),
        referenceVolume=import_maps(project, folder / "map.mrc"),
        numberOfClasses=1,
        numberOfIterations=2,
        doImageAlignment=False,
        copyAlignment=True,
        maskDiameterA=220,
        initialLowPassFilterA=30,
        **ON_ONE_CORE,
    )


@pytest.fixture(scope="module")
def followed(project, pairs, refinement):
    return run(project, ProtTiltValRefinement, inputPairs=pairs, inputProtocol=refinement, **ALIGNING)


def correlation(volume, density):
    """Near the particle: so few images leave holes in Fourier space, which fill the solvent with chance ripples."""
    near = ndimage.gaussian_filter(MAP.data + mirror(MAP).data, 1.5)
    inside = near > 0.05 * near.max()
    return np.corrcoef(mrcfile.read(volume.getFileName().split(":")[0])[inside], density.data[inside])[0, 1]


def test_the_protocol_and_the_shell_both_recover_the_tilt_and_the_axis(project, pairs, folder, tmp_path):
    protocol = run(project, ProtTiltValAngles, inputPairs=pairs, **STAGE)
    stars = [str(folder / "untilted.star"), str(folder / "tilted.star")]
    assert main(["tilt", *stars, f"--tilt={TILT_DEG}", f"--axis={AXIS_DEG}", "--no-report", f"--out={tmp_path}"]) == 0
    shell = json.loads((tmp_path / "result.json").read_text())

    for found in (vars(protocol.outputResult.loadResult()), shell):
        assert (found["verdict"], found["n_pairs"]) == ("validated", N_PAIRS)
        assert (found["tilt_deg"], found["axis_deg"]) == (
            pytest.approx(TILT_DEG, abs=0.4),
            pytest.approx(AXIS_DEG, abs=2),
        )
    assert protocol.kappa.get() == pytest.approx(shell["kappa"], rel=1e-3)


def test_relion_gets_back_the_imported_poses_ctf_and_optics(pairs, folder, tmp_path):
    writeSetOfParticles(pairs.get().getTilted(), str(tmp_path / "exported.star"), outputDir=str(tmp_path))

    for name in ("optics", "particles"):
        given, exported = (
            Table(fileName=str(path), tableName=name) for path in (folder / "tilted.star", tmp_path / "exported.star")
        )
        for label in set(given.getColumnNames()) - {"rlnImageName", "rlnMicrographName"}:
            assert exported.getColumnValues(label) == pytest.approx(given.getColumnValues(label), abs=1e-3), label


def test_relion_reconstructs_the_right_hand_from_pairs_aligned_to_a_mirrored_map(project, from_mirrored_map):
    particles = half(output(from_mirrored_map, "outputPairs"), "tilted")
    rebuilt = run(project, ProtRelionReconstruct, inputParticles=particles, doCTF=True, maxRes=30, numberOfMpi=1)

    assert from_mirrored_map.outputResult.loadResult().verdict == "opposite_hand"
    assert correlation(from_mirrored_map.outputVolume, MAP) > 0.999
    assert correlation(rebuilt.outputVolume, MAP) > max(0.8, correlation(rebuilt.outputVolume, mirror(MAP)) + 0.1)


def test_two_sets_from_scipions_own_import_give_the_same_tilt_and_axis(project, folder):
    sets = {}
    for side in ("Untilted", "Tilted"):
        imported = run(
            project,
            ProtImportParticles,
            importFrom=ProtImportParticles.IMPORT_FROM_RELION,
            starFile=folder / f"{side.lower()}.star",
            samplingRate=MAP.pixel_angstrom,
        )
        sets[f"input{side}"] = output(imported, "outputParticles")

    protocol = run(project, ProtTiltValAngles, source=FROM_TWO_SETS, **sets, **STAGE)

    assert protocol.validated.get()
    assert protocol.measuredAxis.get() == pytest.approx(AXIS_DEG, abs=2)


def test_the_plot_of_relion_tiltpair_plot_is_imported_once_its_scale_is_given(project, folder):
    for side in ("untilted", "tilted"):  # the program reads only a file's first table
        text = (folder / f"{side}.star").read_text()
        (folder / f"{side}_angles.star").write_text(text[text.index("data_particles") :])
    command = "relion_tiltpair_plot --u untilted_angles.star --t tilted_angles.star --max_tilt 40"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    fields = {"directionsFile": folder / "tiltpair.eps", **STAGE}

    assert "max_tilt" in new_protocol(project, ProtTiltValImportDirections, **fields).validate()[0]
    assert run(project, ProtTiltValImportDirections, maxTilt=40, **fields).validated.get()


def test_the_classes_of_a_relion_classification_are_tested_as_maps(project, pairs, refinement):
    classes = [output(refinement, "outputClasses")]
    result = run(project, ProtTiltValMaps, inputPairs=pairs, inputMaps=classes, **ALIGNING).outputResult.loadResult()

    assert [(score.label, score.verdict) for score in result.ranking] == [("class 1", "validated")]


def test_a_refinement_that_held_the_pairs_is_followed_by_its_angles(followed):
    progress = followed.outputResult.loadResult()

    assert (progress.source, progress.n_pairs) == ("angles", N_PAIRS)
    assert [(step.iteration, step.score.verdict) for step in progress.steps] == [(1, "validated"), (2, "validated")]


def test_a_refinement_can_be_followed_by_its_maps(project, pairs, refinement):
    fields = {"inputPairs": pairs, "inputProtocol": refinement, "follow": 1, **ALIGNING}
    progress = run(project, ProtTiltValRefinement, **fields).outputResult.loadResult()

    assert (progress.source, progress.steps[-1].iteration, progress.steps[-1].score.verdict) == ("maps", 2, "validated")


@pytest.mark.gui
def test_the_viewer_plots_the_progress(followed):
    viewer = windows.open_viewer(followed)
    windows.screenshot_sections(viewer.formWindow, "refinement-viewer")

    (window,) = windows.press(viewer, "figure_progress")

    assert windows.text_of(viewer.formWindow, "verdict") == followed.summary()[0]
    assert (np.asarray(windows.screenshot(window, "refinement-progress").convert("L")) < 128).mean() > 0.001
