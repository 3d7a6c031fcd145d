"""Two real RELION classifications of the same particles, compared in Scipion."""

import numpy as np
import pytest

from tests.scipion import windows
from tests.scipion.projects import launch, output, run
from tests.scipion.relion_runs import import_two_states, new_classification
from tiltvalidation.protocols import ProtTiltValCompare, ProtTiltValJumpers

pytestmark = [pytest.mark.relion, pytest.mark.slow]


@pytest.fixture(scope="module")
def compared(project, tmp_path_factory):
    particles, reference, truth = import_two_states(project, tmp_path_factory.mktemp("input"))
    analyses = []
    for seed, n_classes in ((1, 3), (2, 2)):
        fields = {"numberOfClasses": n_classes, "extraParams": f"--random_seed {seed}"}
        classification = launch(new_classification(project, particles, reference, **fields))
        analyses.append(run(project, ProtTiltValJumpers, inputProtocol=classification))
    return run(project, ProtTiltValCompare, inputResults=[output(each, "outputResult") for each in analyses]), truth


def test_each_state_that_both_runs_found_is_an_output_with_its_map(compared):
    protocol, truth = compared
    assert protocol.summary()[0] == "Both runs find the same 2 states."
    for state in (0, 1):
        particles, volume = (getattr(protocol, f"outputState0{state + 1}{end}") for end in ("", "Volume"))
        states = np.array([truth[particle.getObjId()] for particle in particles])
        assert np.mean(states == state) > 0.97 and len(states) > 0.85 * list(truth.values()).count(state)
        assert particles.hasAlignmentProj() and particles.getFirstItem().hasCTF()
        assert (volume.getDim(), volume.getSamplingRate()) == ((particles.getXDim(),) * 3, particles.getSamplingRate())


@pytest.mark.gui
def test_the_viewer_lists_the_outputs_by_their_labels(compared):
    viewer = windows.open_viewer(compared[0])
    windows.screenshot_sections(viewer.formWindow, "runs-viewer")

    labels = [windows.text_of(viewer.formWindow, name) for name in windows.entries(viewer) if name.startswith("show_")]
    assert [label.split(" (")[0] for label in labels[:2]] == ["State 1: agreed particles", "State 1: map"]
    assert len(windows.press(viewer, "figure_populations")) == 1
    assert viewer.messages == []
