"""The result of a jumper analysis.

Lists of classes hold the job's own numbers. In arrays, class k is at index k - 1.
"""

from dataclasses import dataclass, field
from typing import Dict, List, Optional

import numpy as np

from tiltvalidation.core.jumpers.history import History
from tiltvalidation.core.jumpers.images.result import ImageEvidence, Skipped, State, Variation
from tiltvalidation.core.jumpers.job import Job, Note
from tiltvalidation.core.jumpers.maps.result import MapEvidence, Pair
from tiltvalidation.core.jumpers.options import JumperOptions
from tiltvalidation.core.results import Result

# Why a run has not converged.
CRITERIA = (
    "no_history",  # only the final classes are known, so convergence is unknown
    "too_few_iterations",  # fewer than STEADY_STEPS steps between iterations that classified all particles
    "moved_fraction",  # still rising or falling
    "class_sizes",  # particles flow one way
    "likelihood",  # still changing at a fixed image size
)

STEADY_STEPS = 5

FLAGS = (
    "empty",  # no particles
    "small",  # too few particles to judge
    "poor",  # its map is too weak or too unlike the particle to judge: usually junk
    "blend",  # a mixture of two states
    "junk",  # most of its images show no particle
    "lost_poses",  # most of its images do not fit the map at their poses
)

MERGE_REASONS = (
    "same_particles",  # the images show the same mixture of states in both
    "same_maps_and_exchange",  # the maps agree, and particles go back and forth
    "same_maps",  # the maps agree; few particles move, which proves nothing
    "exchange",  # particles go back and forth freely; the maps are absent or undecided
    "nearly_free_exchange",  # no maps: the exchange is just short of the cutoff, as it is between real copies
    "user",  # the user's groups
)

REFUSAL_REASONS = (
    "different_particles",  # they lie at different places along a variation that the images bear out
    "different_maps",
    "little_exchange",  # no maps: particles move in this run, but hardly between these two
    "flagged",  # one of the two classes carries a flag
    "user_apart",  # the user's groups
)

DOUBT_REASONS = (  # refusals too: the classes are kept apart, but may be one state
    "unconfirmed_maps",  # the maps differ, in a way that the images had no power to see
    "doubtful_maps",
    "weak_maps",
    "doubtful_exchange",  # no maps: some exchange, but not clearly enough
    "no_evidence",  # no maps, and the classes are frozen or there is no history
    "would_chain",  # these two agree, but one of them is grouped with a class that the other does not agree with
)

BASES = ("images", "maps_and_migration", "maps", "migration", "none", "user")


@dataclass(frozen=True)
class Convergence:
    """Whether the run has settled, judged by what its particles do."""

    iteration: Optional[int]  # the first of the steady stretch that ends the run
    unmet: List[str]  # from CRITERIA; empty if converged
    drifting_classes: List[int]  # those that still grow or shrink
    moved_fraction: float  # mean over the last STEADY_STEPS steps; NaN if there are none
    iterations_needed: Optional[int]  # more, before convergence can be confirmed; None if converged or unknown
    needed_is_minimum: bool  # the trends show no end yet, so `iterations_needed` is only a lower bound


@dataclass(frozen=True)
class Merge:
    """One joint of a merge tree."""

    first: List[int]
    second: List[int]
    share: float


@dataclass(frozen=True)
class Transitions:
    """Moves between consecutive iterations, over a window."""

    first_iteration: int
    last_iteration: int
    n_steps: int
    counts: np.ndarray  # (K, K) mean particles a step, by [from, to]: the paper's bar diagram
    matrix: np.ndarray  # (K, K) mean share of the source class, by [from, to]; a row of zeros for an empty class
    order: List[int]  # all classes, with those that exchange particles as neighbours
    tree: List[Merge]  # best pair first, down to one group; classes that are empty in the window are left out


@dataclass(frozen=True)
class Sensitivity:
    """The groups that migration alone gives with another window and cutoff."""

    window: int
    cutoff: float
    groups: List[List[int]]


@dataclass(frozen=True)
class Migration:
    """The evidence from migration. The matrices are (K, K) and, but for `drift`, symmetric."""

    transitions: Transitions  # its tree joins two groups at the `exchange` of their weakest pair
    cutoff: float
    exchange: np.ndarray  # the jumper share of back-and-forth moves only, as if both classes were equally large
    exchange_low: np.ndarray  # 95% interval
    exchange_high: np.ndarray
    drift: np.ndarray  # net flow a step by [from, to], as a share of the two classes' particles
    mixed: np.ndarray  # bool: `exchange` reaches the cutoff, and is measured well enough to say so
    groups: List[List[int]]  # from migration alone: every pair inside a group is `mixed`
    moved_fraction: float  # mean over the window
    frozen: bool  # so little moves that a lack of exchange says nothing
    sensitivity: List[Sensitivity]


@dataclass(frozen=True)
class PaperRecipe:
    """Chen, Shen and Frank (2014), by their text."""

    convergence_iteration: Optional[int]  # first of five in a row at which the likelihood changed by under 5%
    groups: List[List[int]]  # every class on its own when there is no window
    transitions: Optional[Transitions]  # None without convergence; its tree pools the counts of merged classes
    size_correlation: Optional[np.ndarray]  # (K, K) over the window; NaN for a class that never changes
    likelihood_correlation: Optional[np.ndarray]


@dataclass(frozen=True)
class ParticleFates:
    """(N,) arrays, in the row order of the last iteration's file."""

    ids: Optional[np.ndarray]  # rlnImageId, which is Scipion's id, where the job has it
    last_class: np.ndarray
    group: np.ndarray  # position in `JumperResult.groups`, from 1; 0 if the class is in no group
    stability: np.ndarray  # share of the window spent in that group (or class, if in none); NaN without a window
    jumping: np.ndarray  # bool: stability is under `min_stability`


@dataclass(frozen=True)
class FlaggedClass:
    """A class that is in no group, and does not count as a state."""

    number: int
    flag: str  # one of FLAGS
    between: List[int] = field(default_factory=list)  # of a blend: a class of each of its two states


@dataclass(frozen=True)
class PairDecision:
    """Why two classes are in one group, or are not. Its numbers are in the map and the migration evidence."""

    classes: Pair
    merged: bool
    reason: str  # one of MERGE_REASONS, REFUSAL_REASONS or DOUBT_REASONS


@dataclass(frozen=True)
class Decision:
    """The states of a classification."""

    basis: str  # one of BASES: the evidence that was there to use
    groups: List[List[int]]  # each sorted, and ordered by their first class
    n_states: Optional[int]  # len(groups), or None when it cannot be told
    fewest_states: Optional[int]  # what n_states would be if every doubt were settled by merging
    flagged: List[FlaggedClass]
    pairs: List[PairDecision]  # every pair of classes that have particles


@dataclass(frozen=True)
class JumperResult(Result):
    """Whether a classification has converged and which states it holds, with the evidence for both.

    It holds enough to draw every figure, and to regroup with another window, cutoff or groups.

    Attributes
    ----------
    convergence_iteration : int or None
        None if the run has not converged, or has no history.
    groups : list of list of int
        The classes of each state that the classification tells apart, or the groups that the options give.
    n_states : int or None
        The number of groups. None if it cannot be told, or if the particles form a continuum.
    variation : list of Variation or None
        Each way in which the particles really differ, strongest first. None if the images were not examined.
    states : list of State
        The groups, and then the states that are hidden in them. Empty if the images were not examined.
    moved_fraction : dict of str to float
        For each iteration, the share of the visited particles that changed class, as RELION counts it.
    decision : Decision
        The flagged classes, and the reason for each merge and refusal. Groups in the options replace it.
    migration, maps, images : Migration, MapEvidence, ImageEvidence or None
        The three kinds of evidence. Maps and images are kept, but not used, when the options turn them off.
    paper : PaperRecipe
        What the published recipe gives.
    particles : ParticleFates
        Each particle's class, group and stability.
    """

    KIND = "jumpers"

    inputs: Dict[str, str]
    options: JumperOptions
    n_particles: int
    n_classes: int
    convergence_iteration: Optional[int]
    groups: List[List[int]]
    n_states: Optional[int]
    provisional: bool  # the run has not been shown to have converged
    moved_fraction: Dict[str, float]
    notes: List[Note]
    job: Job
    convergence: Convergence
    decision: Decision
    migration: Optional[Migration]  # None without two classified iterations
    maps: Optional[MapEvidence]
    paper: PaperRecipe
    particles: ParticleFates
    history: History
    variation: Optional[List[Variation]] = None
    states: List[State] = field(default_factory=list)
    images: Optional[ImageEvidence] = None
    images_skipped: Optional[Skipped] = None

    @property
    def examined(self) -> Optional[ImageEvidence]:
        """The evidence of the images, if it is in use."""
        return None if self.variation is None else self.images

    @property
    def unresolved(self) -> List[int]:
        """The indices of the variations that call for another classification: those that are hidden or continuous."""
        variations = enumerate(self.variation or [])
        return [
            index for index, each in variations if each.kind != "artefact" and (each.continuous or not each.separated)
        ]

    def class_probabilities(self) -> np.ndarray:
        """(N, K) the share of the window that each particle spent in each class."""
        n_steps = self.migration.transitions.n_steps if self.migration else 0
        return self.history.class_probabilities(range(len(self.history.iterations))[-n_steps - 1 :])
