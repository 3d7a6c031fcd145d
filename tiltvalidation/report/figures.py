"""The figures of a result of any kind, by name. Nothing here uses pyplot."""

import io
from typing import TYPE_CHECKING, Dict, List, Tuple

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.results import Result
from tiltvalidation.report.kinds import plots_for
from tiltvalidation.report.records import Plot

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_UNDATED = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
FIGURE_FORMATS = tuple(_UNDATED)


def figures_of(result: Result) -> Dict[str, Plot]:
    """List the figures that a result has the data for, without drawing them.

    Parameters
    ----------
    result : Result
        The result of any analysis.

    Returns
    -------
    dict of Plot
        By name, in reading order. Each has a `title` and a `caption`.
    """
    return {plot.name: plot for plot in plots_for(result).plots(result)}


def split_for_summary(result: Result) -> Tuple[List[Plot], List[Plot]]:
    """The figures of the report's first page, and the rest. If none is marked for it, the first one stands there."""
    plots = [plot for plot in figures_of(result).values() if plot.reported]
    first = [plot for plot in plots if plot.summary] or plots[:1]
    return first, [plot for plot in plots if plot not in first]


def draw_figure(result: Result, name: str) -> "Figure":
    """Draw one figure of a result.

    Parameters
    ----------
    result : Result
        The result of any analysis.
    name : str
        One of the names that `figures_of` gives.

    Returns
    -------
    matplotlib.figure.Figure
        A new figure, which pyplot does not manage.

    Raises
    ------
    InputError
        If the result has no figure of that name.
    """
    plots = figures_of(result)
    if name not in plots:
        raise InputError(f"This result has no figure named {name!r}: it has {', '.join(plots) or 'none'}.")
    return new_figure(plots[name])


def new_figure(plot: Plot) -> "Figure":
    """Draw a plot at its own size."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=plot.size_inches, facecolor="white")
    figure.set_layout_engine("none")
    plot.draw(figure)
    return figure


def figure_bytes(figure: "Figure", file_format: str, dpi: int = 300) -> bytes:
    """The content of a figure's file, which is the same on every run. Text stays editable in PDF and SVG."""
    import matplotlib

    stream = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "tiltvalidation", "svg.fonttype": "none", "pdf.fonttype": 42}):
        figure.savefig(stream, format=file_format, dpi=dpi, metadata=_UNDATED[file_format])
    return stream.getvalue()
