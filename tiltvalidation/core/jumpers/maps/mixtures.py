"""Explains the difference between two classes by particles of a third state that one of them holds."""

from typing import Dict, List, NamedTuple, Optional

import numpy as np
from scipy import ndimage

from tiltvalidation.core.jumpers.maps.difference import Difference
from tiltvalidation.core.jumpers.maps.frame import WorkingMap
from tiltvalidation.core.jumpers.maps.scores import BEYOND_DOUBT, Scores, score

MAX_STRAY_STATES = 3
MAX_SHARE = 0.8  # beyond it, the third class is no farther away than the pair's own members
SIGNIFICANT = 4.0  # standard errors
NEARLY_BEST = 0.8
ABOVE_NOISE = 1.8  # local power that noise reaches in about one voxel in a hundred


class Stray(NamedTuple):
    """The class `holder` has more of the state of class `source` than its partner has, by `share` of its particles."""

    holder: int
    source: int
    share: float


class Mixture(NamedTuple):
    strays: List[Stray]  # the one that explains most first
    separation: float  # between the two classes through those strays, in noise deviations of one particle
    rest: Scores  # of the difference that they leave


class _Fit(NamedTuple):
    stray: Stray
    explained: np.ndarray
    chi_square: float


def explain(difference: Difference, scores: Scores, thirds: List[WorkingMap]) -> Optional[Mixture]:
    """Take out one third class after another until nothing is left to explain. None if none of them helps."""
    templates = {third.number: _denoised(difference, difference.towards(third)) for third in thirds}
    strays: List[Stray] = []
    values, rest = difference.values, scores
    while len(strays) < MAX_STRAY_STATES and (not strays or rest.best >= 1):
        fit = _best_fit(difference, values, rest.information, templates)
        if fit is None or not _could_settle(fit, rest, MAX_STRAY_STATES - len(strays)):
            break
        strays.append(fit.stray)
        del templates[fit.stray.source]
        values = values - fit.explained
        rest = score(difference, values)
    chi_square = rest.information * np.sum((difference.values - values) ** 2, dtype=float)
    return Mixture(strays, float(np.sqrt(chi_square / difference.particles)), rest) if strays else None


def _best_fit(
    difference: Difference, values: np.ndarray, information: float, templates: Dict[int, np.ndarray]
) -> Optional[_Fit]:
    """Of the classes that explain about as much, the most distant: it is the purest sample of its state."""
    fits = []
    for number, template in templates.items():
        power = float(np.vdot(template, template))
        slope = float(np.vdot(template, values)) / max(power, 1e-30)
        chi_square = information * power * slope**2
        holder, weight = (
            (difference.first, difference.weight) if slope > 0 else (difference.second, 1 - difference.weight)
        )
        share = abs(slope) / (1 + weight * abs(slope))  # measured from the partner, not from the pair's mean
        if share < MAX_SHARE and chi_square > SIGNIFICANT**2:
            fits.append(_Fit(Stray(holder.number, number, share), slope * template, chi_square))
    needed = NEARLY_BEST * max((fit.chi_square for fit in fits), default=0)
    return min((fit for fit in fits if fit.chi_square >= needed), key=lambda fit: fit.stray.share, default=None)


def _could_settle(fit: _Fit, scores: Scores, fits_left: int) -> bool:
    """Taking out a pattern lowers no statistic by more than the pattern's own size, and each threshold is over 4."""
    return bool(np.sqrt(fit.chi_square * fits_left) > 4 * (scores.best - BEYOND_DOUBT))


def _denoised(difference: Difference, direction: np.ndarray) -> np.ndarray:
    """A local Wiener filter, which keeps a difference only where it stands above its noise."""
    power = ndimage.gaussian_filter(direction**2, 0.5 * difference.wavelength_px, truncate=2.5) + 1e-30
    noise = np.median(power[difference.inside])
    return direction * (1 - noise / power) * ((power > ABOVE_NOISE * noise) & difference.inside)
