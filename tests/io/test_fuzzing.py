"""Damaged files give a result or an InputError: never another exception, a warning or a number that is not finite."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.io import programs
from tiltvalidation.core.errors import InputError
from tiltvalidation.io.directions import read_directions
from tiltvalidation.io.frealign.particles import read_parameters
from tiltvalidation.io.images.mrc import read_map, write_stack
from tiltvalidation.io.particles import read_particles

pytestmark = pytest.mark.filterwarnings("error")

PAIRS = programs.tilt_pairs(4)
PARTICLES = {name: write(PAIRS[0]) for name, write in programs.PARTICLE_WRITERS.items()}
DIRECTIONS = {
    "a.csv": 'Title\npair;"Tilt (°)";axis;twist;micrograph\n1;10,5;35;1;a\n2;9;-4,5;2;b\n3;8;7;6;c\n'.encode(),
    "a.txt": b"# tilt axis\n10.5 35\n9 -4.5\n",
    "a.star": programs.loop("pairs", "tiltDeg axisDeg outOfPlaneDeg", ["10 35 1", "9 30 2"]).encode(),
    "a.json": programs.eman2_tilts(*PAIRS),
    "b.json": programs.eman2_tilts(*PAIRS, quaternion=True),
    "a.eps": b"%%!PS-Adobe-2.0\n%% Creator: Tilt pair analysis \n"
    + b"277.2 415.9 3 0 360 arc closepath 0.1 0 1 setrgbcolor fill stroke\n" * 3
    + b"showpage\n",
}
TOKENS = [
    *b"""\n \r \t " ' # _ @ , ; - . 0 9 C [ ] { } \0 \xff \xc3 nan inf 1e999 1e308 -1 data_ loop_ _rlnAngleRot""".split(
        b" "
    ),
    *(b" ", b"\n", b"", b"9" * 30, b"\ndata_\n", b"\xff\xff\xff\x7f", b"\0\0\0\0"),
]
EDITS = st.lists(
    st.tuples(
        st.integers(0, 9999),
        st.sampled_from([0, 1, 2, 4, 9, 80, 9999]),
        st.sampled_from(TOKENS) | st.binary(max_size=4),
    ),
    min_size=1,
    max_size=4,
)


def damage(content, edits):
    for place, length, token in edits:
        start = place * 7919 % (len(content) + 1)
        content = content[:start] + token + content[start + length :]
    return content


def assert_finite(record):
    for value in vars(record).values():
        assert not isinstance(value, np.ndarray) or value.dtype.kind != "f" or np.isfinite(value).all()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.mark.parametrize("name", PARTICLES)
@given(edits=EDITS, images=st.booleans())
def test_a_damaged_particle_file_is_read_or_refused(folder, name, edits, images):
    path = programs.save(folder / name, damage(PARTICLES[name], edits))
    with contextlib.suppress(InputError):
        particles = read_particles(path, images=images)
        assert_finite(particles)
        assert np.linalg.det(particles.rotations) == pytest.approx(np.ones(particles.count), abs=0.03)


@pytest.mark.parametrize("name", ["frealign.par", "cistem.star"])
@given(edits=EDITS)
def test_a_damaged_class_file_is_read_or_refused(folder, name, edits):
    with contextlib.suppress(InputError):
        table = read_parameters(programs.save(folder / name, damage(PARTICLES[name], edits)))
        assert len(table.integers("POSITION")) == len(table.numbers("OCC")) == len(table)


@pytest.mark.parametrize("name", DIRECTIONS)
@given(edits=EDITS, columns=st.sampled_from([None, None, "1,2", "tilt,3"]))
def test_a_damaged_table_of_tilts_is_read_or_refused(folder, name, edits, columns):
    with contextlib.suppress(InputError):
        directions = read_directions(programs.save(folder / name, damage(DIRECTIONS[name], edits)), columns, 90)
        assert_finite(directions)
        assert len(directions.tilt_deg) == len(directions.axis_deg) > 0


@pytest.mark.parametrize("name", ["a.mrc", "a.vol"])
@given(words=st.dictionaries(st.sampled_from([*range(26), 52, 53]), st.binary(min_size=4, max_size=4), max_size=3))
def test_a_damaged_map_header_is_read_or_refused(folder, name, words):
    write_stack(folder / name, np.ones((4, 4, 4)), 1.0)
    content = np.fromfile(folder / name, "<f4")
    if name == "a.vol":
        content[:256] = 0
        content[[0, 1, 4, 11, 21]] = 4, 4, 3, 4, 1024
    for index, word in words.items():
        content.view("V4")[index] = word
    with contextlib.suppress(InputError):
        assert read_map(programs.save(folder / name, content.tobytes()), 1.0).data.ndim == 3
