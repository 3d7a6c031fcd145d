"""A subset of validated pairs, chosen by their per-pair values."""

from dataclasses import dataclass
from typing import Optional

import numpy as np
from pwem.objects import ParticlesTiltPair
from pyworkflow.protocol import Form, params

from tiltvalidation.analysis.results import load_result
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.options import check_range, option
from tiltvalidation.core.tilt.result import PairValues
from tiltvalidation.protocols.forms import addOption, readOptions
from tiltvalidation.protocols.protocol_base import ProtTiltValBase


@dataclass(frozen=True)
class PairLimits:
    """Which pairs to keep."""

    min_probability: float = option(
        0.5, "Smallest probability", "Of being consistent with the measured tilt. Below 0.5 a pair is an outlier."
    )
    max_deviation_deg: Optional[float] = option(
        None, "Largest deviation (deg)", "From the measured direction. Leave it empty for no limit."
    )
    max_out_of_plane_deg: Optional[float] = option(
        None,
        "Largest out-of-plane error (deg)",
        "Between the pair's rotation axis and the image plane. Leave it empty for no limit.",
    )
    keep_rest: bool = option(False, "Keep the other pairs instead", "Those that break any of the limits.")

    def __post_init__(self) -> None:
        check_range(self, "min_probability", 0, 1)
        check_range(self, "max_deviation_deg", 0, 180)
        check_range(self, "max_out_of_plane_deg", 0, 90)

    def select(self, pairs: PairValues) -> np.ndarray:
        """True for each pair to keep."""
        within = pairs.probability >= self.min_probability
        if self.max_deviation_deg is not None:
            within &= pairs.deviation_deg <= self.max_deviation_deg
        if self.max_out_of_plane_deg is not None:
            within &= pairs.out_of_plane_deg <= self.max_out_of_plane_deg
        return within != self.keep_rest


LIMIT_FIELDS = {
    "minProbability": "min_probability",
    "maxDeviation": "max_deviation_deg",
    "maxOutOfPlane": "max_out_of_plane_deg",
    "keepRest": "keep_rest",
}


def addLimits(form: Form) -> None:
    """The fields that this protocol shares with the viewer that launches it."""
    for name, field in LIMIT_FIELDS.items():
        addOption(form, name, PairLimits, field)


class ProtTiltValSubset(ProtTiltValBase):
    """Picks pairs from a validation by how well they fit the measured tilt. "Analyze results" can launch it too.

    Pairs that were chosen by their fit must not be validated again: they would flatter any map.
    """

    _label = "subset of pairs"
    _possibleOutputs = {"outputSubset": ParticlesTiltPair}

    def _defineParams(self, form: Form) -> None:
        form.addSection("Input")
        form.addParam(
            "inputProtocol",
            params.PointerParam,
            pointerClass="ProtTiltValMaps, ProtTiltValAngles",
            important=True,
            label="Validation",
            help="A run of _map validation_ or of _angle validation_.",
        )
        addLimits(form)

    def _insertAllSteps(self) -> None:
        self._insertStep(self.createOutputStep)

    def createOutputStep(self) -> None:
        validation = self.inputProtocol.get()
        result = load_result(validation.getResultFolder())
        kept = readOptions(self, PairLimits).select(result.pairs)
        if not kept.any():
            raise InputError(f"These limits keep none of the {len(kept):,} pairs: change them.")
        self.summaryVar.set(f"Kept {kept.sum():,} of {len(kept):,} pairs.")
        self.methodsVar.set(
            f"{kept.sum():,} of {len(kept):,} tilt pairs were chosen by their fit to the measured tilt."
        )
        self._publish(**validation.writeSelections(result, {"outputSubset": kept}, self._getPath()))

    def _checkInputs(self) -> None:
        readOptions(self, PairLimits)
