"""The text parameter files (.par) of FREALIGN and cisTEM."""

from typing import Collection, Dict, List, Tuple

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.io.files import open_text
from tiltvalidation.io.output import AnyPath
from tiltvalidation.io.text.cells import Words, cut_cells, find_words
from tiltvalidation.io.text.table import Table, check_row

MAX_LINE_BYTES = 1000
_CHUNK_BYTES = 1 << 19
_COMMON_LABELS = ("POSITION", "PSI", "THETA", "PHI", "SHX", "SHY", "MAG", "FILM", "DF1", "DF2", "ANGAST")

_VERSION_8 = (7, 8, 8, 8, 8, 8, 8, 6, 9, 9, 8)
_VERSION_9 = (7, 8, 8, 8, 10, 10, 8, 6, 9, 9, 8)
_FIELD_WIDTHS = (
    _VERSION_8,
    (*_VERSION_8, 7),
    (*_VERSION_8, 7, 8),
    (*_VERSION_9, 8, 13, 8),  # before SIGMA was added
    (*_VERSION_9, 8, 13, 8, 8),
    (*_VERSION_9, 8, 10, 11, 8),
    (*_VERSION_9, 8, 10, 11, 8, 8),
    (*_VERSION_9, 8, 8, 10, 11, 8, 8),  # with PSHIFT
)


def read_par(path: AnyPath, keep: Collection[str]) -> Table:
    """The columns in `keep`, by the labels of FREALIGN's header in capitals. The first is POSITION."""
    labels: Tuple[str, ...] = ()
    pieces: Dict[str, List[np.ndarray]] = {}
    lines, number, n_columns = [], 1, 0
    with open_text(path) as stream:
        while chunk := stream.read(_CHUNK_BYTES) + stream.readline(MAX_LINE_BYTES):
            raw = np.frombuffer(chunk, np.uint8)
            words = find_words(raw)
            rows = _find_rows(raw, words, str(path), number)
            if len(rows):
                spans, counts = _find_fields(raw, words, rows)
                if not labels:
                    n_columns = int(np.bincount(counts).argmax())
                    labels = _name_columns(n_columns, b"PSHIFT" in chunk, f"{path}, line {number + rows[0]}")
                for row in np.flatnonzero(counts != n_columns)[:1]:
                    has_newline = chunk.endswith(b"\n", 0, words.bounds[rows[row] + 1])
                    check_row(f"{path}, line {number + rows[row]}", counts[row], n_columns, has_newline)
                for index, label in enumerate(labels):
                    if label in keep:
                        starts, ends = spans[:, index].T
                        pieces.setdefault(label, []).append(cut_cells(raw, starts, ends - starts))
                lines.append(number + rows)
            number += len(words.counts)
    if not lines:
        raise InputError(f"{path} holds no particles: check that it is the right file, and whole.")
    return Table(
        str(path), "", labels, {label: np.concatenate(cells) for label, cells in pieces.items()}, np.concatenate(lines)
    )


def _find_rows(raw: np.ndarray, words: Words, source: str, number: int) -> np.ndarray:
    """The lines that are neither empty nor comments."""
    too_long = np.flatnonzero(np.diff(words.bounds) >= MAX_LINE_BYTES)
    if len(too_long):
        raise InputError(
            f"{source}, line {number + too_long[0]}: the line is longer than {MAX_LINE_BYTES} bytes. "
            "Check that this is a FREALIGN parameter file."
        )
    filled = np.flatnonzero(words.counts)
    return filled[~np.isin(raw[words.spans[words.firsts[filled], 0]], list(b"Cc#"))]


def _find_fields(raw: np.ndarray, words: Words, rows: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    """Where each row's values start and end, shape (rows, 17, 2), and how many it has.

    Blanks part the values, unless a row is as long as one of the fixed layouts and has fewer words: then values touch.
    """
    firsts, counts, line_starts = words.firsts[rows], words.counts[rows], words.bounds[rows]
    spans = words.spans.take(firsts[:, None] + np.arange(len(_FIELD_WIDTHS[-1])), axis=0, mode="clip")
    lengths = words.spans[firsts + counts - 1, 1] - line_starts
    for widths in _FIELD_WIDTHS:
        touching = np.flatnonzero((lengths == sum(widths)) & (counts < len(widths)))
        ends = line_starts[touching, None] + np.cumsum(widths)
        fits = (raw[ends - 1] > ord(" ")).all(axis=1)
        spans[touching[fits], : len(widths)] = np.stack((ends - widths, ends), axis=-1)[fits]
        counts[touching[fits]] = len(widths)
    return spans, counts


def _name_columns(count: int, header_has_phase_shift: bool, place: str) -> Tuple[str, ...]:
    if count < len(_COMMON_LABELS):
        raise InputError(
            f"{place}: the row has {count} values, and a FREALIGN parameter file has at least {len(_COMMON_LABELS)}. "
            "Check that it is the right file, and whole."
        )
    if count == 17 or (count == 16 and header_has_phase_shift):
        return (*_COMMON_LABELS, "PSHIFT", "OCC", "LOGP")
    return (*_COMMON_LABELS, "OCC", "LOGP") if 14 <= count <= 16 else _COMMON_LABELS
