"""Per-pair tilts that another program measured."""

from pyworkflow.protocol import LEVEL_ADVANCED, Form, params

from tiltvalidation.analysis.tilt.angles import validate_directions
from tiltvalidation.analysis.tilt.directions import describe_directions
from tiltvalidation.core.sphere.options import DirectionOptions
from tiltvalidation.core.tilt.directions import Directions
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.io.directions import read_directions
from tiltvalidation.protocols import tilt_form
from tiltvalidation.protocols.forms import addOption, readFile, readNumber, readOptions
from tiltvalidation.protocols.protocol_base import ProtTiltValBase
from tiltvalidation.protocols.protocol_tilt_base import VERDICT_OUTPUTS, verdictScalars


class ProtTiltValImportDirections(ProtTiltValBase):
    """Imports the tilt and the axis that another program found for each pair, and tests them against the stage's.

    It reads EMAN2's perparticletilts.json, the EPS file of relion_tiltpair_plot, STAR files and text tables.
    The result can be compared with any other. If you have the particles' orientations, prefer _angle validation_:
    it allows for symmetry and preferred orientation, which a table does not show.
    """

    _label = "direction import"
    _possibleOutputs = VERDICT_OUTPUTS

    def _defineParams(self, form: Form) -> None:
        form.addSection("Input")
        form.addParam(
            "directionsFile",
            params.FileParam,
            important=True,
            label="Directions",
            help="A file with the tilt and the axis of each pair, in degrees.",
        )
        form.addParam(
            "columns",
            params.StringParam,
            expertLevel=LEVEL_ADVANCED,
            label="Columns of tilt and axis",
            help="For a text table whose headings do not say: two names, or two numbers from 1, such as 2,3.",
        )
        form.addParam(
            "maxTilt",
            params.StringParam,
            condition="'.eps' in str(directionsFile).lower()",
            label="Largest tilt of the plot (deg)",
            help="The --max_tilt that relion_tiltpair_plot was given, 90 by default. Its EPS file does not store it.",
        )
        form.addParam(
            "doTest",
            params.BooleanParam,
            default=True,
            label="Test against the stage tilt",
            help="Otherwise the directions are only described: their mean, median, kappa and cone.",
        )
        tilt_form.addExperiment(form, "doTest")
        form.addParam(
            "asymmetric",
            params.BooleanParam,
            default=False,
            condition="doTest and str(symmetry).strip().upper() == 'C1'",
            label="The map has no symmetry",
            help="Choose Yes if the program that wrote the table applied no symmetry. Otherwise only a cluster "
            "tighter than noise under any symmetry is validated.",
        )
        tilt_form.addStatistics(form, "doTest")
        describing = {"condition": "not doTest", "expertLevel": LEVEL_ADVANCED}
        addOption(form, "poleTilt", DirectionOptions, "pole_tilt_deg", **describing)
        addOption(form, "poleAxis", DirectionOptions, "pole_axis_deg", **describing)
        addOption(form, "tableSignificance", DirectionOptions, "significance", **describing)
        addOption(form, "tableWinsorizeFraction", DirectionOptions, "winsorize_fraction", **describing)

    def _insertAllSteps(self) -> None:
        self._insertStep(self.importStep)

    def importStep(self) -> None:
        if self.doTest:
            result = validate_directions(self._read(), readOptions(self, TiltOptions), asymmetric=bool(self.asymmetric))
            self._publish(outputResult=self._saveResult(result), **verdictScalars(result))
        else:
            statistics = describe_directions(self._read(), readOptions(self, DirectionOptions))
            self._publish(outputResult=self._saveResult(statistics))

    def _checkInputs(self) -> None:
        readOptions(self, TiltOptions if self.doTest else DirectionOptions)
        self._read()

    def _read(self) -> Directions:
        columns = self.columns.get("").strip() or None
        maxTilt = readNumber(self, "maxTilt") if self.evalParamCondition("maxTilt") else None
        return read_directions(readFile(self, "directionsFile"), columns, maxTilt)
