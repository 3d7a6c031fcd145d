import dataclasses
import pickle
import subprocess

import numpy as np
import pytest

from tests.io import programs
from tests.io.programs import PARTICLE_WRITERS, loop, relion_matrix, save, tilt_pairs
from tiltvalidation.analysis.tilt.angles import validate_tilt
from tiltvalidation.core.density import DensityMap
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.geometry import symmetry_operators
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.io.files import TruncatedError
from tiltvalidation.io.frealign.particles import read_parameters, split_parameters
from tiltvalidation.io.images.mrc import read_map, write_map, write_stack
from tiltvalidation.io.particles import read_particles, write_particles
from tiltvalidation.io.star.read import read_star

MATRICES = tilt_pairs()[0]
ANGLES = "rlnAngleRot rlnAngleTilt rlnAnglePsi"
OPTICS = "rlnOpticsGroup rlnImagePixelSize rlnVoltage rlnSphericalAberration rlnAmplitudeContrast"


@pytest.fixture
def read(tmp_path):
    return lambda content, name="a.star", **options: read_particles(save(tmp_path / name, content), **options)


def validate(folder, name, pairs, **options):
    paths = [save(folder / half / name, PARTICLE_WRITERS[name](matrices)) for half, matrices in zip("ut", pairs)]
    return validate_tilt(*paths, TiltOptions(10, 35, **options))


@pytest.mark.parametrize("name", PARTICLE_WRITERS)
def test_every_format_gives_the_same_orientations(read, name):
    assert read(PARTICLE_WRITERS[name](MATRICES), name).rotations == pytest.approx(MATRICES, abs=3e-4)


@pytest.mark.parametrize("name", PARTICLE_WRITERS)
def test_every_format_gives_the_same_tilt_axis_and_hand(tmp_path, name):
    pairs = tilt_pairs()
    expected, found = (validate(tmp_path, one, pairs) for one in ("new.star", name))
    assert found.verdict == "validated"
    assert (found.tilt_deg, found.axis_deg) == pytest.approx((expected.tilt_deg, expected.axis_deg), abs=0.02)
    mirror = np.diag([1, 1, -1])
    assert validate(tmp_path, name, [mirror @ half @ mirror for half in pairs]).verdict == "opposite_hand"


@pytest.mark.parametrize(
    ("name", "typed", "setting"),
    [
        ("images.xmd", "D7", "D7"),
        ("frealign.par", "I", "I1"),
        ("cistem.star", "T", "T222"),
        ("particles.cs", "D7", "D7y"),
        ("particles.cs", "I", "I1"),
        ("ptcls.lst", "icos", "I4"),
        ("ptcls.lst", "T", "Tz3r"),
    ],
)
def test_each_program_keeps_its_own_symmetry_setting(tmp_path, name, typed, setting):
    result = validate(tmp_path, name, tilt_pairs(operators=symmetry_operators(setting)), symmetry=typed)
    assert result.verdict == "validated"
    assert result.outlier_fraction < 0.05
    assert (result.tilt_deg, result.axis_deg) == pytest.approx((10, 35), abs=2)


@pytest.mark.parametrize("name", PARTICLE_WRITERS)
def test_a_format_is_known_by_its_content(read, name):
    assert read(PARTICLE_WRITERS[name](MATRICES), "renamed.txt").count == len(MATRICES)


@pytest.mark.parametrize("name", ["new.star", "frealign.par", "cistem.star", "particles.cs", "ptcls.lst"])
def test_stack_positions_and_uids_are_not_ids(read, name):
    assert read(PARTICLE_WRITERS[name](MATRICES), name).ids is None


@pytest.mark.parametrize("name", PARTICLE_WRITERS)
def test_a_file_cut_inside_a_row_is_refused(read, name):
    content = PARTICLE_WRITERS[name](MATRICES).split(b"C  Total")[0].rstrip()
    with pytest.raises(InputError, match=f"{name}.*(cut short|ends inside|not a whole)"):
        read(content[:-25], name)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            loop("", ANGLES, ["0 0 10", "0 0 20"]),
            r"2D alignments only \(rlnAngleRot and rlnAngleTilt are 0.*3D refinement",
        ),
        (loop("", "rlnAnglePsi", ["10"]), "2D alignments only"),
        (loop("", "anglePsi flip", ["10 1"]), "2D alignments only.*angleRot"),
        (loop("", "rlnImageName", ["1@a.mrcs"]), "holds no alignments.*give a map"),
        (loop("", ANGLES, ["1 2 3", "1 NaN 3"]), "line 9: rlnAngleTilt is 'NaN'.*remove the row"),
        (loop("", ANGLES, ["1 2 1e300"]), "line 8: rlnAnglePsi is '1e300'"),
        (loop("", ANGLES, ["1 2 3"]) * 2, "more than one table in data_: join"),
        (loop("", ANGLES, []), "holds no particles"),
        (b"#LSX\n#\n# 20\n0\ta.hdf\n", "line 4: the particle holds no alignment"),
        (programs.eman2(MATRICES[:2]).replace(b'"[', b'"[9'), "line 4: xform.projection is (not a rotation|damaged)"),
        (programs.cryosparc(MATRICES * np.nan), "particle 1: alignments3D/pose"),
        (programs.npy(np.zeros(3)), "holds no particles"),
        (b"tilt,axis\n10,35\n", "is not a particle file"),
    ],
    ids=range(13),
)
def test_unusable_orientations_are_refused_with_a_remedy(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, "particles")


def test_poses_are_optional_on_request_but_never_bad(read):
    assert read(loop("", ANGLES, ["0 0 10"]), poses=None).rotations is None
    assert read(loop("", ANGLES, ["5 5 10"]), poses=None).rotations.shape == (1, 3, 3)
    with pytest.raises(InputError, match="nan"):
        read(loop("", ANGLES, ["5 nan 10"]), poses=None)


def test_a_pickle_in_a_cryosparc_file_is_never_loaded(read, monkeypatch):
    content = programs.npy(np.array([(print,)], [("alignments3D/pose", object)]))
    monkeypatch.setattr(pickle, "load", pytest.fail)
    with pytest.raises(InputError, match="not a whole cryoSPARC file"):
        read(content, "a.cs")


def test_optics_groups_are_matched_by_number(read):
    optics = loop("optics", OPTICS + " rlnCtfDataArePhaseFlipped", ["7 2.0 200 2.0 0.1 1", "3 1.0 300 2.7 0.07 0"])
    labels = (
        "rlnImageName rlnOpticsGroup rlnDefocusU rlnPhaseShift rlnOriginXAngst rlnOriginYAngst rlnCtfImage rlnImageId"
    )
    rows = ["5@a.mrcs 3 9000 90 1 2 psd.ctf:mrc 11", "me@lab/b.mrc 7 8000 45 3 4 psd.ctf:mrc 12"]
    particles = read(optics + loop("particles", labels, rows), poses=False, images=True)
    assert particles.pixel_angstrom.tolist() == [1, 2]
    assert particles.origins_angstrom.tolist() == [[1, 2], [3, 4]]
    assert particles.ids.tolist() == [11, 12]
    assert (particles.images.stacks.tolist(), particles.images.indices.tolist()) == (["a.mrcs", "me@lab/b.mrc"], [4, 0])
    assert [values.tolist() for values in vars(particles.ctf).values() if values is not None] == [
        *([9000, 8000], [9000, 8000], [0, 0], [300, 200], [2.7, 2.0], [0.07, 0.1], [90, 45], [False, True])
    ]
    with pytest.raises(InputError, match="rlnOpticsGroup is '7', not a group of the optics table"):
        read(optics.replace("7 2.0", "8 2.0") + loop("particles", labels, rows), poses=False, images=True)


def test_old_relion_files_give_pixel_size_and_origins_in_angstrom(read):
    labels = "rlnImageName rlnDetectorPixelSize rlnMagnification rlnOriginX rlnOriginY"
    particles = read(loop("", labels, ["1@a.mrcs 14 70000 3 -1"]), poses=False, images=True)
    assert (particles.pixel_angstrom.tolist(), particles.origins_angstrom.tolist()) == ([2], [[6, -2]])
    assert particles.ctf is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (loop("", "rlnImageName rlnDefocusU", ["1@a.mrcs 9000"]), "a defocus but no rlnVoltage"),
        (loop("", "rlnImageName rlnImageDimensionality", ["a.mrc 3"]), "subtomograms"),
        (loop("noname", "image ctfModel", ["1@a.stk a.ctfparam"]), "keeps its CTF in other files"),
        (programs.frealign(MATRICES), "does not name the particles' images"),
    ],
    ids=range(4),
)
def test_images_that_cannot_be_aligned_rightly_are_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, "particles", poses=False, images=True)


def test_a_subtomogram_is_turned_by_its_own_angles_too(read):
    labels = f"{ANGLES} rlnTomoSubtomogramRot rlnTomoSubtomogramTilt rlnTomoSubtomogramPsi"
    expected = relion_matrix(40, 50, 60) @ relion_matrix(10, 20, 30)
    assert read(loop("particles", labels, ["10 20 30 40 50 60"])).rotations[0] == pytest.approx(expected)


def test_disabled_xmipp_rows_are_left_out_without_shifting_partners(read):
    rows = ["1 1 2 3", "-1 nan 0 0", "1 4 5 6"]
    assert read(loop("noname", "enabled angleRot angleTilt anglePsi", rows)).ids.tolist() == [1, 3]


def test_xmipp_shifts_are_mirrored_with_the_image(read):
    text = loop(
        "noname", "image anglePsi shiftX shiftY flip samplingRate", ["1@a.stk 0 1 2 0 1.5", "2@a.stk 0 1 2 1 1.5"]
    )
    assert read(text, poses=False, images=True).origins_angstrom.tolist() == [[1.5, 3], [-1.5, 3]]


@pytest.mark.parametrize("phase_shift", [np.pi / 2, 90])
def test_cistem_images_have_relions_signs_and_units(read, phase_shift):
    particles = read(programs.cistem(MATRICES[:2], phase_shift), images=True)
    assert particles.origins_angstrom[0].tolist() == [-3, 4.5]
    assert particles.ctf.phase_shift_deg == pytest.approx(90, abs=0.1)
    assert (particles.images.stacks[1], particles.images.indices[1]) == ("my stack.mrc", 1)
    assert particles.micrographs is None


@pytest.mark.parametrize("layout", programs.PAR_LAYOUTS)
@pytest.mark.parametrize("touching", [False, True])
def test_every_parameter_layout_is_read_even_where_fields_touch(tmp_path, layout, touching):
    film = 123456 if touching else 12
    path = save(tmp_path / "a.par", programs.frealign(MATRICES, layout, x=-1234.56 if touching else 1, film=film))
    particles, table = read_particles(path), read_parameters(path)
    assert particles.rotations == pytest.approx(MATRICES, abs=3e-4)
    assert set(particles.micrographs) == {str(film)}
    assert table.integers("POSITION").tolist() == list(range(1, 61))
    if layout.startswith("8"):
        assert "OCC" not in table
    else:
        assert (set(table.numbers("OCC")), set(table.numbers("LOGP"))) == ({62.5}, {-12345})


def test_a_parameter_file_that_a_script_rewrote_is_read_by_its_blanks(read):
    lines = programs.frealign(MATRICES).splitlines()
    rewritten = b"\r\n".join(b"\t".join(line.split()) for line in lines)
    assert read(rewritten, "a.par").rotations == pytest.approx(MATRICES, abs=3e-4)


def test_a_long_parameter_file_reports_the_line_of_a_fault(read):
    lines = programs.frealign(MATRICES).splitlines(keepends=True)[2:-1] * 100
    with pytest.raises(InputError, match="line 5001: the row has 15 values, but the table has 16"):
        read(b"".join([*lines[:5000], lines[5000][7:], *lines[5001:]]), "a.par")
    with pytest.raises(TruncatedError, match="line 6000"):
        read(b"".join(lines)[:-40], "a.par")


@pytest.mark.parametrize("name", ["frealign.par", "cistem.star"])
def test_a_class_file_is_split_with_its_comments(tmp_path, name):
    source, target = save(tmp_path / name, PARTICLE_WRITERS[name](MATRICES)), tmp_path / f"part_{name}"
    split_parameters(source, {target: np.arange(60) % 30 == 4})
    table = read_parameters(target)
    assert (table.integers("POSITION").tolist(), table.numbers("OCC").tolist()) == ([5, 35], [62.5, 62.5])
    assert len(source.read_text().splitlines()) - len(target.read_text().splitlines()) == 58


REAL_PARTICLES = {  # count, pixel size, first angles
    "FinalRefinement-OriginalParticles-PfCRT.star": (5, 1.035, (16.093530, 86.352776, 98.225690)),
    "relion31.6opticsgroups.star": (139, 1.25, None),
    "relion31.v2.star": (5, 2.806, None),
    "relion5.star": (17, 0.89, None),
    "relion5_tomo_it025_data.star": (10, None, None),
    "nma.star": (3, None, (-96.153255, 243.098777, -180.009437)),
    "frealign8_atp_synthase.par": (50, None, (236.063, 78.603, 50.0)),
    "cryosparc_P12_J24_001_particles.cs": (2019, 2.95, None),
}


@pytest.mark.parametrize("name", REAL_PARTICLES)
def test_real_particle_files_are_read(shared, name):
    count, pixel, angles = REAL_PARTICLES[name]
    particles = read_particles(shared / "data/formats" / name, images=bool(pixel))
    assert particles.rotations.shape == (count, 3, 3)
    assert angles is None or particles.rotations[0] == pytest.approx(relion_matrix(*angles))
    assert pixel is None or particles.pixel_angstrom.max() == pytest.approx(pixel)


def test_the_other_real_files_are_refused_as_particles(shared):
    others = [path for path in (shared / "data/formats").iterdir() if path.name not in REAL_PARTICLES]
    assert others
    for path in others:
        with pytest.raises(
            InputError, match=f"{path.name} (holds no |holds 2D alignments only|is not a particle file)"
        ):
            read_particles(path)


def test_a_real_cryosparc_export_gives_images_and_ctf(shared):
    particles = read_particles(shared / "data/formats/cryosparc_J2_particles_exported.cs", poses=None, images=True)
    assert particles.images.stacks[0].startswith("J1/imported/")
    assert particles.ctf.defocus_angle_deg[0] == pytest.approx(49.368, abs=0.001)


def test_a_written_file_holds_the_whole_record(read, tmp_path):
    write_stack(tmp_path / "my stack.mrc", np.zeros((4, 8, 8)), 1.5)
    particles = read(programs.cistem(MATRICES[:4]), images=True)
    particles = dataclasses.replace(particles, pixel_angstrom=np.array([2.0, 1, 2, 1]), ids=np.arange(4) + 5)
    write_particles(tmp_path / "b.star", particles, tmp_path / "a.star", {"score": np.arange(4)})
    again = read_particles(tmp_path / "b.star", images=True)
    for field in ("rotations", "origins_angstrom", "pixel_angstrom", "ids"):
        assert getattr(again, field) == pytest.approx(getattr(particles, field), abs=1e-6)
    assert all(np.array_equal(*pair) for pair in zip(vars(again.ctf).values(), vars(particles.ctf).values()))
    assert again.images.stacks[0] == f"{tmp_path}/my stack.mrc:mrcs"
    assert len(read_star(tmp_path / "b.star").table("optics")) == 2


@pytest.fixture(scope="module")
def projected(tmp_path_factory):
    """Images that RELION projected from a few blobs, with large shifts, and the record of their true poses."""
    folder, rng = tmp_path_factory.mktemp("projected"), np.random.default_rng(0)
    grid = np.indices((24,) * 3).T - 12
    density = sum(np.exp(-((grid - centre) ** 2).sum(axis=-1) / 4) for centre in rng.uniform(-4, 4, (6, 3)))
    write_map(folder / "map.mrc", DensityMap(density, 2.0))
    origins = rng.uniform(-6, 6, (60, 2))
    rows = [f"1 {' '.join(map(str, [*programs.relion_angles(m), *xy]))}" for m, xy in zip(MATRICES, origins)]
    optics = loop(
        "optics", f"{OPTICS} rlnOpticsGroupName rlnImageSize rlnImageDimensionality", ["1 2 300 2.7 0.1 a 24 2"]
    )
    save(
        folder / "truth.star",
        optics + loop("particles", f"rlnOpticsGroup {ANGLES} rlnOriginXAngst rlnOriginYAngst", rows),
    )
    relion(folder, "relion_project --i map.mrc --ang truth.star --o images --angpix 2")
    (folder / "images.mrcs").rename(folder / "images.mrc")
    (folder / "images.mrcs").symlink_to("images.mrc")
    return folder, optics, {"rotations": MATRICES, "origins_angstrom": origins, "pixel_angstrom": np.full(60, 2.0)}


def relion(folder, command):
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)


@pytest.mark.relion
@pytest.mark.parametrize("kind", ["3.1", "3.1 without a microscope", "3.0", "names only", "cistem", "xmipp"])
def test_relion_rebuilds_the_map_from_a_written_file(projected, kind):
    folder, optics, poses = projected
    names = [f"{i + 1}@images.mrcs" for i in range(60)]
    new = loop("particles", "rlnImageName rlnOpticsGroup rlnClassNumber", [f"{n} 1 4" for n in names])
    old = "rlnImageName rlnVoltage rlnSphericalAberration rlnAmplitudeContrast rlnClassNumber"
    content = {
        "3.1": optics + new,
        "3.1 without a microscope": loop("optics", "rlnOpticsGroup rlnImageSize rlnImageDimensionality", ["1 24 2"])
        + new,
        "3.0": loop("", f"{old} rlnDetectorPixelSize rlnMagnification", [f"{n} 300 2.7 0.1 4 5 25000" for n in names]),
        "names only": loop("particles", "rlnImageName rlnClassNumber", [f"{n} 4" for n in names]),
        "xmipp": loop("noname", "image", names),
        "cistem": programs.cistem(MATRICES).replace(b"my stack", b"images"),
    }
    source = save(folder / "input.star", content[kind])
    write_particles(folder / "out.star", dataclasses.replace(read_particles(source, False, True), **poses), source)
    relion(folder, "relion_reconstruct --i out.star --o out.mrc")
    maps = [read_map(folder / name).data.ravel() for name in ("map.mrc", "out.mrc")]
    assert np.corrcoef(maps)[0, 1] > 0.98
    assert kind in ("cistem", "xmipp") or set(
        read_star(folder / "out.star").particles().integers("rlnClassNumber")
    ) == {4}


def test_picks_classes_half_sets_and_optics_groups_are_read(read):
    labels = f"{ANGLES} rlnCoordinateX rlnCoordinateY rlnOpticsGroup rlnRandomSubset rlnClassNumber"
    particles = read(loop("", labels, ["1 2 3 10.5 20 3 2 0", "1 2 3 30 40 1 1 5"]))
    assert particles.coordinates_px.tolist() == [[10.5, 20], [30, 40]]
    assert [particles.optics_groups.tolist(), particles.half_sets.tolist()] == [[3, 1], [2, 1]]
    assert particles.take(np.array([1])).classes.tolist() == [5]
    particles = read(loop("", labels, ["1 2 3 0 0 1 nan 0"]))
    assert (particles.coordinates_px, particles.half_sets, particles.classes) == (None, None, None)
    particles = read(loop("", "angleRot angleTilt anglePsi xcoor ycoor ref3d", ["1 2 3 10 20 4"]))
    assert (particles.coordinates_px.tolist(), particles.classes.tolist()) == ([[10, 20]], [4])
    labels = "AnglePhi AngleTheta AnglePsi OriginalXPosition OriginalYPosition PixelSize AssignedSubset"
    particles = read(loop("", " ".join(f"cisTEM{label}" for label in labels.split()), ["1 2 3 10 20 2.0 2"]))
    assert (particles.coordinates_px.tolist(), particles.half_sets.tolist()) == ([[5, 10]], [2])


def test_the_sampling_of_xmipps_ctf_is_not_the_particles_pixel_size(read):
    assert read(loop("", "image ctfSamplingRate", ["1@a.stk 1.1"]), poses=False, images=True).pixel_angstrom is None


def test_the_poses_of_an_older_eman2_list_are_read(read):
    lines = []
    for index, (rot, tilt, psi) in enumerate(programs.relion_angles(matrix).tolist() for matrix in MATRICES):
        pose = {"az": rot + 90, "alt": tilt, "phi": psi - 90, "tx": 1.0, "mirror": False, "type": "eman"}
        if index % 2:
            pose.update(alt=tilt + 180, phi=270 - psi, mirror=True)
        lines.append(f"{index}\ta.hdf\t{pose}\n")
    text = "#LSX\n#\n# 200\n" + "".join(lines)
    assert read(text, "a.lst").rotations == pytest.approx(MATRICES)
    with pytest.raises(InputError, match="line 4: the particle has a pose on each of several maps"):
        read(text.replace("}", "};{'az': 1, 'alt': 2, 'phi': 3}"), "a.lst")
    with pytest.raises(InputError, match=r"line 4: .*damaged"):
        read(text.replace("1.0", "exit()"), "a.lst")


def test_one_long_name_does_not_widen_the_others(read):
    names = ["m" * 3900, *["mic_with_a_name_of_some_length_0001.mrc"] * 999]
    particles = read(loop("", f"{ANGLES} rlnMicrographName rlnImageName", [f"1 2 3 {n} 1@{n}s" for n in names]))
    assert particles.micrographs.tolist() == names
    assert particles.micrographs.nbytes + particles.images.stacks.nbytes <= 16 * len(names)
    assert particles.micrographs[1] is particles.micrographs[-1]


@pytest.mark.parametrize("name", ["new.star", "frealign.par", "ptcls.lst"])
def test_text_that_the_programs_themselves_cannot_read_is_refused_with_the_cause(read, name):
    text = PARTICLE_WRITERS[name](MATRICES).decode()
    for content in (text.encode("utf-16"), text.replace("\n", "\r")):
        with pytest.raises(InputError, match="UTF-16 or with CR line ends"):
            read(content, name)


def test_particles_whose_stacks_are_elsewhere_are_written_with_their_names(read, tmp_path):
    write_particles(tmp_path / "b.star", read(programs.cistem(MATRICES[:2]), images=True))
    assert read_particles(tmp_path / "b.star").images.stacks.tolist() == ["my stack.mrc:mrcs"] * 2
