"""The tables, particle files and maps that stand beside each kind of result."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # at run time, each of these is imported when a result of its kind needs it
    from tiltvalidation.analysis.outputs import alignment, comparison, directions, jumpers, map, runs, tilt  # noqa: F401
