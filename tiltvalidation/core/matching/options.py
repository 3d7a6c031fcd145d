"""Options of projection matching, and of the simulated images of the demonstration."""

from dataclasses import dataclass
from typing import Optional

from tiltvalidation.core.options import check_choice, check_range, option
from tiltvalidation.core.symmetry_names import SYMMETRY_HELP, parse_symmetry

CONTRASTS = ("auto", "same", "inverted")
CTF_MODES = ("auto", "phase_flipped", "none")


@dataclass(frozen=True)
class AlignOptions:
    """How images are aligned to a map. Whatever is left unset comes from the data."""

    symmetry: str = option("C1", "Symmetry", SYMMETRY_HELP, flag="sym")
    diameter_angstrom: Optional[float] = option(
        None, "Particle diameter (A)", "The particle's longest dimension. By default it is measured on the map."
    )
    resolution_angstrom: Optional[float] = option(
        None,
        "Resolution limit (A)",
        "Finer detail is ignored. By default the limit is where the images stop telling orientations apart.",
    )
    sampling_deg: Optional[float] = option(
        None,
        "Angular sampling (deg)",
        "Step of the global search, whose best poses are then refined continuously. "
        "By default it follows from the symmetry and from how much signal the images hold.",
    )
    max_shift_angstrom: Optional[float] = option(
        None, "Largest shift (A)", "How far a particle may lie from its image's centre. By default 15% of the box."
    )
    contrast: str = option(
        "auto",
        "Contrast",
        "Whether the images have the same contrast as the map, or the inverse. By default both are tried.",
        choices=CONTRASTS,
    )
    ctf: str = option(
        "auto",
        "CTF",
        "auto: as the particles state it. phase_flipped: the images are phase-flipped though the particles do not "
        "say so. none: ignore the CTF, for images that are already corrected for it.",
        choices=CTF_MODES,
    )
    pixel_angstrom: Optional[float] = option(
        None, "Pixel size of the images (A)", "Overrides the pixel size that the particles or their stacks state."
    )
    map_pixel_angstrom: Optional[float] = option(
        None, "Pixel size of the map (A)", "Overrides the pixel size in the map's header."
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "symmetry", parse_symmetry(self.symmetry))
        check_range(self, "diameter_angstrom", 10, 100_000)
        check_range(self, "resolution_angstrom", 1, 1000)
        check_range(self, "sampling_deg", 3, 30)
        check_range(self, "max_shift_angstrom", 0)
        check_range(self, "pixel_angstrom", 0.01, 1000)
        check_range(self, "map_pixel_angstrom", 0.01, 1000)
        check_choice(self, "contrast")
        check_choice(self, "ctf")


@dataclass(frozen=True)
class TiltImageOptions:
    """Simulated images of tilt pairs."""

    n_pairs: int = option(100, "Pairs", "How many tilt pairs to simulate.", flag="pairs")
    tilt_deg: float = option(10.0, "Tilt angle (deg)", "The stage's tilt between the two exposures.", flag="tilt")
    axis_deg: float = option(35.0, "Tilt axis (deg)", "Direction of the tilt axis, from x towards y.", flag="axis")
    snr: float = option(0.1, "Signal-to-noise ratio", "Variance of the signal over that of the noise, in the box.")
    outlier_fraction: float = option(0.05, "Outlier fraction", "Share of the tilted images that hold only noise.")
    seed: int = option(0, "Random seed", "The same seed gives the same images.")
    picks: bool = option(
        False,
        "Unpaired picks",
        "Pick each exposure by itself, as a picker would: with coordinates, in no order, and with missed and false "
        "picks. The number of pairs is then only approximate.",
    )

    def __post_init__(self) -> None:
        check_range(self, "n_pairs", 1, 100_000)
        check_range(self, "tilt_deg", -90, 90)
        check_range(self, "axis_deg")
        check_range(self, "snr", 1e-6, 1e6)
        check_range(self, "outlier_fraction", 0, 1)
        check_range(self, "seed", 0)
