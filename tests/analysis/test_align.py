"""Accuracy is tested on images that RELION projected, so its conventions are tested too."""

import dataclasses

import mrcfile
import numpy as np
import pytest
from scipy import ndimage

from benchmarks.alignment_data import errors, filtered
from tests.analysis.relion_images import project, relion, store
from tiltvalidation.analysis.align import align_particles
from tiltvalidation.analysis.results import load_result, write_result_files
from tiltvalidation.core.density import DensityMap
from tiltvalidation.core.matching.options import AlignOptions
from tiltvalidation.core.matching.phantom import phantom_blobs, phantom_map
from tiltvalidation.core.particles import Images
from tiltvalidation.io.images.mrc import write_stack
from tiltvalidation.io.particles import write_particles

pytestmark = pytest.mark.relion

MAP = phantom_map(phantom_blobs())


def assert_accurate(truth, density=MAP, limit_deg=2.5, **options):
    alignment = align_particles(truth, density, AlignOptions(**options), threads=1)
    median_deg, lost, shift_angstrom = errors(alignment.particles, truth, options.get("symmetry", "C1"))
    assert median_deg < limit_deg
    assert lost < 0.05
    assert shift_angstrom < 1.5
    return alignment


@pytest.fixture(scope="module")
def projected(tmp_path_factory):
    return project(tmp_path_factory.mktemp("projected"), MAP)


@pytest.mark.parametrize(
    ("flags", "ctf"),
    [
        (["--ctf"], {"defocus_u_angstrom": 90e3, "defocus_v_angstrom": 15e3, "defocus_angle_deg": 60}),
        (["--ctf"], {"defocus_u_angstrom": 60e3, "defocus_v_angstrom": 60e3, "phase_shift_deg": 80}),
        (["--ctf", "--ctf_phase_flip"], {"defocus_u_angstrom": 150e3, "defocus_v_angstrom": 150e3, "phase_flipped": 1}),
        ([], {}),
    ],
    ids=["astigmatism", "phase plate", "phase-flipped", "no CTF"],
)
def test_each_kind_of_ctf_is_modelled_as_relion_applies_it(tmp_path, flags, ctf):
    truth = store(*project(tmp_path, MAP, flags=flags, **ctf), snr=0.3)
    alignment = assert_accurate(truth)
    assert alignment.summary.notes == ["no_ctf"] * (not flags)
    assert alignment.summary.resolution_angstrom < 22  # beyond the first zero, where a wrong CTF would end the signal


def test_the_ctf_can_be_declared_phase_flipped(tmp_path):
    far = {"defocus_u_angstrom": 250e3, "defocus_v_angstrom": 250e3}
    truth = store(*project(tmp_path, MAP, flags=["--ctf", "--ctf_phase_flip"], **far), snr=0.3)
    declared = assert_accurate(truth, ctf="phase_flipped")
    assert declared.summary.signal > 1.1 * align_particles(truth, MAP).summary.signal


def test_coloured_noise_is_whitened(projected):
    assert_accurate(store(*projected, noise_filter=lambda length: 0.5 + 12 * np.exp(-120 * length)))


def test_inverted_contrast_and_any_grey_scale_are_found(projected):
    truth = store(*projected)
    plain = align_particles(truth, MAP)
    images = mrcfile.read(truth.images.stacks[0])
    write_stack(truth.images.stacks[0], 900 - images * np.geomspace(1, 100, len(images))[:, None, None], 5.0)

    inverted = assert_accurate(truth, dataclasses.replace(MAP, data=1e-4 * MAP.data + 0.01))

    assert (plain.summary.contrast, inverted.summary.contrast) == ("same", "inverted")
    assert inverted.summary.notes == ["contrast_inverted"]
    assert errors(inverted.particles, plain.particles)[0] < 0.1


def test_ramps_across_the_images_do_no_harm(projected):
    images, truth = projected
    slopes = np.random.default_rng(0).normal(0, 6 * images.std(), (2, len(images), 1, 1))
    line = np.linspace(-1, 1, images.shape[-1])
    ramped = images + slopes[0] * line + slopes[1] * line[:, None]
    assert_accurate(store(ramped, truth, snr=0.15 * ramped.var() / images.var()))


@pytest.mark.parametrize("b_factor", [-1200, 3000])
def test_a_sharpened_or_blurred_map_aligns_as_well_as_the_plain_one(projected, b_factor):
    truth = store(*projected)
    plain_deg = errors(align_particles(truth, MAP).particles, truth)[0]
    assert_accurate(truth, filtered(MAP, lambda length: np.exp(-b_factor * length**2 / 4)), limit_deg=1.15 * plain_deg)


def test_odd_boxes_of_images_and_map_keep_their_centre(projected):
    images, truth = projected
    assert_accurate(store(images[:, 1:, 1:], truth), DensityMap(MAP.data[2:-1, 2:-1, 2:-1], 5.0))


def test_a_map_of_another_box_and_pixel_size_fits(projected):
    finer = ndimage.affine_transform(MAP.data, 0.7 * np.eye(3), offset=24 - 0.7 * 45, output_shape=(90,) * 3)
    assert_accurate(store(*projected), DensityMap(finer, 3.5))


def test_images_of_two_pixel_sizes_share_one_alignment(tmp_path, projected):
    larger = DensityMap(phantom_map(phantom_blobs() / 1.1).data, 5.5)
    images, truth = project(tmp_path, larger)
    images[::2], truth.pixel_angstrom[::2] = projected[0][::2], 5.0
    truth.origins_angstrom[::2] = projected[1].origins_angstrom[::2]
    assert_accurate(store(images, truth))


def test_a_small_particle_far_from_the_middle_of_a_large_box_is_found(projected):
    images, truth = projected
    shifts = np.random.default_rng(0).choice([-12, 12], (len(images), 2))
    padded = np.pad(images, ((0, 0), (40, 40), (40, 40)))
    moved = np.array([np.roll(image, shift[::-1], (0, 1)) for image, shift in zip(padded, shifts)])
    truth = dataclasses.replace(truth, origins_angstrom=truth.origins_angstrom - 5.0 * shifts)
    assert_accurate(store(moved, truth, snr=0.15 * (48 / 128) ** 2))


def test_origins_refer_to_the_box_of_an_off_centre_map(tmp_path):
    density = phantom_map(0.7 * phantom_blobs() + [25, -15, 10])
    alignment = assert_accurate(store(*project(tmp_path, density), snr=0.3), density)
    assert alignment.summary.notes == ["map_off_centre"]


@pytest.mark.parametrize("symmetry", ["C3", "D2", "T", "I"])
def test_symmetric_particles_are_found_from_one_asymmetric_unit(tmp_path, symmetry):
    density = phantom_map(phantom_blobs(1, symmetry))
    assert_accurate(store(*project(tmp_path, density), snr=0.3), density, symmetry=symmetry)


def test_noiseless_images_are_aligned_to_a_fraction_of_a_degree(projected):
    assert_accurate(store(*projected, snr=1e8), limit_deg=0.2)


def test_stated_settings_are_used(projected):
    stated = {"diameter_angstrom": 200.0, "resolution_angstrom": 20.0, "sampling_deg": 8.0}
    summary = assert_accurate(store(*projected), contrast="same", **stated).summary
    assert {name: getattr(summary, name) for name in stated} == pytest.approx(stated, rel=0.1)


def test_one_image_can_be_aligned(projected):
    truth = store(*projected, snr=1).take(np.arange(1))
    assert_accurate(truth)


def test_a_blank_image_does_not_disturb_the_others(projected):
    truth = store(*projected)
    images = mrcfile.read(truth.images.stacks[0])
    write_stack(truth.images.stacks[0], images * (np.arange(len(images)) != 5)[:, None, None], 5.0)
    assert np.isfinite(assert_accurate(truth).scores).all()


def test_relion_reconstructs_the_map_from_the_written_particles(tmp_path):
    truth = store(*project(tmp_path, MAP, 300), snr=0.3)
    order = np.random.default_rng(0).permutation(300)
    shuffled = dataclasses.replace(truth.take(order), rotations=None, origins_angstrom=None)
    write_particles(tmp_path / "in.star", shuffled, extra={"rlnAutopickFigureOfMerit": order})
    (tmp_path / "out").mkdir()

    write_result_files(align_particles(tmp_path / "in.star", MAP), tmp_path / "out", {})

    relion("relion_reconstruct", "--i", "out/particles.star", "--o", "again.mrc", "--ctf", cwd=tmp_path)
    again = filtered(DensityMap(mrcfile.read(tmp_path / "again.mrc"), 5.0), lambda length: length < 1 / 18)
    assert np.corrcoef(again.data.ravel(), MAP.data.ravel())[0, 1] > 0.9
    assert "rlnAutopickFigureOfMerit" in (tmp_path / "out/particles.star").read_text()
    assert isinstance(load_result(tmp_path / "out").particles.images, Images)
