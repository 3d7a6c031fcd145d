"""Each row of the manual's table of what changes the axis, on images that were changed in that way."""

import dataclasses
import re
from pathlib import Path

import mrcfile
import numpy as np
import pytest

import tiltvalidation as tv
from tiltvalidation.core.particles import Images
from tiltvalidation.io.images.mrc import write_stack

AXIS = 35
QUICK = tv.AlignOptions(sampling_deg=15, contrast="same")
FORMULAS = {"a + 180": AXIS + 180, "180 − a": 180 - AXIS, "−a": -AXIS, "90 − a": 90 - AXIS}
# The words that start a row, what is done to the images [y, x], and what becomes of the astigmatism's angle.
CHANGES = {
    "The untilted and tilted": (lambda images: images, lambda angle: angle),
    "Micrographs flipped in y": (lambda images: np.roll(images[:, ::-1], 1, 1), lambda angle: -angle),
    "Micrographs flipped in x": (lambda images: np.roll(images[:, :, ::-1], 1, 2), lambda angle: 180 - angle),
    "Micrographs transposed": (lambda images: images.transpose(0, 2, 1), lambda angle: 90 - angle),
    "Micrographs turned by 180": (lambda images: np.roll(images[:, ::-1, ::-1], 1, (1, 2)), lambda angle: angle),
}


def manual_rows():
    text = (Path(__file__).parents[2] / "docs/conventions.md").read_text(encoding="utf-8")
    table = text[text.index("| Change | The axis becomes |") :].split("\n\n")[0]
    return re.findall(r"^\| (.+) \| (.+) \|$", table, re.MULTILINE)[1:]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    options = tv.TiltImageOptions(n_pairs=16, tilt_deg=20, axis_deg=AXIS, snr=0.5, outlier_fraction=0)
    return tv.simulate_tilt_images(tmp_path_factory.mktemp("flips"), options)


@pytest.mark.parametrize(("row", "formula"), manual_rows())
def test_the_right_map_gives_the_axis_that_the_manual_says(row, formula, files, tmp_path):
    ((change, turn),) = (value for start, value in CHANGES.items() if row.startswith(start))
    aligned = []
    for path in (files.untilted, files.tilted):
        particles, stack = tv.read_particles(path, poses=False, images=True), tmp_path / f"{path.stem}.mrcs"
        write_stack(stack, np.ascontiguousarray(change(mrcfile.read(path.with_suffix(".mrcs")))), 5.0)
        changed = dataclasses.replace(
            particles,
            images=Images(np.full(particles.count, str(stack)), particles.images.indices),
            ctf=dataclasses.replace(particles.ctf, defocus_angle_deg=turn(particles.ctf.defocus_angle_deg)),
        )
        aligned.append(tv.align_particles(changed, files.map, QUICK, threads=1).particles)
    result = tv.validate_tilt(*aligned[:: -1 if "exchanged" in row else 1], tv.TiltOptions(20))
    assert abs((result.axis_deg - FORMULAS[formula] + 180) % 360 - 180) < 5
