"""A result as a PDF file, for RELION's window, which cannot show a web page."""

import textwrap
import warnings
from pathlib import Path
from typing import Iterator, List, Tuple

import matplotlib
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from tiltvalidation.core.results import Result
from tiltvalidation.report import wording
from tiltvalidation.report.figures import new_figure, split_for_summary
from tiltvalidation.report.records import Table

_PAGE_INCHES = (8.27, 11.69)  # A4
_MARGIN_INCHES = 0.7
_LINE_INCHES = 0.155
_POINTS = 7.5
_CHARACTERS_AN_INCH = 16  # of the monospaced font at that size, which also keeps the columns of a table in line

_Line = Tuple[str, bool]  # its text, and whether it is bold


def write_pdf(result: Result, path: Path) -> None:
    """The summary and the methods in words, then a page for each figure, those of the summary first."""
    lines = list(_lines(result, int((_PAGE_INCHES[0] - 2 * _MARGIN_INCHES) * _CHARACTERS_AN_INCH)))
    a_page = int((_PAGE_INCHES[1] - 2 * _MARGIN_INCHES) / _LINE_INCHES)
    first, rest = split_for_summary(result)
    with warnings.catch_warnings(), matplotlib.rc_context({"text.parse_math": False, "pdf.fonttype": 42}):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        with PdfPages(path, metadata={"Title": wording.title(result), "CreationDate": None}) as pdf:
            for start in range(0, len(lines), a_page):
                pdf.savefig(_text_page(lines[start : start + a_page]))
            for plot in first + rest:
                figure = new_figure(plot)
                caption = textwrap.fill(plot.caption, int(plot.size_inches[0] * _CHARACTERS_AN_INCH))
                figure.text(0.02, 1.02, plot.title, fontsize=_POINTS + 3, fontweight="bold", va="bottom")
                figure.text(0.02, -0.02, caption, fontsize=_POINTS, va="top")
                pdf.savefig(figure, bbox_inches="tight", pad_inches=0.3, dpi=150)


def _lines(result: Result, width: int) -> Iterator[_Line]:
    headline, *details = wording.summary_lines(result)
    head = ", ".join(filter(None, [wording.title(result), wording.job_name(result), wording.day(result)]))
    paragraphs = [(head, False), (headline, True), *((detail, False) for detail in details)]
    for table in wording.tables(result):
        if table.summary:
            paragraphs += [(table.title, True), ("\n".join(_table_lines(table)), False)]
    for text, bold in [*paragraphs, ("Methods", True), (wording.methods(result), False)]:
        for line in text.encode("utf-8", "replace").decode().splitlines():
            yield from ((part, bold) for part in textwrap.wrap(line, width))
        yield "", False


def _table_lines(table: Table) -> List[str]:
    rows = [*filter(None, [table.columns]), *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths)) for row in rows] + list(table.notes)


def _text_page(lines: List[_Line]) -> Figure:
    figure = Figure(figsize=_PAGE_INCHES)
    for row, (text, bold) in enumerate(lines, 1):
        place = _MARGIN_INCHES / _PAGE_INCHES[0], 1 - (_MARGIN_INCHES + row * _LINE_INCHES) / _PAGE_INCHES[1]
        figure.text(*place, text, fontsize=_POINTS, family="monospace", fontweight="bold" if bold else "normal")
    return figure
