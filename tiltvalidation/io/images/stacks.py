"""Particle images in MRC and SPIDER stacks, checked up front and read in batches."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Dict, List, Optional, Sequence, Tuple

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.particles import Particles, number_names
from tiltvalidation.io.files import TruncatedError, open_input
from tiltvalidation.io.images.layout import ImageLayout, read_layout, strip_format

# Calibration changes a pixel size by a few percent, and the gentlest binning in use by a third.
_PIXEL_TOLERANCE = 0.2


@dataclass(frozen=True)
class ImageStacks:
    """The images of a set of particles. No file stays open, so threads can share it and processes can be sent it."""

    layouts: Tuple[ImageLayout, ...]
    stack_numbers: np.ndarray  # (n,), into `layouts`
    indices: np.ndarray  # (n,), from 0

    @property
    def boxes_px(self) -> np.ndarray:
        """The width of each particle's image, shape (n,). Optics groups may differ in it."""
        return np.array([layout.shape[2] for layout in self.layouts])[self.stack_numbers]

    @property
    def box_px(self) -> int:
        """The width of the images, for work that needs them all to have the same."""
        return _common_box(self.layouts)

    @property
    def pixel_angstrom(self) -> Optional[float]:
        """The pixel size in the first stack's header. Many programs leave 1 there, so the particles' own is better."""
        return self.layouts[0].pixel_angstrom

    def read(self, rows: np.ndarray) -> np.ndarray:
        """The images of particles that share a box size: float32, shape (len(rows), box, box), indexed [y, x]."""
        stack_numbers, indices = self.stack_numbers[rows], self.indices[rows]
        needed = np.unique(stack_numbers).tolist()
        box = _common_box([self.layouts[number] for number in needed or [0]])
        images = np.empty((len(rows), box, box), np.float32)
        for number in needed:
            layout = self.layouts[number]
            with open_input(layout.path) as stream:
                for place in np.flatnonzero(stack_numbers == number):
                    stream.seek(layout.section_offset(int(indices[place])))
                    images[place] = _decode(stream.read(layout.section_bytes), layout, indices[place])
        return images


def open_stacks(particles: Particles) -> ImageStacks:
    """Find the stacks of these particles, and refuse one that is missing, too short or not as the particle file says.

    Only headers are read. To work on a sample of a large set, pass `particles.take(rows)`: no other stack is touched.
    """
    if particles.images is None or not particles.count:
        raise InputError(f"{particles.source} names no images: give a particle file that does.")
    names, stack_numbers = number_names(particles.images.stacks)
    layouts = tuple(read_layout(find_file(name, particles.source)) for name in names.tolist())
    _check_distinct(names.tolist(), layouts, particles.source)
    for layout in layouts:
        _check_shape(layout)
    indices, counts = particles.images.indices, np.array([layout.shape[0] for layout in layouts])[stack_numbers]
    absent = (indices < 0) | (indices >= counts)
    if absent.any():
        row = absent.argmax()
        raise InputError(
            f"{particles.source} asks for image {indices[row] + 1} of {layouts[stack_numbers[row]].path}, "
            f"which holds {counts[row]}: give the stack that was extracted with this particle file."
        )
    stacks = ImageStacks(layouts, stack_numbers, indices)
    if not particles.pixel_confirmed:
        _check_optics(particles, particles.images.box_px, stacks)
    return stacks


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


def _check_shape(layout: ImageLayout) -> None:
    _, height, width = layout.shape
    if layout.is_compressed:
        raise InputError(f"{layout.path} is compressed, so single images cannot be read from it: decompress it.")
    if height != width:
        raise InputError(f"{layout.path} holds images of {width} by {height} pixels: extract square ones.")
    if sorted(layout.axes) == [1, 2, 3] and layout.axes != (3, 2, 1):
        raise InputError(f"{layout.path} has its axes in the order {layout.axes[::-1]}: save it with x first, then y.")


def _check_optics(particles: Particles, stated_boxes: Optional[np.ndarray], stacks: ImageStacks) -> None:
    """Refuse a particle file that describes other images, as after binning the stacks without updating the file."""
    boxes, stated_pixels = stacks.boxes_px, particles.pixel_angstrom
    pixels = np.array([layout.pixel_angstrom or 1.0 for layout in stacks.layouts])[stacks.stack_numbers]
    is_known = pixels != 1  # programs that do not know the pixel size write 0 or 1
    differs = np.zeros(len(boxes), bool) if stated_boxes is None else (stated_boxes > 0) & (stated_boxes != boxes)
    if stated_pixels is not None:
        differs |= is_known & (np.abs(np.log(stated_pixels / pixels)) > np.log1p(_PIXEL_TOLERANCE))
    if differs.any():
        row = differs.argmax()
        stated = _size(*(None if values is None else values[row] for values in (stated_boxes, stated_pixels)))
        raise InputError(
            f"{particles.source} describes images of {stated}, but {stacks.layouts[stacks.stack_numbers[row]].path} "
            f"holds images of {_size(boxes[row], pixels[row] if is_known[row] else None)}: give the stacks that were "
            "extracted with this file, correct its optics, or state the images' true pixel size."
        )


def _size(box_px: Optional[int], pixel_angstrom: Optional[float]) -> str:
    parts = [f"{box_px} pixels"] if box_px else []
    return " at ".join([*parts, f"{pixel_angstrom:.4g} A per pixel"] if pixel_angstrom else parts)


def _common_box(layouts: Sequence[ImageLayout]) -> int:
    first = layouts[0]
    for layout in layouts:
        if layout.shape[2] != first.shape[2]:
            raise InputError(
                f"{layout.path} has a box of {layout.shape[2]} pixels, and {first.path} one of {first.shape[2]}: "
                "extract all particles with one box size."
            )
    return first.shape[2]


def _decode(raw: bytes, layout: ImageLayout, index: int) -> np.ndarray:
    if len(raw) < layout.section_bytes:
        raise TruncatedError(f"{layout.path} now ends before image {index + 1}: restore the stack and run again.")
    image = np.frombuffer(raw, layout.dtype).reshape(layout.shape[1:])
    if not np.isfinite(image).all():
        raise InputError(f"Image {index + 1} of {layout.path} holds NaN or infinite values: remove that particle.")
    return image
