"""Bytes to words, columns, numbers and hashes, without a Python loop over rows."""

import sys
from typing import Any, Callable, NamedTuple, Tuple

import numpy as np

WIDEST_NUMBER_BYTES = 32  # a double takes at most 24 characters
_SPACE, _NEWLINE = ord(" "), ord("\n")
_SHORT = 1 << 16  # the values of up to two characters


class Words(NamedTuple):
    """Where the lines and the words of a text are."""

    bounds: np.ndarray  # (lines + 1,), where each line starts, and then the text's length
    firsts: np.ndarray  # (lines,), the number of each line's first word
    counts: np.ndarray  # (lines,), words on each line
    spans: np.ndarray  # (words, 2), where each word starts and ends


def find_words(raw: np.ndarray) -> Words:
    """Split a uint8 array at blanks and control characters."""
    ink = np.zeros(len(raw) + 2, bool)
    np.greater(raw, _SPACE, out=ink[1:-1])
    edges = np.flatnonzero(ink[1:] != ink[:-1])
    bounds = np.concatenate(([0], np.flatnonzero(raw[:-1] == _NEWLINE) + 1, [len(raw)]))
    before = (np.searchsorted(edges, bounds) + 1) // 2
    return Words(bounds, before[:-1], before[1:] - before[:-1], edges.reshape(-1, 2))


def cut_cells(raw: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The stretches of the uint8 array `raw` at rising `starts`, as bytes of shape (n,)."""
    width = 8 * max(1, -(-int(lengths.max()) // 8))
    if starts[-1] + width > len(raw):
        raw = np.concatenate((raw, np.zeros(width, np.uint8)))
    cells = _windows(raw, width)[starts]
    masks = _windows(np.repeat(np.array([255, 0], np.uint8), width), width)[width - lengths]
    words = cells.view(np.uint64)
    words &= masks.view(np.uint64)
    return words.view(f"S{width}")


def _windows(raw: np.ndarray, width: int) -> np.ndarray:
    """A view whose item i is raw[i : i + width], so that one indexing copies whole values."""
    return np.ndarray((len(raw) - width + 1,), f"V{width}", raw, strides=(1,))


def split_cells(cells: np.ndarray, mark: bytes) -> Tuple[np.ndarray, np.ndarray]:
    """What stands before and after the first `mark` in each of the bytes (n,). Without one, all stands after."""
    raw, width = np.ascontiguousarray(cells).view(np.uint8), cells.itemsize
    starts = np.arange(len(cells)) * width
    before = (raw.reshape(-1, width) == ord(mark)).argmax(axis=1)
    skipped = before + (raw[starts + before] == ord(mark))
    return cut_cells(raw, starts, before), cut_cells(raw, starts + skipped, width - skipped)


def split_image_names(cells: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    """The stack and the index from 0 in names such as `000012@stack.mrcs`. A file named alone holds one image."""
    before, after = split_cells(cells, b"@")
    numbers = parse_numbers(np.where(before == b"", b"nan", before))
    is_numbered = np.abs(numbers) < 2**31 - 1
    stacks = after if is_numbered.all() else np.where(is_numbered, after, cells)
    return stacks, np.where(is_numbered, numbers, 1).astype(np.int32) - 1


def compact_cells(cells: np.ndarray) -> np.ndarray:
    """A column of bytes (n,) in the form in which a table holds it.

    A numpy array of bytes gives every row the width of its longest value. That suits numbers, but one long name would
    then cost gigabytes. So a wide column becomes an array of Python objects, in which a run of equal values is one.
    """
    return cells if cells.itemsize <= WIDEST_NUMBER_BYTES else _for_each_run(cells, lambda cell: cell)


def decode_cells(cells: np.ndarray) -> np.ndarray:
    """Bytes (n,) as an array of Python strings. Bytes that are not UTF-8 survive, so a path still names its file."""
    return _for_each_run(cells, lambda cell: sys.intern(cell.decode("utf-8", "surrogateescape")))


def _for_each_run(cells: np.ndarray, convert: Callable[[bytes], Any]) -> np.ndarray:
    """Converts once for each run of equal cells, since the names of micrographs and stacks come in long runs."""
    is_new = np.ones(len(cells), bool)
    is_new[1:] = cells[1:] != cells[:-1]
    return np.array([convert(cell) for cell in cells[is_new].tolist()], object)[np.cumsum(is_new) - 1]


def parse_numbers(cells: np.ndarray) -> np.ndarray:
    """Bytes (n,) as float64, with NaN for what is no number."""
    if cells.dtype == "S8" and len(cells) > _SHORT and (codes := cells.view(np.uint64)).max() < _SHORT:
        present = np.flatnonzero(np.bincount(codes.view(np.int64)))  # class numbers and the like are parsed once each
        values = np.empty(_SHORT)
        values[present] = parse_numbers(present.view("S8"))
        return values[codes.view(np.int64)]
    try:
        return cells.astype(np.float64)
    except ValueError:
        return np.array([_parse_one(cell) for cell in cells.tolist()])


def _parse_one(cell: bytes) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan


def hash_cells(cells: np.ndarray) -> np.ndarray:
    """A uint64 for each of the bytes (n,), which depends on the text alone and not on the array's width."""
    n_words = -(-cells.itemsize // 8)
    words = cells.astype(f"S{8 * n_words}", copy=False).view("<u8").reshape(-1, n_words)
    mixed = words * (np.arange(1, 2 * n_words, 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15))
    mixed ^= mixed >> np.uint64(32)
    mixed *= np.uint64(0xD6E8FEB86659FD93)
    mixed ^= mixed >> np.uint64(32)
    return np.einsum("ij->i", mixed)
