"""Tilt-pair validation of particles that are aligned already."""

import functools
from typing import Dict, List, Optional, Tuple

from pwem.objects import Volume
from pyworkflow.protocol import Form, params

from tiltvalidation.analysis.tilt.angles import validate_tilt
from tiltvalidation.convert.volumes import newVolume, readVolume
from tiltvalidation.core.density import mirror
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.matching.hand import mirror_poses
from tiltvalidation.core.particles import Particles
from tiltvalidation.core.tilt.result import TiltResult
from tiltvalidation.io.images.mrc import write_map
from tiltvalidation.protocols import tilt_form
from tiltvalidation.protocols.forms import runLabel
from tiltvalidation.protocols.protocol_tilt_base import ProtTiltValVerdictBase


class ProtTiltValAngles(ProtTiltValVerdictBase):
    """Tests a map with tilt pairs that another program has aligned to it.

    If the map is right, the two orientations of each pair differ by the stage's tilt. Each image must have been aligned
    by a global search, with no knowledge of its partner. For images that are not aligned, use _map validation_.

    *outputConsistent*, *outputOutliers*: the pairs that agree with the measured tilt, and the others. Each particle
    carries its pair's tilt, axis and probability, and later forms offer the untilted and the tilted half of each set.
    *outputVolume*: the map, if one is given. If it has the opposite hand it is mirrored, and so are the output poses.
    *validated*, *kappa*, *measuredTilt*, *measuredAxis*: values that later forms can point to.
    """

    _label = "angle validation"

    def _defineParams(self, form: Form) -> None:
        form.addSection("Input")
        tilt_form.addPairInput(form, "All must have 3D alignments to the same map.")
        form.addParam(
            "inputVolume",
            params.PointerParam,
            pointerClass="Volume",
            allowsNull=True,
            label="Map (optional)",
            help="The map that the particles were aligned to. It has no part in the verdict: "
            "give it to have it output with the right hand.",
        )
        tilt_form.addExperiment(form)
        tilt_form.addWithholding(form)
        tilt_form.addStatistics(form)

    def _insertAllSteps(self) -> None:
        self._insertStep(self.validateStep)

    def validateStep(self) -> None:
        self._publishVerdict(validate_tilt(*self._particles, self._getOptions()))

    def _checkInputs(self) -> None:
        super()._checkInputs()
        sets = self.getPairSets()
        for half, label in zip(sets.halves, sets.labels):
            if not half.hasAlignmentProj():
                raise InputError(
                    f"The {label} has no 3D alignments (its alignment is {half.getAlignment()}): "
                    "use the protocol 'map validation', which aligns the images itself."
                )

    def getMaps(self) -> Dict[str, Volume]:
        """The input map, if any, by its label."""
        return {} if self.inputVolume.get() is None else {runLabel(self.inputVolume): self.inputVolume.get()}

    @functools.cached_property
    def _particles(self) -> Tuple[Particles, Optional[Particles]]:
        return self._readInputs()

    def _mirrors(self, result: TiltResult) -> bool:
        return result.verdict == "opposite_hand" and bool(self.getMaps())

    def _newPoses(self, result: TiltResult) -> List[Particles]:
        if not self._mirrors(result):
            return []
        given, tilted = self._particles
        halves = [given, tilted] if tilted else [given.take(rows) for rows in result.pairing.input_rows or ()]
        return [mirror_poses(half) for half in halves]

    def _createVolume(self, result: TiltResult) -> Optional[Volume]:
        given = self.inputVolume.get()
        if given is None:
            return None
        if not self._mirrors(result):
            same = Volume()
            same.copy(given, copyId=False)
            return same
        path = self._getExtraPath("mirrored_map.mrc")
        write_map(path, mirror(readVolume(given, runLabel(self.inputVolume))))
        self._addToSummary("The output map is mirrored, and the output particles have the poses that fit it.")
        return newVolume(path, given.getSamplingRate())
