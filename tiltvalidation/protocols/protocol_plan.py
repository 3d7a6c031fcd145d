"""Plans a tilt-pair experiment."""

from pyworkflow.object import Integer
from pyworkflow.protocol import LEVEL_ADVANCED, Form

from tiltvalidation.analysis.tilt.plan import plan_experiment
from tiltvalidation.core.tilt.options import PlanOptions
from tiltvalidation.objects import TiltValResult
from tiltvalidation.protocols.forms import addOption, readOptions
from tiltvalidation.protocols.protocol_base import ProtTiltValBase


class ProtTiltValPlan(ProtTiltValBase):
    """Says how many tilt pairs to collect, and at what tilt, for a right map to be validated. It needs no data."""

    _label = "plan tilt pairs"
    _possibleOutputs = {"outputResult": TiltValResult, "numberOfPairs": Integer}

    def _defineParams(self, form: Form) -> None:
        form.addSection("Input")
        addOption(form, "kappa", PlanOptions, "kappa", important=True, allowsPointers=True)
        addOption(form, "outlierFraction", PlanOptions, "outlier_fraction")
        addOption(form, "symmetry", PlanOptions, "symmetry")
        addOption(form, "stageTilt", PlanOptions, "tilt_deg")
        addOption(form, "kappaPrecision", PlanOptions, "kappa_precision", expertLevel=LEVEL_ADVANCED)
        addOption(form, "significance", PlanOptions, "significance", expertLevel=LEVEL_ADVANCED)

    def _insertAllSteps(self) -> None:
        self._insertStep(self.planStep)

    def planStep(self) -> None:
        plan = plan_experiment(readOptions(self, PlanOptions))
        self._publish(outputResult=self._saveResult(plan), numberOfPairs=Integer(plan.n_pairs))

    def _checkInputs(self) -> None:
        readOptions(self, PlanOptions)
