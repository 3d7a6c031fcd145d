"""Writes STAR files as RELION 3.1 lays them out."""

import re
from pathlib import Path
from typing import Any, BinaryIO, List, Mapping

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.io.output import AnyPath
from tiltvalidation.io.text.number_table import format_numbers

_ROWS_AT_ONCE = 4096
_NEEDS_QUOTES = re.compile(rb"""[\0- "']|^(?:$|[#_;]|data_|loop_)""")


def write_star(path: AnyPath, blocks: Mapping[str, Mapping[str, Any]]) -> None:
    """Write blocks, each a mapping from labels to columns or to single values. Names and labels have no prefix.

    A single value beside columns is repeated in every row.
    """
    with Path(path).open("wb") as stream:
        for name, columns in blocks.items():
            write_block(stream, name, columns)


def write_block(stream: BinaryIO, name: str, columns: Mapping[str, Any], version_line: bool = True) -> None:
    """Write one block. RELION takes a file without the version line for one from before 3.1."""
    stream.write(b"\n# version 30001\n" * version_line + f"\ndata_{name}\n\n".encode())
    arrays = np.broadcast_arrays(*columns.values())
    if all(array.ndim == 0 for array in arrays):
        for label, array in zip(columns, arrays):
            stream.write(f"_{label:40} ".encode() + _format_rows([array.reshape(1)]))
    else:
        stream.write(b"loop_\n" + "".join(f"_{label} #{i}\n" for i, label in enumerate(columns, 1)).encode())
        for start in range(0, len(arrays[0]), _ROWS_AT_ONCE):
            stream.write(_format_rows([array[start : start + _ROWS_AT_ONCE] for array in arrays]))
    stream.write(b" \n")


def _format_rows(columns: List[np.ndarray]) -> bytes:
    blank = np.full((len(columns[0]), 1), ord(" "), np.uint8)
    characters = np.hstack([part for column in columns for part in (_format(column), blank)])
    characters[:, -1] = ord("\n")
    return characters.tobytes().translate(None, b"\0")


def _format(values: np.ndarray) -> np.ndarray:
    """Each value's characters, shape (n, width), with zero bytes as padding."""
    if values.dtype.kind in "biu":
        return format_numbers(values, 0).T
    if values.dtype.kind == "f":
        is_plain = (values == 0) | ((np.abs(values) >= 1e-3) & (np.abs(values) < 1e12))
        others = np.zeros(len(values), "S16")
        others[~is_plain] = [b"%.6e" % value for value in values[~is_plain].tolist()]
        return np.hstack([format_numbers(np.where(is_plain, values, np.nan), 6).T, _characters(others)])
    texts = values.tolist()
    spelling = {
        text: _quote(text if isinstance(text, bytes) else text.encode("utf-8", "surrogateescape"))
        for text in set(texts)
    }
    return _characters(np.array([spelling[text] for text in texts]))


def _characters(texts: np.ndarray) -> np.ndarray:
    return texts.view(np.uint8).reshape(len(texts), -1)


def _quote(text: bytes) -> bytes:
    if not _NEEDS_QUOTES.search(text):
        return text
    for mark in (b'"', b"'"):
        if not re.search(rb"%s[\0- ]|[\0\n\r]" % mark, text):
            return mark + text + mark
    raise InputError(f"{text!r} cannot be written to a STAR file: remove its line breaks or quotation marks.")
