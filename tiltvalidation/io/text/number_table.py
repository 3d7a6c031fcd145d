"""Writes a CSV file of numbers, a million rows in a fraction of a second."""

from pathlib import Path
from typing import Mapping

import numpy as np

_ROWS_AT_ONCE = 1 << 15


def write_number_table(path: Path, columns: Mapping[str, np.ndarray], decimals: int = 3) -> None:
    """Booleans are written as 0 and 1, and floats as `format_numbers` gives them."""
    with path.open("wb") as stream:
        stream.write(",".join(columns).encode() + b"\n")
        for start in range(0, len(next(iter(columns.values()))), _ROWS_AT_ONCE):
            cells = [format_numbers(values[start : start + _ROWS_AT_ONCE], decimals) for values in columns.values()]
            comma = np.full((1, cells[0].shape[1]), ord(","), np.uint8)
            characters = np.vstack([part for cell in cells for part in (cell, comma)])
            characters[-1] = ord("\n")
            stream.write(characters.T.tobytes().translate(None, b"\0"))


def format_numbers(values: np.ndarray, decimals: int) -> np.ndarray:
    """The characters (width, n) of n numbers, with zero bytes wherever one is shorter than the longest.

    Floats are rounded to `decimals`, lose their trailing zeros, and must have under 19 digits then. What is not
    finite has no characters.
    """
    decimals = decimals if values.dtype.kind == "f" else 0
    finite = np.isfinite(values)
    scaled = np.rint(np.where(finite, values, 0) * np.float64(10**decimals)) if values.dtype.kind == "f" else values
    rest = np.abs(scaled.astype(np.int64))
    rest = rest.astype(np.min_scalar_type(rest.max()))
    characters, has_fraction = [], np.zeros(len(values), bool)
    for place in range(-decimals, max(len(str(rest.max())) - decimals, 1)):
        above = rest // 10
        digit = (rest - 10 * above).astype(np.uint8)
        if place < 0:
            has_fraction |= digit > 0
        elif place == 0 and decimals:
            characters.append(has_fraction * np.uint8(ord(".")))
        shown = has_fraction if place < 0 else finite if place == 0 else rest > 0
        characters.append((digit + np.uint8(ord("0"))) * shown)
        rest = above
    return np.array([(scaled < 0) * np.uint8(ord("-")), *characters[::-1]])
