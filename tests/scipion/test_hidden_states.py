"""A state that the classes hide goes from the jumper analysis into a second, real RELION classification."""

import pytest
from relion.protocols import ProtRelionClassify3D, ProtRelionReconstruct

from tests.scipion.projects import output, run
from tests.scipion.relion_runs import WITHOUT_ALIGNMENT
from tiltvalidation.analysis.simulate.classification import simulate_classification
from tiltvalidation.core.jumpers.options import ClassificationOptions
from tiltvalidation.protocols import ProtTiltValJumpers
from tiltvalidation.protocols.protocol_jumpers import FROM_FOLDER

pytestmark = [pytest.mark.relion, pytest.mark.slow]


def test_relion_separates_the_hidden_state_and_each_state_can_be_refined(project, tmp_path):
    job = simulate_classification(tmp_path, ClassificationOptions(1000, 2, 1, images=True, n_hidden=1))
    first = run(project, ProtTiltValJumpers, source=FROM_FOLDER, jobFolder=str(job))
    assert (first.numberOfStates.get(), first.numberOfClasses.get()) == (1, 2)
    assert [members.getSize() for members in first.outputDivided] == pytest.approx([500, 500], abs=50)

    inputs = {
        "inputParticles": output(first, "outputGoodParticles"),
        "referenceVolume": output(first, "outputStartingMaps"),
        "referenceMask": output(first, "outputFocusMask"),
    }
    settings = {**WITHOUT_ALIGNMENT, "maskDiameterA": 210, "initialLowPassFilterA": 20, "numberOfIterations": 2}
    settings["extraParams"] += " --ctf_corrected_ref"  # the plugin leaves it out, as RELION 4 assumes it
    again = run(project, ProtRelionClassify3D, numberOfClasses=2, **inputs, **settings)
    second = run(project, ProtTiltValJumpers, inputProtocol=again)
    assert second.numberOfStates.get() == 2 and not hasattr(second, "outputFocusMask")
    for number, divided in enumerate(first.outputDivided, 1):
        particles, volume = (getattr(second, f"outputState{number:02d}{end}") for end in ("", "Volume"))
        assert len(particles.getIdSet() & divided.getIdSet()) > 0.85 * particles.getSize()
        assert (particles.getObjLabel(), volume.getObjLabel()) == (f"state {number}: particles", f"state {number}: map")

    made = run(project, ProtRelionReconstruct, inputParticles=output(second, "outputState02"), numberOfMpi=1)
    assert made.outputVolume.getDim() == second.outputState02Volume.getDim()
