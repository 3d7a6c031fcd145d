"""The figures of each kind of result. Each kind has `plots`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # at run time, each of these is imported when a result of its kind needs it
    from tiltvalidation.report.plots import (  # noqa: F401
        alignment,
        comparison,
        directions,
        jumpers,
        map,
        plan,
        refinement,
        runs,
        tilt,
    )
