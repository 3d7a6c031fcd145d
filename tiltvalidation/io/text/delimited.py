"""Tables of numbers as people save them from a spreadsheet, a script or an editor."""

import csv
import re
from collections import Counter
from typing import List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
from charset_normalizer import from_bytes

from tiltvalidation.core.errors import InputError
from tiltvalidation.io.files import read_whole
from tiltvalidation.io.output import AnyPath
from tiltvalidation.io.text.table import Table, check_row

MAX_LINE_CHARACTERS = 10_000
_SAMPLE_LINES = 200
_DELIMITERS = (";", "\t", ",", "|", None)  # None is any run of blanks
_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{DEGREE SIGN}": None, "\ufeff": None, "\0": "?"})

_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf))")
_NUMBERS = re.compile(rf"{_NUMBER.pattern}(?:\s+{_NUMBER.pattern})+")
_DECIMAL_COMMA = re.compile(r"(?m)^([-+]?\d*),(?=\d*(?:[eE][-+]?\d+)?$)")
_UNIT_OR_RULE = re.compile(r"(?i)deg(rees?|\.)?|[-=:]*|[(\[](?!rad).*[)\]]")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's #N/A or #DIV/0! is a value
_HEADING_GAPS = (  # for a header that is not parted as its rows are, or has blanks as in `Tilt axis (deg)`
    r"\s*[,;\t]\s*|\s{2,}",
    r"(?i)\s+(?![\s(\[]|angle\b)",
    r"(?i)(?!(?<=\btilt) axis\b)\s+(?![\s(\[]|angle\b)",
)
_SUMMARY = re.compile(r"(?i)(grand )?(mean|average|median|total|sum|std|stdev|sd):?")


class _Row(NamedTuple):
    number: int  # of its line
    text: str
    cells: List[str]

    def is_comment(self) -> bool:
        return bool(_COMMENT.match(self.text))

    def is_units(self) -> bool:
        return all(map(_UNIT_OR_RULE.fullmatch, self.cells))

    def count_words(self) -> int:
        return sum(map(bool, self.cells)) - self.count_numbers()

    def count_numbers(self) -> int:
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in self.cells)


def read_text_table(path: AnyPath) -> Table:
    """A table with at least two columns of numbers, under any title, in UTF-8, UTF-16 or Windows' encoding.

    A column without a heading is labelled `column N`, counted from 1. Without a header, the table's name is the
    line above its rows.
    """
    lines = _read_lines(path)
    delimiter = _find_delimiter(lines[-_SAMPLE_LINES:])
    rows = [row for row in (_split(*line, delimiter) for line in lines) if any(row.cells)]
    first, width = _find_first_row(rows, str(path))
    header = _find_header(rows[:first], width)
    if header is None:
        start = _rewind(rows, first)
        return _as_table(str(path), rows[start - 1].text if start else "", [""] * width, rows[start:])
    headings = header.cells[:width]  # rows may not be wider, or a decimal comma could pass for a delimiter
    for heading in filter(None, headings):
        if headings.count(heading) > 1:
            raise InputError(f"{path}, line {header.number}: the heading {heading!r} is repeated. Rename one of them.")
    return _as_table(
        str(path), "", headings, [row for row in rows if row.number > header.number and row.text != header.text]
    )


def _read_lines(path: AnyPath) -> List[Tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    readings = from_bytes(read_whole(path), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0)
    text = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    lines = re.split(r"\r\n?|\n", str(text or "").translate(_SIGNS))
    if text is None or max(map(len, lines)) > MAX_LINE_CHARACTERS:
        raise InputError(f"{path} is not text in lines of at most {MAX_LINE_CHARACTERS} characters: save it as CSV.")
    return [(number, line.strip(" ")) for number, line in enumerate(lines, 1) if line.strip()]


def _find_delimiter(lines: Sequence[Tuple[int, str]]) -> Optional[str]:
    """The first delimiter that parts the numbers on over half as many lines as the best one does."""

    def count_rows(delimiter: Optional[str]) -> int:
        rows = (_split(*line, delimiter) for line in lines)
        return sum(_is_data(row) and not any(map(_NUMBERS.fullmatch, row.cells)) for row in rows)

    counts = {delimiter: count_rows(delimiter) for delimiter in _DELIMITERS}
    return next((delimiter for delimiter, count in counts.items() if 2 * count > max(counts.values())), None)


def _split(number: int, text: str, delimiter: Optional[str]) -> _Row:
    line = text[1:] if _COMMENT.match(text) and text[1:2] != delimiter else text  # a lone # heads a column of numbers
    if '"' in line:
        line = line if delimiter else " ".join(line.split())
        cells = next(csv.reader([line], delimiter=delimiter or " ", skipinitialspace=True))
    else:
        cells = line.split(delimiter)
    return _Row(number, text, [cell.strip() for cell in cells])


def _is_data(row: _Row) -> bool:
    return not row.is_comment() and row.count_numbers() >= 2


def _find_first_row(rows: List[_Row], source: str) -> Tuple[int, int]:
    """The first line that looks as most rows do, and their number of cells. A title may hold numbers too."""
    shapes = {i: (len(row.cells), row.count_words()) for i, row in enumerate(rows[:_SAMPLE_LINES]) if _is_data(row)}
    if not shapes:
        raise InputError(f"{source} holds no rows of numbers: give a table with a row for each pair.")
    usual = Counter(reversed(shapes.values())).most_common(1)[0][0]
    return next(i for i, shape in shapes.items() if shape == usual), usual[0]


def _rewind(rows: List[_Row], first: int) -> int:
    """Where a table without a header starts. A damaged first row belongs to it, to be reported and not skipped."""
    while first and rows[first - 1].count_numbers() >= rows[first - 1].count_words():
        first -= 1
    return first


def _find_header(above: List[_Row], width: int) -> Optional[_Row]:
    """The nearest line above the rows with headings for their columns and no number; failing that, such a comment."""
    for row in sorted(above, key=lambda row: (row.is_comment(), -row.number)):
        if row.count_numbers() or row.is_units():
            continue
        if sum(map(bool, row.cells)) >= 2 and not any(row.cells[width:]):
            return row
        for gap in _HEADING_GAPS:
            cells = re.split(gap, row.text.lstrip("#").strip())
            if len(cells) == width:
                return row._replace(cells=cells)
    return None


def _as_table(source: str, name: str, headings: List[str], rows: List[_Row]) -> Table:
    rows, width = [row for row in rows if not (row.is_comment() or row.is_units())], len(headings)
    for row in rows:
        if len(row.cells) < width or any(row.cells[width:]):
            check_row(f"{source}, line {row.number}", len(row.cells), width, has_newline=True)
        if _SUMMARY.fullmatch(row.cells[0]):
            raise InputError(f"{source}, line {row.number}: the row {row.cells[0]!r} is not a pair. Remove it.")
    labels = tuple(heading or f"column {number}" for number, heading in enumerate(headings, 1))
    cells = dict(zip(labels, map(_as_cells, zip(*(row.cells for row in rows)))))
    return Table(source, name, labels, cells, np.array([row.number for row in rows]))


def _as_cells(column: Sequence[str]) -> np.ndarray:
    text = "\n".join(column)
    return np.array((_DECIMAL_COMMA.sub(r"\1.", text) if "," in text else text).encode().split(b"\n"))
