"""Plans a tilt-pair experiment."""

import math

from tiltvalidation.core.geometry import symmetry_operators
from tiltvalidation.core.sphere.fisher import angular_accuracy_deg
from tiltvalidation.core.tilt.options import PlanOptions
from tiltvalidation.core.tilt.plan import pairs_needed
from tiltvalidation.core.tilt.result import Plan, PlanRow

_TILTS_DEG = (3.0, 5.0, 7.5, 10.0, 15.0, 20.0, 30.0, 45.0)
_WORTHWHILE = 2.0  # images get worse with tilt, so a larger one has to save this factor in pairs


def plan_experiment(options: PlanOptions) -> Plan:
    """The pairs needed at each usual tilt, and the tilt to choose.

    Parameters
    ----------
    options : PlanOptions
        The specimen's expected kappa, outlier fraction and symmetry, and any tilt in degrees that you mean to use.

    Returns
    -------
    Plan
        The pairs that give a right map a 95% chance of being validated.
    """
    order, share = len(symmetry_operators(options.symmetry)), 1 - options.outlier_fraction
    tilts = sorted({*_TILTS_DEG, abs(options.tilt_deg or _TILTS_DEG[0])})
    needed = {tilt: pairs_needed(options.kappa, share, order, tilt, options.significance) for tilt in tilts}
    recommended = next(tilt for tilt in _TILTS_DEG if needed[tilt] <= _WORTHWHILE * needed[_TILTS_DEG[-1]])
    tilt_deg = abs(options.tilt_deg or recommended)
    return Plan(
        inputs={},
        options=options,
        tilt_deg=tilt_deg,
        n_pairs=needed[tilt_deg],
        recommended_tilt_deg=recommended,
        n_pairs_for_kappa=math.ceil(round(options.kappa_precision**-2 / share, 6)),
        angular_accuracy_deg=angular_accuracy_deg(options.kappa),
        by_tilt=[PlanRow(tilt, count) for tilt, count in needed.items()],
    )
