"""Writes a ranking of tilt-pair results as the table of all jobs."""

from pathlib import Path

from tiltvalidation.analysis.outputs.runs import write_overview
from tiltvalidation.analysis.runs.overview import job_row
from tiltvalidation.core.tilt.result import Comparison


def write_files(result: Comparison, folder: Path) -> None:
    """`overview.csv`, with the best result first."""
    write_overview(
        (job_row(each.label, {**vars(each), "kind": "tilt"}) for each in result.ranking), result.inputs, folder
    )
