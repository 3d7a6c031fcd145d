"""Writes the per-pair tables of a validation."""

from pathlib import Path
from typing import Dict

import numpy as np

from tiltvalidation.analysis.outputs.directions import direction_columns, write_tables
from tiltvalidation.core.tilt.result import TiltResult


def write_files(result: TiltResult, folder: Path) -> None:
    """`pairs.csv` and `pairs.star`."""
    names = np.array([micrograph.name for micrograph in result.micrographs], object)
    texts = {"rlnMicrographName": names[result.pairs.micrograph]} if len(names) else {}
    write_tables(folder, "pairs", pair_columns(result), texts)


def pair_columns(result: TiltResult) -> Dict[str, np.ndarray]:
    """The per-pair values by heading. Rows and micrographs count from 1; a column that is unknown is left out."""
    pairs = result.pairs
    untilted_row, tilted_row = result.pairing.in_inputs(pairs.untilted_row, pairs.tilted_row)
    columns = {
        "untilted_row": untilted_row + 1,
        "tilted_row": tilted_row + 1,
        **direction_columns(pairs.tilt_deg, pairs.axis_deg),
        "twist_deg": pairs.twist_deg,
        "out_of_plane_deg": pairs.out_of_plane_deg,
        "deviation_deg": pairs.deviation_deg,
        "probability": pairs.probability.round(6),
        **({"micrograph": pairs.micrograph + 1} if result.micrographs else {}),
    }
    return {heading: values for heading, values in columns.items() if not np.isnan(values).all()}
