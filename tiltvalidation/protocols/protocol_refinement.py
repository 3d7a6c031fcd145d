"""The tilt-pair test at each iteration of a RELION refinement."""

from pathlib import Path
from typing import List

from pyworkflow.protocol import LEVEL_ADVANCED, Form, params

from tiltvalidation.analysis.tilt.refinement import follow_refinement
from tiltvalidation.core.matching.options import AlignOptions
from tiltvalidation.core.matching.result import REFINEMENT_SOURCES
from tiltvalidation.objects import TiltValResult
from tiltvalidation.protocols import tilt_form
from tiltvalidation.protocols.forms import readOptions
from tiltvalidation.protocols.protocol_tilt_base import ProtTiltValPairsBase
from tiltvalidation.protocols.relion_run import RelionRun


class ProtTiltValRefinement(ProtTiltValPairsBase):
    """Plots kappa, angular accuracy and B-factor along a RELION refinement.

    They show whether the map still improves, by a measure that overfitting does not raise. The tilt pairs are aligned
    to the map of each iteration or, if they were among the refined particles, take the angles that RELION gave them.
    """

    _label = "follow refinement"
    _possibleOutputs = {"outputResult": TiltValResult}

    def _defineParams(self, form: Form) -> None:
        form.addSection("Input")
        tilt_form.addPairInput(form, "They need no alignment.")
        form.addParam(
            "inputProtocol",
            params.PointerParam,
            pointerClass="ProtRefine3D, ProtClassify3D, ProtInitialVolume",
            important=True,
            label="Refinement",
            help="A RELION 3D auto-refinement, 3D classification or initial model. "
            "Of a continued one choose the last run; the earlier ones are found from it.",
        )
        tilt_form.addExperiment(form)
        form.addParam(
            "follow",
            params.EnumParam,
            choices=["auto", *REFINEMENT_SOURCES],
            default=0,
            expertLevel=LEVEL_ADVANCED,
            label="Follow the refinement's",
            help="maps: align the pairs to each iteration's maps. angles: take RELION's own angles, for pairs that "
            "were in the refinement. auto: the angles if the pairs were in it, and else the maps.",
        )
        tilt_form.addAlignment(form)
        tilt_form.addStatistics(form)
        form.addParallelSection(threads=4, mpi=0)

    def _insertAllSteps(self) -> None:
        self._insertStep(self.followStep)

    def followStep(self) -> None:
        result = follow_refinement(
            *self._readInputs(),
            self._getFolders(),
            self._getOptions(),
            readOptions(self, AlignOptions),
            source=self.getEnumText("follow") if self.follow.get() else None,
            threads=self.numberOfThreads.get(),
        )
        self._publish(outputResult=self._saveResult(result))

    def _checkInputs(self) -> None:
        super()._checkInputs()
        readOptions(self, AlignOptions)
        self._getFolders()

    def _getFolders(self) -> List[Path]:
        return RelionRun(self.getProject(), self.inputProtocol.get()).folders()
