"""Turns a measurement into the result that is stored."""

import functools
import math
from dataclasses import dataclass
from typing import Dict, List, Optional, Tuple

import numpy as np

from tiltvalidation.core.geometry import symmetry_operators
from tiltvalidation.core.particles import number_names
from tiltvalidation.core.sphere.fisher import angular_accuracy_deg
from tiltvalidation.core.sphere.result import Direction
from tiltvalidation.core.sphere.vectors import angles_from_deg
from tiltvalidation.core.tilt.groups import by_micrograph, by_view
from tiltvalidation.core.tilt.mates import DIRECTION, mate_angles_deg, twist_deg
from tiltvalidation.core.tilt.measure import Measurement
from tiltvalidation.core.tilt.options import MAX_KAPPA, MIN_KAPPA, TiltOptions
from tiltvalidation.core.tilt.paper import b_factor, published_recipe
from tiltvalidation.core.tilt.plan import pairs_needed
from tiltvalidation.core.tilt.result import (
    VERDICT_OF_REASON,
    WARNINGS,
    Bias,
    Interval,
    Intervals,
    Pairing,
    PairValues,
    PickGeometry,
    TiltResult,
)
from tiltvalidation.core.tilt.uncertainty import INTERVAL_MISS, outlier_interval
from tiltvalidation.core.tilt.verdict import expected_direction, judge, offset_deg

_HELPED_BY_MORE_PAIRS = ("too_few_pairs", "weak_signal", "wide_cone", "few_micrographs", "borderline")


@dataclass(frozen=True)
class Origin:
    """Where the measured pairs came from. Each array has one row a pair."""

    pairing: Pairing
    untilted_row: np.ndarray
    tilted_row: np.ndarray
    micrographs: Optional[np.ndarray]  # names
    settings: List[str]  # of the symmetry, one for each rival source
    keys: Optional[np.ndarray] = None
    beams: Optional[np.ndarray] = None  # the untilted viewing directions
    twist_deg: Optional[np.ndarray] = None  # as a table states them
    out_of_plane_deg: Optional[np.ndarray] = None

    @functools.cached_property
    def _numbered(self) -> Tuple[np.ndarray, np.ndarray]:
        if self.micrographs is None:
            return np.array([], str), np.zeros(len(self.untilted_row), int)
        return number_names(self.micrographs)

    @property
    def micrograph_names(self) -> np.ndarray:
        return self._numbered[0]

    @property
    def micrograph(self) -> np.ndarray:
        """Each pair's index among the names; 0 if there are none."""
        return self._numbered[1]


def describe(measurement: Measurement, origin: Origin, options: TiltOptions, inputs: Dict[str, str]) -> TiltResult:
    """Judge the measurement, and gather all that a report shows."""
    estimate, probability = measurement.estimate, measurement.probability
    vectors = np.ascontiguousarray(measurement.features[DIRECTION].T)
    direction = estimate.direction if estimate else Direction(math.nan, math.nan)
    kappa = estimate.kappa if estimate else 0.0
    setting = origin.settings[measurement.source_index]
    operators = symmetry_operators(setting)
    reason, pairs = judge(measurement, options, origin.pairing.order_in_doubt), _pair_values(measurement, origin)
    rotation_deg, twist_scatter_deg = _twist_summary(measurement)
    result = TiltResult(
        inputs=inputs,
        options=options,
        verdict=VERDICT_OF_REASON[reason],
        reason=reason,
        warnings=[],
        n_pairs=len(probability),
        outlier_fraction=1 - float(probability.mean()),
        tilt_deg=direction.tilt_deg,
        axis_deg=direction.axis_deg,
        kappa=kappa,
        p_value=measurement.p_value,
        intervals=_intervals(measurement, origin.micrograph),
        cone_deg=estimate.error.cone_deg(options.significance) if estimate else math.nan,
        expected=expected_direction(options),
        offset_deg=offset_deg(direction, options),
        in_plane_rotation_deg=rotation_deg,
        twist_scatter_deg=twist_scatter_deg,
        angular_accuracy_deg=angular_accuracy_deg(kappa),
        b_factor_angstrom2=b_factor(kappa, options) if estimate else None,
        more_pairs_needed=_more_pairs(reason, kappa, probability, len(operators), options),
        symmetry_setting=setting,
        pairing=origin.pairing,
        bias=_bias(measurement),
        micrographs=by_micrograph(vectors, probability, origin.micrograph, origin.micrograph_names),
        views=[] if origin.beams is None else by_view(vectors, probability, origin.beams, operators),
        paper=published_recipe(vectors, pairs.out_of_plane_deg, options),
        pairs=pairs,
    )
    result.warnings.extend(_warnings(result, measurement))
    return result


def _intervals(measurement: Measurement, micrograph: np.ndarray) -> Intervals:
    """The 95% intervals of the four main estimates."""
    estimate, probability = measurement.estimate, measurement.probability
    if estimate is None:
        return Intervals(*[Interval(math.nan, math.nan)] * 4)
    tilt, axis = estimate.direction.tilt_deg, estimate.direction.axis_deg
    along, across = estimate.error.half_widths_deg(INTERVAL_MISS)[:2].tolist()
    circle, reach = math.sin(math.radians(tilt)), math.sin(math.radians(min(across, 90)))
    turn = math.degrees(math.asin(reach / circle)) if reach < circle else 180
    return Intervals(
        tilt_deg=Interval(max(tilt - along, 0.0), min(tilt + along, 180.0)),
        axis_deg=Interval(axis - turn, axis + turn),
        kappa=estimate.kappa_interval,
        outlier_fraction=outlier_interval(
            1 - float(probability.mean()), estimate.influences.outlier_fraction, micrograph
        ),
    )


def _pair_values(measurement: Measurement, origin: Origin) -> PairValues:
    estimate, n = measurement.estimate, len(measurement.probability)
    tilt, axis, twist, out_of_plane = mate_angles_deg(measurement.features)
    centre = estimate.centre[DIRECTION] if estimate else np.full(3, math.nan)
    return PairValues(
        untilted_row=origin.untilted_row,
        tilted_row=origin.tilted_row,
        tilt_deg=tilt,
        axis_deg=axis,
        twist_deg=twist if origin.twist_deg is None else origin.twist_deg,
        out_of_plane_deg=out_of_plane if origin.out_of_plane_deg is None else origin.out_of_plane_deg,
        deviation_deg=angles_from_deg(measurement.features[DIRECTION].T, centre),
        probability=measurement.probability,
        micrograph=np.full(n, -1) if origin.micrographs is None else origin.micrograph,
        key=np.zeros(n, np.uint64) if origin.keys is None else origin.keys,
        log_kappa_influence=estimate.influences.log_kappa if estimate else np.zeros(n),
        outlier_influence=estimate.influences.outlier_fraction if estimate else np.zeros(n),
    )


def _twist_summary(measurement: Measurement) -> Tuple[float, float]:
    """The consistent pairs' mean twist, and their root mean square about it."""
    if measurement.estimate is None:
        return math.nan, math.nan
    mean = float(twist_deg(measurement.estimate.centre))
    deviations = (twist_deg(measurement.features) - mean + 180) % 360 - 180
    return mean, math.sqrt(np.average(deviations**2, weights=measurement.probability))


def _bias(measurement: Measurement) -> Bias:
    estimate = measurement.estimate
    if estimate is None:
        return Bias(math.nan, math.nan, math.nan, math.nan, math.nan, None)
    shape, error = estimate.shape, estimate.error
    return Bias(
        shape.ratio,
        math.degrees(shape.angle),
        shape.p_value,
        error.motion_deg,
        error.motion_p_value,
        estimate.second_cluster,
    )


def _more_pairs(reason: str, kappa: float, probability: np.ndarray, order: int, options: TiltOptions) -> Optional[int]:
    """What a plan for such pairs asks for; and at least half as many again, since these have just fallen short."""
    if reason not in _HELPED_BY_MORE_PAIRS:
        return None
    n, share = len(probability), max(float(probability.mean()), 0.01)
    needed = pairs_needed(max(kappa, MIN_KAPPA), share, order, options.tilt_deg, options.significance)
    return max(needed - n, math.ceil(n / 2))


def _warnings(result: TiltResult, measurement: Measurement) -> List[str]:
    estimate = measurement.estimate
    options, pairing, bias = result.options, result.pairing, result.bias
    signal, table = result.p_value <= options.significance, pairing.method == "table"
    exact = result.kappa >= MAX_KAPPA / 2
    found, stated = (symmetry_operators(name) for name in (result.symmetry_setting, options.symmetry))
    changed = signal and result.symmetry_setting != options.symmetry
    same_group = len(found) == len(stated) and result.symmetry_setting[0] == options.symmetry[0]
    holds = {
        "rows_mended": pairing.mended or bool(pairing.slipped),
        "misplaced": pairing.n_misplaced > 0,
        "other_line": _is_off_line(pairing.geometry, options),
        "unpaired": pairing.n_unpaired_untilted + pairing.n_unpaired_tilted > 0 and pairing.method != "coordinates",
        "duplicates": pairing.n_duplicates > 0,
        "no_scatter": exact,
        "many_outliers": signal and result.outlier_fraction > 0.5,
        "in_plane_rotation": signal and _is_turned(result),
        "axis_open": result.reason == "matches_size" and (measurement.twist == "free" or pairing.order_in_doubt),
        "other_setting": changed and same_group,
        "other_symmetry": changed and not same_group,
        "one_micrograph": signal and len(result.micrographs) == 1,
        "not_shuffled": signal and table,
        "mates_preselected": table and options.symmetry != "C1",
        "elongated": signal and not exact and estimate is not None and estimate.shape.is_notable(options.significance),
        "second_cluster": bias.second_cluster is not None,
        "micrographs_differ": signal and bias.micrograph_p_value <= options.significance,
    }
    return [warning for warning in WARNINGS if holds[warning]]


def _is_off_line(geometry: Optional[PickGeometry], options: TiltOptions) -> bool:
    if geometry is None or options.axis_deg is None:
        return False
    off_deg = abs((geometry.axis_line_deg - options.axis_deg + 90) % 180 - 90)
    return off_deg > options.axis_tolerance_deg + 3 * geometry.axis_error_deg


def _is_turned(result: TiltResult) -> bool:
    error_deg = result.twist_scatter_deg / math.sqrt(result.pairs.probability.sum())
    steady = result.twist_scatter_deg < 60  # uniform twists, which have no mean, scatter by 104 degrees
    return steady and abs(result.in_plane_rotation_deg) > result.options.axis_tolerance_deg + 3 * error_deg
