"""Options for validating, comparing, planning and simulating tilt pairs."""

from dataclasses import dataclass
from typing import Any, Optional

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.options import REQUIRED, check_choice, check_range, option
from tiltvalidation.core.sphere.options import check_significance, significance_option, winsorize_option
from tiltvalidation.core.symmetry_names import SYMMETRY_HELP, parse_symmetry

MIN_KAPPA = 10.0  # the least that Russo and Passmore accept for a validation
MAX_KAPPA = 1e7  # a scatter of 0.02 degrees; tighter directions are reported with this kappa
_KAPPA_HELP = "Concentration of the directions: about 20 to 75 for 0.5 MDa, 200 to 3,000 for 2 MDa, 8,000 for a virus."
_OUTLIER_HELP = "Share of the pairs in which an image is misaligned."


def _symmetry_option() -> Any:
    return option("C1", "Symmetry", SYMMETRY_HELP, flag="sym")


def _standardise_symmetry(options: Any) -> None:
    object.__setattr__(options, "symmetry", parse_symmetry(options.symmetry))


@dataclass(frozen=True)
class TiltOptions:
    """What the stage did, and how strictly to hold the pairs to it."""

    tilt_deg: float = option(
        REQUIRED,
        "Stage tilt (deg)",
        "The stage angle of the tilted exposure minus that of the untilted one. It may be negative.",
        flag="tilt",
    )
    axis_deg: Optional[float] = option(
        None,
        "Tilt axis (deg)",
        "Direction of the tilt axis in the untilted images, from x towards y; a positive tilt is right-handed about "
        "it. Without it only the size of the tilt is tested, and the hand is not.",
        flag="axis",
    )
    symmetry: str = _symmetry_option()
    diameter_angstrom: Optional[float] = option(
        None,
        "Particle diameter (A)",
        "Turns the angular accuracy into a B-factor. Where images are aligned it is also the diameter of their mask, "
        "and is measured on the map if unset.",
    )
    pairing: str = option(
        "auto",
        "Pair particles by",
        "ids: the ids that both sets state. rows: row order, for sets of equal size. coordinates: where the particles "
        "were picked. auto: shared ids or else rows, unless the coordinates show that these do not mark partners.",
        choices=("auto", "ids", "rows", "coordinates"),
    )
    tilt_tolerance_deg: float = option(1.0, "Tilt tolerance (deg)", "How far the true tilt may be from the stated one.")
    axis_tolerance_deg: float = option(5.0, "Axis tolerance (deg)", "How far the true axis may be from the stated one.")
    significance: float = significance_option()
    winsorize_fraction: float = winsorize_option()
    max_out_of_plane_deg: Optional[float] = option(
        None,
        "Largest out-of-plane error (deg)",
        "The published recipe leaves out pairs whose rotation axis is farther than this from the image plane. "
        "The verdict always weighs all pairs.",
    )
    seed: int = option(0, "Random seed", "Fixes which pairs are shuffled together, and which a large search samples.")
    untilted_pattern: Optional[str] = option(
        None,
        "Names of untilted micrographs",
        "For one set that holds both exposures: a part of the name that only the untilted micrographs have, such as "
        "_0deg. It may hold * and ?. Without it, the foreshortening of the picks tells the exposures apart.",
    )
    turn_deg: Optional[float] = option(
        None,
        "Turn between the exposures (deg)",
        "How far the tilted images are turned in their plane against the untilted ones, if you know: 0 if both were "
        "recorded and extracted alike. It is used only where views along a symmetry axis leave it open.",
    )

    def __post_init__(self) -> None:
        _standardise_symmetry(self)
        check_range(self, "tilt_deg", -120, 120)
        check_range(self, "axis_deg", -360, 360)
        check_range(self, "diameter_angstrom", 1, 1e5)
        check_choice(self, "pairing")
        check_range(self, "tilt_tolerance_deg", 0, 30)
        check_range(self, "axis_tolerance_deg", 0, 60)
        check_significance(self)
        check_range(self, "winsorize_fraction", 0, 0.5)
        check_range(self, "max_out_of_plane_deg", 0, 90)
        check_range(self, "seed", 0)
        check_range(self, "turn_deg", -360, 360)
        if abs(self.tilt_deg) <= self.tilt_tolerance_deg:
            raise InputError(
                f"Stage tilt (deg) is {self.tilt_deg:g}, which is zero within the tolerance of "
                f"{self.tilt_tolerance_deg:g}: without a tilt any map passes. Give the angle in degrees between the "
                "two exposures."
            )


@dataclass(frozen=True)
class CompareOptions:
    """How strictly to compare results."""

    significance: float = significance_option()

    def __post_init__(self) -> None:
        check_significance(self)


@dataclass(frozen=True)
class PlanOptions:
    """A specimen whose tilt pairs are still to be collected."""

    kappa: float = option(75.0, "Expected kappa", _KAPPA_HELP)
    outlier_fraction: float = option(0.2, "Expected outlier fraction", _OUTLIER_HELP)
    symmetry: str = _symmetry_option()
    tilt_deg: Optional[float] = option(
        None, "Stage tilt (deg)", "The tilt that you mean to use. Without it, one is recommended.", flag="tilt"
    )
    kappa_precision: float = option(0.1, "Wanted precision of kappa", "Its relative standard deviation.")
    significance: float = significance_option()

    def __post_init__(self) -> None:
        _standardise_symmetry(self)
        check_range(self, "kappa", MIN_KAPPA, MAX_KAPPA)
        check_range(self, "outlier_fraction", 0, 0.95)
        check_range(self, "kappa_precision", 0.001, 0.5)
        check_significance(self)
        if self.tilt_deg is not None:
            TiltOptions(self.tilt_deg)


@dataclass(frozen=True)
class SimulateOptions:
    """Tilt pairs with a known answer."""

    n_pairs: int = option(100, "Pairs", "How many pairs or directions to draw.", flag="pairs")
    tilt_deg: float = option(10.0, "Stage tilt (deg)", "The true tilt.", flag="tilt")
    axis_deg: float = option(35.0, "Tilt axis (deg)", "The true axis.", flag="axis")
    kappa: float = option(175.0, "Kappa", _KAPPA_HELP)
    outlier_fraction: float = option(0.0, "Outlier fraction", _OUTLIER_HELP)
    symmetry: str = _symmetry_option()
    seed: int = option(0, "Random seed", "The same seed gives the same pairs.")

    def __post_init__(self) -> None:
        _standardise_symmetry(self)
        check_range(self, "n_pairs", 3, 1e7)
        check_range(self, "tilt_deg", -180, 180)
        check_range(self, "axis_deg", -360, 360)
        check_range(self, "kappa", 0, MAX_KAPPA)
        check_range(self, "outlier_fraction", 0, 1)
        check_range(self, "seed", 0)
