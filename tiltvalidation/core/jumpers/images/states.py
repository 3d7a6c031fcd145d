"""The decision when the images were examined: which classes hold the same particles, and which states they miss."""

import dataclasses
import itertools
from typing import Dict, List, Optional, Sequence

import numpy as np

from tiltvalidation.core.jumpers.images.result import ClassImages, ImageEvidence, State, Variation
from tiltvalidation.core.jumpers.maps.result import MapEvidence, Pair, too_small
from tiltvalidation.core.jumpers.merge_tree import build_tree, cut_tree
from tiltvalidation.core.jumpers.result import Decision, FlaggedClass, PairDecision

# Two classes are one state unless more than a third of one's particles are in other states than the other's. So a
# class belongs to a state that makes up two thirds of it.
_MIXED = 1 / 3
# With fewer good images in the sample, a class's make-up is mostly noise.
_FEWEST_GOOD = 10
# The images cannot overrule the maps on detail this much finer than was examined, or if a part this large would have
# gone unseen in them.
_MUCH_FINER, _LARGE_PART = 0.7, 0.1


def decide_from_images(sizes: np.ndarray, images: ImageEvidence, maps: Optional[MapEvidence]) -> Decision:
    """Group the classes by what their particles are made up of. `sizes` (K,) counts their particles."""
    flagged = _flag_classes(sizes, images)
    continuum = any(images.variations[index].continuous for index in images.real())
    sound = [each for each in images.classes if each.number not in flagged]
    flagged.update({} if continuum else _blends(sound))
    sound = [each for each in sound if each.number not in flagged]
    numbers, alike = [each.number for each in sound], np.zeros((len(sizes),) * 2)
    for first, second in itertools.permutations(sound, 2):
        differing = np.abs(np.subtract(first.shares, second.shares)).sum() / 2
        alike[first.number - 1, second.number - 1] = 1 - differing + min(first.good, second.good) ** -0.5
    doubted = [pair for pair in _unconfirmed(images, maps) if alike[pair[0] - 1, pair[1] - 1] >= 1 - _MIXED]
    surely = _group(alike, numbers)
    for one, other in doubted:
        alike[one - 1, other - 1] = alike[other - 1, one - 1] = 0
    groups = _group(alike, numbers)
    countable = bool(groups) and (not continuum or len(groups) == _count_discrete(images) > 1)
    return Decision(
        basis="images",
        groups=groups,
        n_states=len(groups) if countable else None,
        fewest_states=len(surely) if countable else None,
        flagged=[flagged[number] for number in sorted(flagged)],
        pairs=[
            _decide_pair(pair, groups, doubted) for pair in itertools.combinations((sizes.nonzero()[0] + 1).tolist(), 2)
        ],
    )


def divided_by(groups: List[List[int]], images: ImageEvidence) -> List[Variation]:
    """The variations, each with whether the groups divide it.

    They do if, for every position, most of its particles are in groups that consist mainly of it.
    """
    good, marked = {each.number: each.good for each in images.classes}, []
    for variation, profile in zip(images.variations, images.profiles):
        counts = _counts(groups, {number: count * profile.class_shares[number - 1] for number, count in good.items()})
        mainly = counts >= (1 - _MIXED) * counts.sum(axis=1, keepdims=True)
        separated = len(groups) > 1 and bool(np.all((counts * mainly).sum(axis=0) > counts.sum(axis=0) / 2))
        marked.append(dataclasses.replace(variation, separated=separated))
    return marked


def name_states(groups: List[List[int]], images: ImageEvidence) -> List[State]:
    """A state for each group, in their order, and then one for each population that has no group of its own."""
    counts = _counts(groups, {each.number: each.good * np.array(each.shares) for each in images.classes})
    population_of: Dict[int, int] = {}
    purity = counts / (counts.sum(axis=1, keepdims=True) + 1e-30)
    for flat in np.argsort(-purity * np.sqrt(counts), axis=None, kind="stable"):
        group, population = divmod(int(flat), len(images.populations))
        if group not in population_of and population not in population_of.values():
            population_of[group] = population
    found = [population_of.get(group) for group in range(len(groups))]
    states = [
        State(classes, index, None if index is None else float(purity[group, index]))
        for group, (classes, index) in enumerate(zip(groups, found))
    ]
    return states + [State([], index, None) for index in range(len(images.populations)) if index not in found]


def _flag_classes(sizes: np.ndarray, images: ImageEvidence) -> Dict[int, FlaggedClass]:
    examined, flags = {each.number: each for each in images.classes}, {}
    for number, (size, small) in enumerate(zip(sizes, too_small(sizes)), 1):
        found = examined.get(number)
        if not size:
            flags[number] = "empty"
        elif found and found.examined >= _FEWEST_GOOD and found.quality != "good":
            flags[number] = found.quality
        elif small or not found or found.good < _FEWEST_GOOD:
            flags[number] = "small"
    return {number: FlaggedClass(number, flag) for number, flag in flags.items()}


def _unconfirmed(images: ImageEvidence, maps: Optional[MapEvidence]) -> List[Pair]:
    """The pairs whose maps differ in a way that the images had no power to see."""
    if maps is None or len(images.real()) < len(images.variations):  # an artefact makes maps differ too
        return []
    weak, finest = images.detectable_mass_share > _LARGE_PART, _MUCH_FINER * images.resolution_angstrom
    return [
        each.classes
        for each in maps.pairs
        if each.verdict == "different" and (weak or each.resolution_angstrom < finest)
    ]


def _group(alike: np.ndarray, classes: Sequence[int]) -> List[List[int]]:
    return cut_tree(build_tree(alike, classes, np.asarray, np.minimum), classes, 1 - _MIXED)


def _blends(classes: List[ClassImages]) -> Dict[int, FlaggedClass]:
    """The classes that belong to no one state, and mix states that each have a class of their own."""
    shares, blends = np.array([each.shares for each in classes]), {}
    for each, own in zip(classes, shares):
        held = shares[:, own > _MIXED / 2]
        if own.max() < 1 - _MIXED <= held.max(axis=0).min(initial=1) and held.shape[1] > 1:
            blends[each.number] = FlaggedClass(each.number, "blend", sorted(classes[i].number for i in held.argmax(0)))
    return blends


def _counts(groups: List[List[int]], by_class: Dict[int, np.ndarray]) -> np.ndarray:
    """The sums (groups, k) of the classes' counts (k,)."""
    nothing = 0 * next(iter(by_class.values()))
    return np.array([sum((by_class.get(number, nothing) for number in group), nothing) for group in groups]).reshape(
        -1, len(nothing)
    )


def _count_discrete(images: ImageEvidence) -> int:
    """How many populations there are when each continuum counts as one position."""
    discrete = [not images.variations[index].continuous for index in images.real()]
    return len({tuple(itertools.compress(each.positions, discrete)) for each in images.populations})


def _decide_pair(pair: Pair, groups: List[List[int]], doubted: List[Pair]) -> PairDecision:
    homes = [index for number in pair for index, group in enumerate(groups) if number in group]
    if len(homes) < 2:
        return PairDecision(pair, False, "flagged")
    if homes[0] == homes[1]:
        return PairDecision(pair, True, "same_particles")
    return PairDecision(pair, False, "unconfirmed_maps" if pair in doubted else "different_particles")
