"""Compares every two class maps, and finds the classes that are poor, impure or blends."""

import itertools
from typing import Callable, Dict, Iterable, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from tiltvalidation.core.density import DensityMap
from tiltvalidation.core.jumpers.maps.difference import Difference
from tiltvalidation.core.jumpers.maps.frame import FEWEST_SHELLS, FIRST_SHELL, Frame, WorkingMap
from tiltvalidation.core.jumpers.maps.mixtures import MAX_SHARE, explain
from tiltvalidation.core.jumpers.maps.result import (
    Blend,
    ClassMap,
    DifferenceSlices,
    MapEvidence,
    MapPair,
    MapSource,
    Pair,
    ordered,
    too_small,
)
from tiltvalidation.core.jumpers.maps.scores import BEYOND_DOUBT, Scores, score
from tiltvalidation.core.jumpers.maps.shells import shells_of

TELLING_FRACTION = 0.05  # agreement counts only if losing this share of the particle would have shown
PROVEN_FRACTION = 0.1  # or this share, if both classes were seen to differ from the job's other states
IMPURE_SHARE = 0.3  # of strays, up to which a class still belongs to its main state
# Separations in noise deviations of one particle. Sorting two states 80% right takes 1.7, and the noise measured
# here is raised by the sorting itself.
UNSORTABLE = 1.0
WELL_SORTED = 2.0
WEAK_DENSITY = 0.5  # of the good classes' density
UNLIKE = 0.5  # correlation
NEIGHBOURS = 7  # how many of its nearest classes may explain a class
ALL_PAIRS_SHOWN = 6  # classes

Mapper = Callable[[Callable, Sequence], Iterable]


class _Tested(NamedTuple):
    """What is kept of a comparison. Its maps are dropped, since a hundred classes make five thousand of them."""

    by_test: Dict[str, float]
    peak_sigma: float
    threshold_sigma: float
    peak_index: Tuple[int, ...]
    detectable_fraction: float
    shell: int
    stray_share: float = 0.0
    telling_fraction: float = TELLING_FRACTION

    @classmethod
    def of(cls, scores: Scores, stray_share: float = 0.0) -> "_Tested":
        peak = scores.peak
        return cls(
            scores.by_test,
            peak.height,
            peak.threshold,
            peak.voxel,
            scores.detectable_fraction,
            scores.shell,
            stray_share,
        )

    @property
    def test(self) -> str:
        return max(self.by_test, key=self.by_test.__getitem__)

    @property
    def score(self) -> float:
        return self.by_test[self.test]

    @property
    def verdict(self) -> str:
        if self.score >= 1:
            return "different" if self.score >= BEYOND_DOUBT else "doubtful"
        return "same" if self.detectable_fraction <= self.telling_fraction else "weak"


class _Strays(NamedTuple):
    """What is kept of a mixture."""

    shares: Dict[int, float]  # by holder
    sources: List[int]
    separation: float
    rest: _Tested


def weigh_maps(source: MapSource, frame: Frame, plain: Dict[int, DensityMap], each: Mapper) -> MapEvidence:
    """`plain` holds the maps as the job wrote them, only shrunk. `each` is `map`, or a parallel form of it."""
    maps = {working.number: working for working in frame.maps}
    pairs = list(itertools.combinations(sorted(maps), 2))
    few = len(maps) <= ALL_PAIRS_SHOWN
    first_look = list(each(lambda pair: _test(frame, pair, few), pairs))
    tested = {pair: found for pair, (found, _) in zip(pairs, first_look)}
    poor = _poor_classes(frame)
    small = too_small(np.array([each.particles for each in frame.maps]))
    sound = [number for number, is_small in zip(maps, small) if not is_small and number not in poor]
    tasks = _pairs_to_explain(frame, tested, sound)
    explained = zip(tasks, each(lambda pair: _find_strays(frame, pair, tasks[pair]), list(tasks)))
    strays = {pair: found for pair, found in explained if found is not None}
    impure = {pair: found for pair, found in strays.items() if _only_impure(pair, found, tested)}
    blends = _find_blends({pair: strays[pair] for pair in strays.keys() - impure.keys()}, tested)
    tested.update({pair: found.rest for pair, found in impure.items()})
    proven = [pair for pair in pairs if tested[pair].verdict == "weak" and _shown_power(pair, tested, sound)]
    tested.update({pair: tested[pair]._replace(telling_fraction=PROVEN_FRACTION) for pair in proven})
    shown = first_look if few else each(lambda pair: _test(frame, pair, True), _telling_pairs(frame, tested))
    by_number = [maps[number] for number in sorted(maps)]
    centre = (frame.box_px // 2,) * 3
    return MapEvidence(
        source=source,
        reference=frame.maps[0].number,
        classes=[_describe_class(frame, working, working.number in poor) for working in by_number],
        pairs=[_describe_pair(frame, pair, tested[pair], plain) for pair in pairs],
        blends=blends,
        slices=np.array([_sections(shells_of(frame.box_px).to_map(working.spectrum), centre) for working in by_number]),
        slice_pixel_angstrom=frame.pixel_angstrom,
        differences=[slices for _, slices in shown if slices],
    )


def compare(frame: Frame, pair: Pair) -> Tuple[Difference, Scores]:
    difference = Difference(frame, *map(frame.map_of, pair))
    return difference, score(difference, difference.values)


def plain_difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The published difference map, in its own standard deviations. The paper shows it at plus and minus 5."""
    difference = first - second
    return difference / max(float(difference.std()), 1e-30)


def _test(frame: Frame, pair: Pair, sliced: bool) -> Tuple[_Tested, Optional[DifferenceSlices]]:
    difference, scores = compare(frame, pair)
    if not sliced:
        return _Tested.of(scores), None
    maps = scores.peak.sigma, difference.shells.to_map(difference.mean_spectrum)
    return _Tested.of(scores), DifferenceSlices(pair, *(_sections(data, scores.peak.voxel) for data in maps))


def _poor_classes(frame: Frame) -> List[int]:
    """Those with little density, or with little detail and unlike any other. Under a focus mask, that is a state."""
    if frame.fixed:
        return []
    shells = shells_of(frame.box_px)
    coarse = shells.spread((shells.numbers >= FIRST_SHELL) & (shells.numbers <= FEWEST_SHELLS))
    density = np.array([np.abs(shells.to_map(each.spectrum * coarse)).max() for each in frame.maps])
    order, particles = density.argsort(), np.array([each.particles for each in frame.maps])
    good = density[order][np.searchsorted(particles[order].cumsum(), 0.7 * particles.sum())]
    finest = max(each.shell for each in frame.maps)
    coarse_by_claim = {each.number for each in frame.maps if each.noise is not None and each.shell <= finest / 2}
    return [
        each.number
        for each, own in zip(frame.maps, density)
        if own <= WEAK_DENSITY * good
        or (each.number in coarse_by_claim and frame.best_similarity(each.number) < UNLIKE)
    ]


def _pairs_to_explain(frame: Frame, tested: Dict[Pair, _Tested], sound: List[int]) -> Dict[Pair, List[int]]:
    """For neighbours that differ, the classes that differ from both and lie farther from one than they lie apart."""

    def differ(first: int, second: int) -> bool:
        return first != second and tested[ordered(first, second)].score >= 1

    near = {
        number: sorted((other for other in sound if differ(number, other)), key=lambda n: -frame.alike(number, n))
        for number in sound
    }
    tasks = {}
    for first, second in {ordered(number, other) for number in sound for other in near[number][:NEIGHBOURS]}:
        thirds = [
            third
            for third in near[first]
            if differ(second, third)
            and min(frame.alike(first, third), frame.alike(second, third)) < frame.alike(first, second) + 0.02
        ]
        if thirds:
            tasks[first, second] = thirds[:NEIGHBOURS]
    return dict(sorted(tasks.items()))


def _find_strays(frame: Frame, pair: Pair, thirds: Sequence[int]) -> Optional[_Strays]:
    mixture = explain(*compare(frame, pair), [frame.map_of(third) for third in thirds])
    if mixture is None:
        return None
    shares = {number: sum(stray.share for stray in mixture.strays if stray.holder == number) for number in pair}
    rest = _Tested.of(mixture.rest, max(shares.values()))
    return _Strays(shares, [stray.source for stray in mixture.strays], mixture.separation, rest)


def _only_impure(pair: Pair, strays: _Strays, tested: Dict[Pair, _Tested]) -> bool:
    """A small step of a large motion looks like a few strays. It is a state if particles could be sorted by it."""
    small_step = strays.separation > UNSORTABLE and _is_motion(pair, strays, tested)
    return strays.rest.score < 1 and strays.rest.stray_share <= IMPURE_SHARE and not small_step


def _find_blends(strays: Dict[Pair, _Strays], tested: Dict[Pair, _Tested]) -> List[Blend]:
    """A class that, seen from each of two others, holds many particles of the opposite one and nothing of its own."""
    views: Dict[int, Dict[int, _Strays]] = {}
    for pair, found in sorted(strays.items()):
        holder, partner = sorted(pair, key=lambda number: -found.shares[number])
        halfway_motion = found.separation > WELL_SORTED and _is_motion(pair, found, tested)
        between = found.shares[partner] <= IMPURE_SHARE < found.shares[holder] < MAX_SHARE
        if between and found.rest.score < BEYOND_DOUBT and not halfway_motion:
            views.setdefault(holder, {})[partner] = found
    blends = []
    for number, seen in sorted(views.items()):
        ends = [
            pair
            for pair in itertools.combinations(sorted(seen), 2)
            if tested[pair].verdict == "different" and min(seen[end].rest.score for end in pair) < 1
        ]
        if ends:
            first, second = max(ends, key=lambda pair: tested[pair].score)
            of_first, of_second = seen[second].shares[number], seen[first].shares[number]
            blends.append(Blend(number, (first, second), of_first / (of_first + of_second)))
    return blends


def _is_motion(pair: Pair, strays: _Strays, tested: Dict[Pair, _Tested]) -> bool:
    partner = min(pair, key=strays.shares.__getitem__)
    return tested[ordered(partner, strays.sources[0])].test == "motion"


def _shown_power(pair: Pair, tested: Dict[Pair, _Tested], sound: List[int]) -> bool:
    """Whether some classes differ from one of the two, and all of those differ from the other as well."""
    scores = [[tested[ordered(third, number)].score for number in pair] for third in sound if third not in pair]
    lesser = [min(both) for both in scores if max(both) >= BEYOND_DOUBT]
    return min(lesser, default=0) >= 1


def _telling_pairs(frame: Frame, tested: Dict[Pair, _Tested]) -> List[Pair]:
    """Each class with the one nearest to it, and with the largest."""
    pairs_of = [[pair for pair in tested if each.number in pair] for each in frame.maps]
    return sorted({*pairs_of[0], *(min(pairs, key=lambda pair: tested[pair].score) for pairs in pairs_of)})


def _describe_class(frame: Frame, working: WorkingMap, poor: bool) -> ClassMap:
    motion = frame.motion_angstrom(working)
    return ClassMap(
        number=working.number,
        particles=working.particles,
        resolution_angstrom=frame.width_angstrom / working.shell,
        similarity=frame.best_similarity(working.number),
        poor=poor,
        rotation=motion.rotation.tolist(),
        shift_angstrom=motion.shift.tolist(),
    )


def _describe_pair(frame: Frame, pair: Pair, tested: _Tested, plain: Dict[int, DensityMap]) -> MapPair:
    first, second = map(frame.map_of, pair)
    drift = frame.motion_angstrom(second).then(frame.motion_angstrom(first).inverse())
    peak = (np.array(tested.peak_index[::-1]) - frame.box_px // 2) * frame.pixel_angstrom + frame.centre_angstrom
    return MapPair(
        classes=pair,
        verdict=tested.verdict,
        test=tested.test,
        score=tested.score,
        scores=tested.by_test,
        resolution_angstrom=frame.width_angstrom / tested.shell,
        peak_sigma=tested.peak_sigma,
        threshold_sigma=tested.threshold_sigma,
        peak_angstrom=peak.tolist(),
        detectable_fraction=tested.detectable_fraction,
        rotation_deg=drift.angle_deg,
        shift_angstrom=float(np.linalg.norm(drift.shift)),
        paper_peak_sigma=float(np.abs(plain_difference(plain[pair[0]].data, plain[pair[1]].data)).max()),
        stray_share=tested.stray_share,
        mirrored=drift.mirrors,
    )


def _sections(data: np.ndarray, index: Tuple[int, ...]) -> np.ndarray:
    return np.array([data.take(at, axis) for axis, at in enumerate(index)], np.float32)
