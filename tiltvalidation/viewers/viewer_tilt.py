"""The viewers of tilt-pair results."""

from typing import Any, List, Mapping, Optional

import numpy as np
from pyworkflow.protocol import Form
from pyworkflow.viewer import View

from tiltvalidation.analysis.outputs.tilt import pair_columns
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.tilt.result import TiltResult
from tiltvalidation.objects import TiltValJumperResult, TiltValResult
from tiltvalidation.protocols import (
    ProtTiltValAngles,
    ProtTiltValCompare,
    ProtTiltValImportDirections,
    ProtTiltValMaps,
    ProtTiltValPlan,
    ProtTiltValRefinement,
    ProtTiltValSubset,
)
from tiltvalidation.protocols.forms import readOptions
from tiltvalidation.protocols.protocol_subset import LIMIT_FIELDS, PairLimits, addLimits
from tiltvalidation.protocols.protocol_tilt_base import ProtTiltValVerdictBase
from tiltvalidation.viewers.viewer_base import ResultViewer


class TiltValTiltViewer(ResultViewer):
    """Shows a tilt-pair result or a comparison. It can make a subset of pairs that are particles of the project."""

    _label = "result viewer"
    _tableTitle = "Per-pair table"
    _targets = [
        ProtTiltValMaps,
        ProtTiltValAngles,
        ProtTiltValImportDirections,
        ProtTiltValRefinement,
        ProtTiltValCompare,
        ProtTiltValPlan,
        TiltValResult,
    ]

    @classmethod
    def can_handle_this_instance(cls, instance: Any) -> bool:
        return not isinstance(instance, TiltValJumperResult)

    def _particleTable(self) -> Optional[Mapping[str, np.ndarray]]:
        return pair_columns(self.result) if isinstance(self.result, TiltResult) else None

    def _defineMore(self, form: Form) -> None:
        if not isinstance(self.protocol, ProtTiltValVerdictBase):
            return
        form.addSection("Subset")
        addLimits(form)
        self._addAction(form, "count", "Count the pairs", "Shows how many pairs these limits keep.", self._count)
        self._addAction(
            form, "subset", "Create the subset", "Launches a run of 'subset of pairs' with these limits.", self._subset
        )
        self._addText(form, "kept")

    def _select(self) -> np.ndarray:
        kept = readOptions(self, PairLimits).select(self.result.pairs)
        self._setText("kept", f"These limits keep {kept.sum():,} of {len(kept):,} pairs.")
        return kept

    def _count(self) -> List[View]:
        self._select()
        return []

    def _subset(self) -> List[View]:
        kept = self._select()
        if not kept.any():
            raise InputError("These limits keep no pair: change them.")
        subset = self.getProject().newProtocol(ProtTiltValSubset)
        subset.inputProtocol.set(self.protocol)
        subset.copyAttributes(self, *LIMIT_FIELDS)
        self.getProject().launchProtocol(subset)
        self._setText("kept", f"Run {subset.getObjId()} is making the subset of {kept.sum():,} pairs.")
        return []
