"""Decides which classes hold the same state, from their maps and from the migration of their particles."""

import itertools
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from tiltvalidation.core.jumpers.maps import thresholds
from tiltvalidation.core.jumpers.maps.result import MapEvidence, MapPair, Pair, ordered, too_small
from tiltvalidation.core.jumpers.merge_tree import build_tree, cut_tree
from tiltvalidation.core.jumpers.migration import PRECISION
from tiltvalidation.core.jumpers.result import (
    DOUBT_REASONS,
    MERGE_REASONS,
    Decision,
    FlaggedClass,
    Migration,
    PairDecision,
)

# The decision table. A pair's reason follows from the verdict on its maps, or None without maps, and from the exchange
# of particles between its classes. In each row, "otherwise" stands for every exchange that the row does not name.
_REASONS: Dict[Optional[str], Dict[str, str]] = {
    "same": {"free": "same_maps_and_exchange", "otherwise": "same_maps"},
    "weak": {"free": "exchange", "otherwise": "weak_maps"},
    "doubtful": {"free": "exchange", "otherwise": "doubtful_maps"},
    "different": {"otherwise": "different_maps"},
    None: {
        "free": "exchange",
        "nearly free": "nearly_free_exchange",
        "some": "doubtful_exchange",
        "little": "little_exchange",
        "otherwise": "no_evidence",
    },
}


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
    flagged.update(_flag_classes(sizes, maps, moving, links))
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
    exchange, share = _exchange(pair, migration) if migration else ("unknown", 0.0)
    row = _REASONS[maps.verdict if maps else None]
    return _Link(row.get(exchange) or row["otherwise"], 1 / (1 + maps.score + maps.stray_share) if maps else 1 + share)


def _exchange(pair: Pair, migration: Migration) -> Tuple[str, float]:
    """How freely particles go back and forth between two classes: a column of the table, and the share that do."""
    cell = pair[0] - 1, pair[1] - 1
    share, cutoff = float(migration.exchange[cell]), migration.cutoff
    if migration.mixed[cell]:
        return "free", share
    if min(share, migration.exchange_low[cell] / PRECISION) >= thresholds.NEARLY_FREE * cutoff:
        return "nearly free", share
    return "some" if migration.exchange_high[cell] >= thresholds.SOME_EXCHANGE * cutoff else "little", share


def _flag_classes(
    sizes: np.ndarray, maps: Optional[MapEvidence], migration: Optional[Migration], links: Dict[Pair, _Link]
) -> Dict[int, FlaggedClass]:
    """The classes that are in no state. Each step looks only at the classes that the steps before it have left."""

    def left() -> List[int]:
        return [number for number in (np.flatnonzero(sizes) + 1).tolist() if number not in flagged]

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
    """Whether a small class is too noisy to tell if it is a copy of a far larger class, or of which one."""
    larger = [other for other in classes if sizes[number - 1] < thresholds.MUCH_SMALLER * sizes[other - 1]]
    reasons = {other: links[ordered(number, other)].reason for other in larger}
    alike = [other for other, reason in reasons.items() if reason.startswith("same_maps")]
    if not alike:
        return "weak_maps" in reasons.values() and sizes[number - 1] < thresholds.MINOR_SHARE * sizes.sum()
    return any(links[pair].reason == "different_maps" for pair in itertools.combinations(alike, 2))


def _exchanging_blends(classes: List[int], migration: Migration, links: Dict[Pair, _Link]) -> Dict[int, FlaggedClass]:
    """Classes that exchange particles with two classes which hardly exchange any with each other.

    A pure class looks the same if its two partners are a copy of itself and a blend. So the classes are examined in
    order of their highest exchange, which is lower for a blend than for a copy, and a blend is then no one's partner.
    """
    exchange, least = np.pad(migration.exchange, (1, 0)), thresholds.BLEND_EXCHANGE
    blends: Dict[int, FlaggedClass] = {}
    for number in sorted(classes, key=lambda number: exchange[number, classes].max()):
        partners = [
            other
            for other in classes
            if other not in blends
            and exchange[number, other] >= least * migration.cutoff
            and not links[ordered(number, other)].reason.startswith("same_maps")
        ]
        for ends in itertools.combinations(partners, 2):
            if exchange[ends] <= least * exchange[number, list(ends)].min() and links[ends].reason not in MERGE_REASONS:
                blends.setdefault(number, FlaggedClass(number, "blend", list(ends)))
    return blends


def _group(classes: List[int], links: Dict[Pair, _Link], reasons: Sequence[str]) -> List[List[int]]:
    """Merge the closest classes first, for as long as every pair within a state has one of these reasons."""
    closeness = np.zeros((max(classes, default=0),) * 2)
    for (first, second), link in links.items():
        if link.reason in reasons and second <= len(closeness):
            closeness[first - 1, second - 1] = closeness[second - 1, first - 1] = link.closeness
    return cut_tree(build_tree(closeness, classes, np.asarray, np.minimum), classes, 1e-6)


def _fewest_states(groups: List[List[int]], links: Dict[Pair, _Link]) -> int:
    """The number of states if two of them were merged wherever no pair of their classes is known to differ."""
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
    """Whether the states can be counted.

    With maps they cannot if all are too noisy. Without maps, a doubt is too much unless some pair has shown that
    copies of one state do mix in this run.
    """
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
