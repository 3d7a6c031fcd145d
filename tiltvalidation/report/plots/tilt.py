"""The figures of a tilt-pair validation."""

from functools import partial
from typing import Iterator

import numpy as np
from matplotlib.figure import Figure

from tiltvalidation.core.sphere.result import Direction
from tiltvalidation.core.tilt.result import TiltResult
from tiltvalidation.report.phrases import confidence, known
from tiltvalidation.report.plots import fisher, picks, quality, sphere, style
from tiltvalidation.report.records import Plot


def plots(result: TiltResult) -> Iterator[Plot]:
    measured = known(result.tilt_deg)  # with no common tilt, only the whole sphere and the picks show anything
    spread = "Random pairs would be spread evenly."
    if result.symmetry_setting != "C1":
        spread = "Each pair is drawn as its best-fitting symmetry mate, which crowds even random pairs together."
    yield Plot(
        "equal_area",
        "Equal-area plot",
        f"Each point is one pair. {fisher.READING} The rim is a tilt of 180°. {spread}",
        sphere.SIZE,
        partial(_draw_whole, result),
        summary=not measured,
    )
    yield Plot(
        "equal_area_zoom",
        "Equal-area plot, zoomed",
        "Each point is one pair's tilt (radius) and axis (azimuth). With a right map they gather at the stated tilt"
        + (", and with the opposite hand at the mirrored one." if result.expected else ", here about any axis."),
        sphere.SIZE,
        partial(_draw_zoom, result),
        summary=measured,
        reported=measured,
    )
    if measured and known(result.cone_deg):
        yield Plot(
            "cone",
            "The confidence cone",
            "A close-up, in which arcs are tilts and spokes are axes. The cone bounds the true tilt, not the single "
            "pairs, and must reach the shaded tolerance about the stated one.",
            sphere.SIZE,
            partial(_draw_cone, result),
        )
    yield fisher.probability_plot(result.paper)._replace(reported=measured)
    if result.pairing.geometry:
        yield picks.matched_picks(result.pairing.geometry)
    if measured:
        yield from quality.plots(result)


def _draw_whole(result: TiltResult, figure: Figure) -> None:
    window = sphere.Window(figure, 180, busy_axis_deg=result.axis_deg)
    _pairs(window, result)
    if known(result.tilt_deg):
        window.circle(sphere.POLE, _zoom_deg(result), "Zoomed part", color=style.INK, ls=":", lw=1)
    else:
        _landmarks(window, result)
    window.legend()


def _zoom_deg(result: TiltResult) -> float:
    stated, centres = abs(result.options.tilt_deg), (result.paper.mean, result.paper.median)
    reach = sphere.reach_deg(result.pairs.tilt_deg[result.pairs.consistent]) or 3 * stated
    return max(reach, 1.35 * stated, *(1.1 * centre.tilt_deg for centre in centres))


def _draw_zoom(result: TiltResult, figure: Figure) -> None:
    window = sphere.Window(figure, _zoom_deg(result), busy_axis_deg=result.axis_deg)
    _pairs(window, result)
    _landmarks(window, result)
    fisher.mark_centres(window, result.paper)
    _measurement(window, result)
    window.legend()


def _draw_cone(result: TiltResult, figure: Figure) -> None:
    options, stated = result.options, abs(result.options.tilt_deg)
    sideways = options.axis_tolerance_deg * np.sin(np.radians(stated)) if result.expected else 0
    offset = result.offset_deg if result.verdict != "opposite_hand" else 0
    radius = 1.25 * max(1.5 * result.cone_deg, offset + np.hypot(options.tilt_tolerance_deg, sideways), 0.1)
    centre = Direction(result.tilt_deg, result.axis_deg)
    if radius > 0.8 * result.tilt_deg:  # spokes would crowd at the rim
        centre, radius = sphere.POLE, max(result.tilt_deg + 1.25 * result.cone_deg, 1.35 * stated)
    window = sphere.Window(figure, radius, centre, result.axis_deg)
    tilts = stated + options.tilt_tolerance_deg * np.array([-1, 1])
    if result.expected:
        axes = result.expected.axis_deg + options.axis_tolerance_deg * np.array([-1, 1])
        window.sector(tilts, axes, "Tolerance")
        window.sector(tilts, axes + 180, "_mirrored")
    else:
        window.sector(tilts, np.array([0, 360]), "Tolerance")
    _landmarks(window, result)
    fisher.mark_centres(window, result.paper)
    _measurement(window, result)
    window.legend()


def _pairs(window: sphere.Window, result: TiltResult) -> None:
    pairs = result.pairs
    consistent, outlying = pairs.consistent, ~pairs.consistent
    if consistent.any():
        window.cloud(pairs.tilt_deg[consistent], pairs.axis_deg[consistent], "Consistent")
    if outlying.any():
        label = "Outliers" if consistent.any() else "Pairs"
        window.points(pairs.tilt_deg[outlying], pairs.axis_deg[outlying], label, marker="x", color=style.GREY, mew=0.7)


def _landmarks(window: sphere.Window, result: TiltResult) -> None:
    expected = result.expected
    if expected:
        window.mark(expected, "Stated")
        window.mark(Direction(expected.tilt_deg, expected.axis_deg + 180), "Mirrored")
    else:
        window.circle(sphere.POLE, abs(result.options.tilt_deg), "Stated size", color=style.INK, ls="--", lw=1)
    window.mark(sphere.POLE, "Untilted")


def _measurement(window: sphere.Window, result: TiltResult) -> None:
    measured = Direction(result.tilt_deg, result.axis_deg)
    window.mark(measured, "Measured")
    window.circle(measured, result.cone_deg, f"{confidence(result.options.significance)} cone", color=style.RED, lw=1.3)
