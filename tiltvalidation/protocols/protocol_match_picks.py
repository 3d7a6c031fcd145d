"""Independent picks of two exposures as a ParticlesTiltPair."""

from pwem.objects import ParticlesTiltPair
from pyworkflow.protocol import Form

from tiltvalidation.convert.pairs import writePairs
from tiltvalidation.convert.set_tables import storable
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.tilt.exposures import pair_exposures
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.protocols import tilt_form
from tiltvalidation.protocols.forms import addOption
from tiltvalidation.protocols.protocol_tilt_base import ProtTiltValPairsBase
from tiltvalidation.report.text.tilt_pairing import PAIRED_BY, matching_lines


class ProtTiltValMatchPicks(ProtTiltValPairsBase):
    """Finds the tilt pairs among particles that were picked and extracted in each exposure by itself.

    It works out which micrographs show the same area, and which picks are the same particle, from the coordinates.
    It needs no map, and the micrographs' names need not tell anything. The summary gives the tilt and the line of its
    axis as the picks measure them. The validations do this matching by themselves: use this protocol to get the pairs
    for another purpose.

    *outputPairs*: the particles that have a partner.
    """

    _label = "match picks"
    _references = []
    _possibleOutputs = {"outputPairs": ParticlesTiltPair}

    def _defineParams(self, form: Form) -> None:
        form.addSection("Input")
        tilt_form.addPickInput(form)
        addOption(form, "stageTilt", TiltOptions, "tilt_deg", important=True)

    def _insertAllSteps(self) -> None:
        self._insertStep(self.matchStep)

    def matchStep(self) -> None:
        *_, partners = pair_exposures(*self._readInputs(), self._getOptions())
        pairing, count = partners.pairing, len(partners.untilted_row)
        if pairing.order == "unknown":  # a set of pairs could not pass the doubt on
            raise InputError(
                "The picks were matched, but their foreshortening does not tell which exposure is the untilted one, "
                "and that decides the hand: give the names of the untilted micrographs in the form."
            )
        rows = pairing.in_inputs(partners.untilted_row, partners.tilted_row)
        pairs = writePairs(self._getPath("outputPairs"), self.getPairSets(), rows, [{}, {}])
        pairs.setObjLabel("Matched pairs")
        lines = matching_lines(pairing, count) or [f"{count:,} pairs, matched by {PAIRED_BY[pairing.method]}."]
        self.summaryVar.set(storable("\n".join(lines)))
        self.methodsVar.set(f"{count:,} tilt pairs were matched by {PAIRED_BY[pairing.method]}.")
        self._publish(outputPairs=pairs)

    def _takesFrom(self) -> int:
        return tilt_form.FROM_ONE_SET if self.oneSet else tilt_form.FROM_TWO_SETS
