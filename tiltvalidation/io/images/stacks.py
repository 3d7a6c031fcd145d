"""Particle images in MRC and SPIDER stacks, checked up front and read in batches."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Dict, List, Optional, Sequence, Tuple

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.particles import Particles
from tiltvalidation.io.files import TruncatedError, open_input
from tiltvalidation.io.images.layout import ImageLayout, read_layout, strip_format


@dataclass(frozen=True)
class ImageStacks:
    """The images of a set of particles. No file stays open, so threads can share it and processes can be sent it."""

    layouts: Tuple[ImageLayout, ...]
    stack_numbers: np.ndarray  # (n,), into `layouts`
    indices: np.ndarray  # (n,), from 0

    @property
    def box_px(self) -> int:
        return self.layouts[0].shape[2]

    @property
    def pixel_angstrom(self) -> Optional[float]:
        """The pixel size in the first stack's header. Many programs leave 1 there, so the particles' own is better."""
        return self.layouts[0].pixel_angstrom

    def read(self, rows: np.ndarray) -> np.ndarray:
        """The images of these particles: float32, shape (len(rows), box, box), indexed [y, x]."""
        images = np.empty((len(rows), self.box_px, self.box_px), np.float32)
        stack_numbers, indices = self.stack_numbers[rows], self.indices[rows]
        for number in np.unique(stack_numbers):
            layout = self.layouts[number]
            with open_input(layout.path) as stream:
                for place in np.flatnonzero(stack_numbers == number):
                    stream.seek(layout.section_offset(int(indices[place])))
                    images[place] = _decode(stream.read(layout.section_bytes), layout, indices[place])
        return images


def open_stacks(particles: Particles) -> ImageStacks:
    """Find every stack, and refuse at once one that is missing, truncated, too short or of another box size."""
    if particles.images is None or not particles.count:
        raise InputError(f"{particles.source} names no images: give a particle file that does.")
    names, stack_numbers = np.unique(particles.images.stacks, return_inverse=True)
    layouts = tuple(read_layout(find_file(name, particles.source)) for name in names.tolist())
    _check_distinct(names.tolist(), layouts, particles.source)
    for layout in layouts:
        _check_shape(layout, layouts[0])
    indices, counts = particles.images.indices, np.array([layout.shape[0] for layout in layouts])[stack_numbers]
    absent = (indices < 0) | (indices >= counts)
    if absent.any():
        row = absent.argmax()
        raise InputError(
            f"{particles.source} asks for image {indices[row] + 1} of {layouts[stack_numbers[row]].path}, "
            f"which holds {counts[row]}: give the stack that was extracted with this particle file."
        )
    return ImageStacks(layouts, stack_numbers, indices)


def find_file(name: str, source: str) -> Path:
    """The file that the file `source` calls `name`.

    RELION's paths start at the project folder, which is the working directory or another folder above `source`.
    A working directory that does not hold `source` may be another project, so it comes after those.
    """
    path, here = strip_format(name), Path(os.path.abspath(source))  # noqa: PTH100 (drops `..`, keeps links)
    above = [*here.parents, *Path(os.path.realpath(here)).parents]
    folders = [Path.cwd(), *above] if Path.cwd() in above else [*above, Path.cwd()]
    for candidate in [*(folder / path for folder in folders), here.parent / path.name]:
        if os.path.isfile(candidate):  # noqa: PTH113 (Path.is_file raises for a name too long or a closed folder)
            return candidate
    raise InputError(
        f"{source} names {path}, which is not in the working directory, nor beside or above that file: "
        "run from the project folder, or restore the missing file."
    )


def _check_distinct(names: List[str], layouts: Sequence[ImageLayout], source: str) -> None:
    """Stacks of one name in several folders must not all be taken for the one that lies beside the particle file."""
    seen: Dict[Path, Path] = {}
    for name, layout in zip(map(strip_format, names), layouts):
        other = seen.setdefault(layout.path, name)
        if any(mine != theirs for mine, theirs in zip(reversed(name.parts), reversed(other.parts))):
            raise InputError(
                f"{source} names both {other} and {name}, and only {layout.path} was found for the two: "
                "run from the project folder, or restore their folders."
            )


def _check_shape(layout: ImageLayout, first: ImageLayout) -> None:
    _, height, width = layout.shape
    if height != width:
        raise InputError(f"{layout.path} holds images of {width} by {height} pixels: extract square ones.")
    if sorted(layout.axes) == [1, 2, 3] and layout.axes != (3, 2, 1):
        raise InputError(f"{layout.path} has its axes in the order {layout.axes[::-1]}: save it with x first, then y.")
    if width != first.shape[2]:
        raise InputError(
            f"{layout.path} has a box of {width} pixels, and {first.path} one of {first.shape[2]}: "
            "extract all particles with one box size."
        )


def _decode(raw: bytes, layout: ImageLayout, index: int) -> np.ndarray:
    if len(raw) < layout.section_bytes:
        raise TruncatedError(f"{layout.path} now ends before image {index + 1}: restore the stack and run again.")
    image = np.frombuffer(raw, layout.dtype).reshape(layout.shape[1:])
    if not np.isfinite(image).all():
        raise InputError(f"Image {index + 1} of {layout.path} holds NaN or infinite values: remove that particle.")
    return image
