"""The quality of tilt pairs by micrograph and by viewing direction."""

from functools import partial
from pathlib import PurePath
from typing import Iterator

import numpy as np
from matplotlib.figure import Figure

from tiltvalidation.core.tilt.result import TiltResult
from tiltvalidation.report.plots import style
from tiltvalidation.report.records import Plot

_MOST_NAMED = 24
_MOST_VECTORS = 2000


def plots(result: TiltResult) -> Iterator[Plot]:
    if result.micrographs:
        yield Plot(
            "micrographs",
            "Quality by micrograph",
            "Each point is one micrograph, and the dashed line is all pairs together. A micrograph's κ is about its "
            "own mean, and needs three consistent pairs; from few pairs it scatters widely by chance.",
            (style.WHOLE, 1.2 + 0.14 * min(max(len(result.micrographs), 5), _MOST_NAMED)),
            partial(_draw_micrographs, result),
            reported=len(result.micrographs) > 1,
        )
    if result.views:
        yield Plot(
            "views",
            "Quality by viewing direction",
            "Each disc is a patch of the untilted views, in one asymmetric unit, and its area is its number of pairs. "
            "Dark discs are views that align badly. An open disc has too few consistent pairs for a κ.",
            (style.WHOLE, 3.1),
            partial(_draw_views, result),
            reported=len(result.views) > 1,
        )


def _draw_micrographs(result: TiltResult, figure: Figure) -> None:
    micrographs, named = result.micrographs, len(result.micrographs) <= _MOST_NAMED
    names = [style.plain(PurePath(each.name).name) for each in micrographs] if named else []
    kappa, outliers, tilt = style.panels(figure, (1, 1, 1), left=style.room_for(names), right=0.25, gap=0.4, top=0.1)
    size, crowded = 4 if named else 2.5, len(micrographs) > _MOST_VECTORS
    columns = {
        "kappa": (kappa, "Concentration κ"),
        "outlier_fraction": (outliers, "Outliers"),
        "tilt_deg": (tilt, "Tilt (°)"),
    }
    for field, (axes, label) in columns.items():
        values = [getattr(each, field) for each in micrographs]
        axes.plot(values, range(len(values)), "o", color=style.BLUE, ms=size, mew=0, clip_on=False, rasterized=crowded)
        axes.axvline(getattr(result, field), color=style.INK, ls="--", lw=0.9)
        axes.set_ylim(len(values) - 0.4, -0.6)
        style.name_axes(axes, label)
        if axes is not kappa:
            axes.set_yticks([])
    style.log_scale(kappa, "x", [result.kappa, *(each.kappa for each in micrographs)])
    outliers.set_xlim(-0.03, 1.03)
    style.percent_ticks(outliers.xaxis)
    if named:
        style.name_ticks(kappa.yaxis, names, _MOST_NAMED)
    else:
        kappa.set_ylabel("Micrograph, from 0", fontsize=style.TEXT)


def _draw_views(result: TiltResult, figure: Figure) -> None:
    kappa, outliers = style.panels(figure, (1, 1), right=0.75, gap=1.45)
    rot, tilt, n_pairs = np.array([(view.view_rot_deg, view.view_tilt_deg, view.n_pairs) for view in result.views]).T
    area = n_pairs / n_pairs.max() * min(260, 7000 / len(n_pairs))
    shares = [100 * view.outlier_fraction for view in result.views]
    for axes, values, colours, title in (
        (kappa, [view.kappa for view in result.views], "viridis", "Concentration κ"),
        (outliers, shares, "viridis_r", "Outliers (%)"),
    ):
        highest = np.max(np.nan_to_num(values), initial=10)
        discs = axes.scatter(
            rot, tilt, area, values, cmap=colours, vmin=0, vmax=highest, ec=style.GREY, lw=0.6, plotnonfinite=True
        )
        axes.margins(0.1)
        style.colour_scale(axes, discs)
        style.name_axes(axes, "View: rot (°)", "View: tilt (°)", title)
