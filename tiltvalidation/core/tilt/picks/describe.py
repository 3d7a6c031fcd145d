"""What a result records of the picks."""

from typing import Sequence

import numpy as np

from tiltvalidation.core.tilt.picks.geometry import Area, Motion
from tiltvalidation.core.tilt.picks.overlay import with_constant
from tiltvalidation.core.tilt.result import ExampleArea, PickGeometry


def describe_geometry(areas: Sequence[Area], motion: Motion, n_micrographs: int, width_px: float) -> PickGeometry:
    """The motion of these areas, which hold some of `n_micrographs`. The area with the median count is the example."""
    example = sorted(areas, key=lambda area: len(area.probability))[len(areas) // 2]
    return PickGeometry(
        n_areas=len(areas),
        n_other_micrographs=n_micrographs - 2 * len(areas),
        tilt_deg=motion.stage.tilt_deg,
        tilt_error_deg=motion.tilt_error_deg,
        axis_line_deg=motion.stage.axis_deg,
        axis_error_deg=motion.axis_error_deg,
        turn_deg=motion.stage.turn_deg,
        scatter_along_px=float(motion.stage.scatter[0] * width_px),
        scatter_across_px=float(motion.stage.scatter[1] * width_px),
        false_fraction=float(1 - np.concatenate([area.probability for area in areas]).mean()),
        example=ExampleArea(
            untilted_name=example.first.name,
            tilted_name=example.second.name,
            untilted_px=with_constant(example.first.places) @ example.affine * width_px,
            tilted_px=example.second.places * width_px,
            partners=np.column_stack([example.first_picks, example.second_picks]),
        ),
    )
