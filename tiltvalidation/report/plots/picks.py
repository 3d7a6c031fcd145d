"""The matched picks of one area."""

from functools import partial
from pathlib import PurePath

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from tiltvalidation.core.tilt.result import PickGeometry
from tiltvalidation.report.plots import style
from tiltvalidation.report.records import Plot


def matched_picks(geometry: PickGeometry) -> Plot:
    return Plot(
        "picks",
        "Matched picks",
        "A typical area, with its untilted picks moved to where the fitted tilt takes them. A dot in a ring is a pair. "
        "On the right are the offsets that remain: particles high or low in the ice move across the axis.",
        (style.WHOLE, 4.3),
        partial(_draw, geometry),
    )


def _draw(geometry: PickGeometry, figure: Figure) -> None:
    area = geometry.example
    field, offsets = style.panels(figure, (1.6, 1), bottom=0.85, gap=0.8)
    size, handles = np.interp(len(area.tilted_px), [50, 600], [8, 4]), []
    for side, places, partnered, marker_size, filled in (
        ("Untilted", area.untilted_px, area.partners[:, 0], size / 2.2, True),
        ("Tilted", area.tilted_px, area.partners[:, 1], size, False),
    ):
        lone = np.delete(places, partnered, axis=0)
        paired_colour = style.BLUE if filled else style.RED
        for shown, label, colour in (
            (places[partnered], side, paired_colour),
            (lone, f"{side}, no partner", style.GREY),
        ):
            face = colour if filled else "none"
            handles += field.plot(*shown.T, "o", label=label, color=colour, mfc=face, mew=0.8, ms=marker_size)
    first: np.ndarray = area.untilted_px.take(area.partners.T[0], axis=0)
    second: np.ndarray = area.tilted_px.take(area.partners.T[1], axis=0)
    moves: np.ndarray = second - first
    field.add_collection(LineCollection(list(zip(first, second)), colors=style.INK, lw=0.6))
    offsets.plot(*moves.T, "o", color=style.BLUE, ms=3, mew=0)
    reach = 1.1 * float(abs(moves).max()) + 1
    offsets.set(xlim=(-reach, reach), ylim=(-reach, reach))
    angle = np.radians(geometry.axis_line_deg + geometry.turn_deg)
    for axes in (field, offsets):
        line = axes.axline((0, 0), (np.cos(angle), np.sin(angle)), color=style.INK, ls="--", lw=0.9, label="Tilt axis")
        axes.set_aspect("equal")
    names = " and ".join(style.plain(PurePath(name).name) for name in (area.untilted_name, area.tilted_name))
    style.name_axes(field, "x from the middle (pixels)", "y (pixels)", names.replace("$", r"\$"))
    style.name_axes(offsets, "Offset in x (pixels)", "Offset in y (pixels)", "From untilted to tilted partner")
    style.legend_below(figure, [*handles, line], 5)
