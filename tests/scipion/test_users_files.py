"""Names and edits of the user's own, in a real project."""

from pathlib import Path

import pytest

from tests.scipion.projects import fill, launch, run
from tests.scipion.tilt_runs import STAGE, import_pairs, write_pairs_and_maps
from tiltvalidation.protocols import ProtTiltValAngles


@pytest.mark.slow
def test_latin_1_micrographs_are_validated_and_an_edited_table_outlasts_a_changed_form(project, tmp_path):
    files = write_pairs_and_maps(tmp_path)
    for path in (files.untilted_truth, files.tilted_truth):
        path.write_bytes(path.read_bytes().replace(b"tilted_00", b"tilt\xe9_00"))
    pairs = import_pairs(project, files.untilted_truth, files.tilted_truth)
    validation = run(project, ProtTiltValAngles, inputPairs=pairs, **STAGE)
    assert validation.outputResult.loadResult().micrographs[0].name == r"untilt\xe9_0001.mrc"

    folder = Path(validation.getResultFolder())
    (folder / "pairs.csv").write_text("edited")
    fill(validation, stageTilt=11.0)
    assert launch(validation).isFinished()
    assert [path.read_text() for path in folder.glob("set-aside/*/*")] == ["edited"]
