"""The tables, particle files and map of a validation from images."""

from pathlib import Path

from tiltvalidation.analysis.outputs import tilt as tilt_files
from tiltvalidation.analysis.outputs.alignment import write_alignment
from tiltvalidation.core.matching.result import MapValidation
from tiltvalidation.io.images.mrc import write_map

BEST_MAP_FILE = "best_map.mrc"
UNTILTED_FILE = "untilted_aligned.star"
TILTED_FILE = "tilted_aligned.star"


def write_files(result: MapValidation, folder: Path) -> None:
    """The particles' poses fit the written map, which is mirrored if the verdict is `opposite_hand`."""
    tilt_files.write_files(result, folder)
    write_map(folder / BEST_MAP_FILE, result.best_map)
    write_alignment(result.untilted_alignment, folder / UNTILTED_FILE)
    write_alignment(result.tilted_alignment, folder / TILTED_FILE)
