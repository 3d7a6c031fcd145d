"""Writes directions as a CSV and as a STAR table."""

from pathlib import Path
from typing import Dict, Mapping

import numpy as np

from tiltvalidation.core.sphere.result import DirectionStatistics
from tiltvalidation.core.sphere.vectors import equal_area
from tiltvalidation.io.star.write import write_star
from tiltvalidation.io.text.number_table import write_number_table


def write_files(result: DirectionStatistics, folder: Path) -> None:
    """`directions.csv` and `directions.star`."""
    write_tables(folder, "directions", direction_columns(result.tilt_deg, result.axis_deg), {})


def direction_columns(tilt_deg: np.ndarray, axis_deg: np.ndarray) -> Dict[str, np.ndarray]:
    """The angles, and their equal-area projection."""
    x, y = equal_area(tilt_deg, axis_deg)
    return {"tilt_deg": tilt_deg, "axis_deg": axis_deg, "equal_area_x": x, "equal_area_y": y}


def write_tables(folder: Path, name: str, numbers: Mapping[str, np.ndarray], texts: Mapping[str, np.ndarray]) -> None:
    """Only the STAR file gets the `texts`, under the labels given. It has the other headings in camelCase."""
    write_number_table(folder / f"{name}.csv", numbers, decimals=6)
    labelled = {heading[0] + heading.title().replace("_", "")[1:]: column for heading, column in numbers.items()}
    write_star(folder / f"{name}.star", {name: {**labelled, **texts}})
