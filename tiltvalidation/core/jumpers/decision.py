"""The one decision: which classes hold the same state, from the evidence of the maps and of migration."""

import itertools
from typing import Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from tiltvalidation.core.jumpers.maps.result import MapEvidence, MapPair, Pair, ordered, too_small
from tiltvalidation.core.jumpers.merge_tree import build_tree, cut_tree
from tiltvalidation.core.jumpers.result import (
    DOUBT_REASONS,
    MERGE_REASONS,
    Decision,
    FlaggedClass,
    Migration,
    PairDecision,
)

# Shares of the cutoff on the exchange.
NEARLY_FREE = 0.9  # particles keep their own noise, so real copies mix a little less than freely
NEARLY_FREE_LOW = 2 / 3  # which the whole interval must then reach
BLEND_EXCHANGE = 0.4  # with each of two classes
SOME_EXCHANGE = 0.1  # copies that have drifted out of register exchange little more than this
STRANGERS = 0.4  # the two ends of a blend exchange at most this share of what each does with the blend

MUCH_SMALLER = 0.25
MINOR_SHARE = 0.03  # of all particles; a larger class that cannot be judged still counts, as a doubt


class _Link(NamedTuple):
    """What the evidence says about two classes, before the other classes are considered."""

    reason: str
    closeness: float  # above 0; the closest pairs are merged first


def decide(
    sizes: np.ndarray,
    migration: Optional[Migration],
    maps: Optional[MapEvidence],
    user_groups: Optional[List[List[int]]] = None,
) -> Decision:
    """Group the classes. `sizes` (K,) counts their particles at the last iteration."""
    occupied = (np.flatnonzero(sizes) + 1).tolist()
    flagged = {number: FlaggedClass(number, "empty") for number in (np.flatnonzero(sizes == 0) + 1).tolist()}
    pairs = list(itertools.combinations(occupied, 2))
    if user_groups is not None:
        return _user_decision(user_groups, flagged, pairs)
    moving = migration if migration is not None and not migration.frozen else None
    compared = {pair.classes: pair for pair in maps.pairs} if maps else {}
    links = {pair: _link(pair, compared.get(pair), moving) for pair in pairs}
    flagged.update(_flag_classes(sizes, occupied, maps, moving, links))
    sound = [number for number in occupied if number not in flagged]
    groups = _group(sound, links, MERGE_REASONS)
    group_of = {number: index for index, group in enumerate(groups) for number in group}
    decided = [_decide_pair(pair, links[pair].reason, group_of) for pair in pairs]
    told = _can_be_told(decided, bool(compared)) and bool(groups)
    return Decision(
        basis=_basis(bool(compared), moving is not None),
        groups=groups,
        n_states=len(groups) if told else None,
        fewest_states=_fewest_states(groups, links) if told else None,
        flagged=[flagged[number] for number in sorted(flagged)],
        pairs=decided,
    )


def _link(pair: Pair, maps: Optional[MapPair], migration: Optional[Migration]) -> _Link:
    index = pair[0] - 1, pair[1] - 1
    mixed = migration is not None and bool(migration.mixed[index])
    if maps is not None:
        reason = {
            "different": "different_maps",
            "same": "same_maps_and_exchange" if mixed else "same_maps",
        }.get(maps.verdict, "exchange" if mixed else f"{maps.verdict}_maps")
        return _Link(reason, 1 / (1 + maps.score + maps.stray_share))
    if migration is None:
        return _Link("no_evidence", 1)
    exchange, cutoff = float(migration.exchange[index]), migration.cutoff
    if mixed:
        reason = "exchange"
    elif exchange >= NEARLY_FREE * cutoff and migration.exchange_low[index] >= NEARLY_FREE_LOW * cutoff:
        reason = "nearly_free_exchange"
    else:
        reason = "doubtful_exchange" if migration.exchange_high[index] >= SOME_EXCHANGE * cutoff else "little_exchange"
    return _Link(reason, 1e-3 + exchange)


def _flag_classes(
    sizes: np.ndarray,
    occupied: List[int],
    maps: Optional[MapEvidence],
    migration: Optional[Migration],
    links: Dict[Pair, _Link],
) -> Dict[int, FlaggedClass]:
    """Each step looks only at the classes that the steps before it have left."""

    def left() -> List[int]:
        return [number for number in occupied if number not in flagged]

    flagged = {each.number: FlaggedClass(each.number, "poor") for each in (maps.classes if maps else []) if each.poor}
    flagged.update({number: FlaggedClass(number, "small") for number in left() if too_small(sizes)[number - 1]})
    for blend in maps.blends if maps else []:
        flagged[blend.number] = FlaggedClass(blend.number, "blend", list(blend.between))
    if migration is not None:
        flagged.update(_exchanging_blends(left(), migration, links))
    sound = left()
    flagged.update({n: FlaggedClass(n, "small") for n in sound if _lost_in_noise(n, sound, sizes, links)})
    return flagged


def _lost_in_noise(number: int, classes: List[int], sizes: np.ndarray, links: Dict[Pair, _Link]) -> bool:
    """Whether a class's noise hides if it is a copy of a far larger class, or of which of two different ones."""
    larger = [other for other in classes if sizes[number - 1] < MUCH_SMALLER * sizes[other - 1]]
    reasons = {other: links[ordered(number, other)].reason for other in larger}
    alike = [other for other, reason in reasons.items() if reason.startswith("same_maps")]
    if not alike:
        return "weak_maps" in reasons.values() and sizes[number - 1] < MINOR_SHARE * sizes.sum()
    return any(links[pair].reason == "different_maps" for pair in itertools.combinations(alike, 2))


def _exchanging_blends(classes: List[int], migration: Migration, links: Dict[Pair, _Link]) -> Dict[int, FlaggedClass]:
    """Classes that exchange particles with two classes that are strangers to each other.

    So can a pure class, with its copy and with a blend. Those that are least like a copy of any class go first.
    """
    exchange = np.pad(migration.exchange, (1, 0))
    blends: Dict[int, FlaggedClass] = {}
    for number in sorted(classes, key=lambda number: exchange[number, classes].max()):
        partners = [
            other
            for other in classes
            if other not in blends
            and exchange[number, other] >= BLEND_EXCHANGE * migration.cutoff
            and not links[ordered(number, other)].reason.startswith("same_maps")
        ]
        for ends in itertools.combinations(partners, 2):
            strangers = exchange[ends] <= STRANGERS * exchange[number, list(ends)].min()
            if strangers and links[ends].reason not in MERGE_REASONS:
                blends.setdefault(number, FlaggedClass(number, "blend", list(ends)))
    return blends


def _group(classes: List[int], links: Dict[Pair, _Link], reasons: Sequence[str]) -> List[List[int]]:
    """Closest first, and only while every pair within a group has one of these reasons."""
    closeness = np.zeros((max(classes, default=0),) * 2)
    for (first, second), link in links.items():
        if link.reason in reasons and second <= len(closeness):
            closeness[first - 1, second - 1] = closeness[second - 1, first - 1] = link.closeness
    return cut_tree(build_tree(closeness, classes, np.asarray, np.minimum), classes, 1e-6)


def _fewest_states(groups: List[List[int]], links: Dict[Pair, _Link]) -> int:
    """Join whole groups too, wherever no pair across them is known to differ."""
    possible = (*MERGE_REASONS, *DOUBT_REASONS)

    def across(first: List[int], second: List[int]) -> _Link:
        found = [links[ordered(*pair)] for pair in itertools.product(first, second)]
        return min(found, key=lambda link: (link.reason in possible, link.closeness))

    between = {(first[0], second[0]): across(first, second) for first, second in itertools.combinations(groups, 2)}
    return len(_group([group[0] for group in groups], between, possible))


def _decide_pair(pair: Pair, reason: str, group_of: Dict[int, int]) -> PairDecision:
    if not group_of.keys() >= set(pair):
        return PairDecision(pair, False, "flagged")
    merged = group_of[pair[0]] == group_of[pair[1]]
    return PairDecision(pair, merged, "would_chain" if reason in MERGE_REASONS and not merged else reason)


def _can_be_told(pairs: List[PairDecision], with_maps: bool) -> bool:
    """Not if every pair is in doubt. Without maps, also not if some are and no pair shows that copies would mix."""
    judged = [pair for pair in pairs if pair.reason != "flagged"]
    doubts = [pair for pair in judged if pair.reason in DOUBT_REASONS]
    if any(pair.reason == "no_evidence" for pair in doubts):
        return False
    if with_maps:
        return not judged or any(pair.reason != "weak_maps" for pair in judged)
    return not doubts or any(pair.merged for pair in judged)


def _basis(with_maps: bool, with_migration: bool) -> str:
    if with_maps:
        return "maps_and_migration" if with_migration else "maps"
    return "migration" if with_migration else "none"


def _user_decision(groups: List[List[int]], empty: Dict[int, FlaggedClass], pairs: List[Pair]) -> Decision:
    groups = sorted(filter(None, (sorted(set(group) - empty.keys()) for group in groups)))
    together = {pair for group in groups for pair in itertools.combinations(group, 2)}
    decided = [PairDecision(pair, pair in together, "user" if pair in together else "user_apart") for pair in pairs]
    return Decision("user", groups, len(groups), len(groups), list(empty.values()), decided)
