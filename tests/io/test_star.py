import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.io.programs import loop, save
from tiltvalidation.core.errors import InputError
from tiltvalidation.io.files import TruncatedError
from tiltvalidation.io.star.edit import replace_columns, split_star
from tiltvalidation.io.star.read import read_star
from tiltvalidation.io.star.scan import MAX_LINE_BYTES
from tiltvalidation.io.star.write import write_star

OPTICS = loop("optics", "group pixel", ["1 1.5"])
ROWS = [f"{i}@a.mrcs {i:12d} {i / 4:12.6f}" for i in (1, 2, 3)]
CLEAN = OPTICS + loop("particles", "name number angle", ROWS)  # the rows are on lines 16 to 18


@pytest.fixture
def read(tmp_path):
    return lambda text, **options: read_star(save(tmp_path / "a.star", text), **options)


def long_file(n):
    return OPTICS + loop("particles", "name number", [f"{i}@{'stack/' * (i % 17)}a.mrcs {i}" for i in range(n)])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n\n", "\n"),
        CLEAN.replace("\n_", "\n   _"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN.lstrip(),
        CLEAN.rstrip(),
        CLEAN.replace("2@", "\n# it's a \"comment\n\n2@"),
        CLEAN.replace("0.500000 ", "0.500000 # a remark"),
        CLEAN.replace("2@a.mrcs", "'2@a.mrcs'"),
        CLEAN.replace("0.500000", "5.0e-01"),
        CLEAN.replace(" #1", "").replace(" #2", "").replace(" #3", ""),
        loop("particles", "name number angle", ROWS) + OPTICS,
        loop("images", "angle unknown number name", [f"{i / 4} [1,2] {i} {i}@a.mrcs" for i in (1, 2, 3)]),
    ],
)
def test_a_file_as_found_reads_as_a_clean_one(read, text):
    table = read(text).particles()
    assert table.text("name").tolist() == ["1@a.mrcs", "2@a.mrcs", "3@a.mrcs"]
    assert table.integers("number").tolist() == [1, 2, 3]
    assert table.numbers("angle").tolist() == [0.25, 0.5, 0.75]


def test_text_keeps_blanks_accents_and_marks(read):
    names = ['"my déjà vu.mrc"', "Zoë's.mrc", "a#1.mrc", '""', "data_2/a.mrc", "'say \"a\" b'"]
    table = read(loop("", "name number", [f"{name} 1" for name in names])).particles()
    assert table.text("name").tolist() == ["my déjà vu.mrc", "Zoë's.mrc", "a#1.mrc", "", "data_2/a.mrc", 'say "a" b']


def test_single_values_comments_and_narrow_tables_are_told_apart(read):
    star = read(
        "# RELION\n# --o run --K 4\ndata_a\n_x 1\n_y 'b c'\nloop_\n_z\n1\n2\ndata_b\nloop_\n_u\n_v\n3 4\n_w 5\n"
    )
    assert star.comments == ("RELION", "--o run --K 4")
    assert [(table.name, table.labels, len(table)) for table in star.tables] == [
        ("a", ("x", "y"), 1),
        ("a", ("z",), 2),
        ("b", ("u", "v"), 1),
        ("b", ("w",), 1),
    ]
    assert star.table("a").text("y")[0] == "b c"


def test_reading_can_stop_before_later_blocks(read):
    assert [table.name for table in read(CLEAN + "damaged", until="optics").tables] == ["optics"]


def test_a_table_of_many_chunks_keeps_every_row_and_its_line(read):
    table = read(long_file(30_000), keep=["number"]).particles()
    assert set(table.cells) == {"number"}
    assert (table.integers("number") == np.arange(30_000)).all()
    assert (table.lines == np.arange(30_000) + 15).all()


def test_a_hash_depends_on_the_text_alone(read):
    hashes = read(long_file(30_000), keep=(), hashed=["name"]).particles().column("name")
    alone = read(loop("", "name", ["'17@a.mrcs'"]), hashed=["name"]).particles().column("name")
    assert hashes[17] == alone[0]
    assert len(np.unique(hashes)) == 30_000


@pytest.mark.parametrize("row", [0, 1, 777, 29_998])
def test_a_value_that_slipped_to_the_next_row_is_found_at_its_line(read, row):
    text = long_file(30_000).replace(f"mrcs {row} \n", f"mrcs\n{row} ")
    with pytest.raises(InputError, match=rf"a.star, line {row + 15}: the row has 1 value, but the table has 2"):
        read(text, keep=())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.500000", "0.5 7"), "line 17: the row has 4 values.*Mend"),
        (CLEAN.replace("_angle", "_name"), "line 15: the label name is repeated. Remove"),
        (CLEAN.replace("0.500000", "nan"), "line 17: angle is 'nan', not a finite number. Correct"),
        (CLEAN.replace("0.500000", "0,5"), "line 17: angle is '0,5'"),
        (CLEAN.replace("0.500000", "5" * 5000), "line 17: a value is longer than 4096"),
        (CLEAN.replace("_angle", "_other"), "has no column angle"),
        ("My particles\n" + CLEAN, "line 1: 'My particles' stands outside any table"),
        (CLEAN.encode("utf-16"), "saved as UTF-8"),
        ("x" * MAX_LINE_BYTES, "line 1: the line is longer"),
        (CLEAN.replace("0.500000", "5" * 2 * MAX_LINE_BYTES), "line 17: the line is longer"),
    ],
    ids=range(10),
)
def test_a_fault_is_reported_with_its_line(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text).particles().numbers("angle")


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    for path in (tmp_path / "absent.star", tmp_path):
        with pytest.raises(InputError, match="cannot be read"):
            read_star(path)


def test_a_file_cut_anywhere_is_never_taken_for_whole_and_never_misread(read):
    assert read(CLEAN).particles().closed
    for end in range(len(CLEAN) - 1):
        try:
            table = read(CLEAN[:end]).particles()
        except TruncatedError:
            continue
        assert not table.closed, CLEAN[:end]
        if len(table) > 1:
            assert table.text("angle")[-1] == f"{len(table) / 4:.6f}"


@given(
    st.lists(
        st.text(st.sampled_from("ab é\t#_;'\"") | st.characters(min_codepoint=32, blacklist_categories=["Cs"])),
        min_size=1,
    )
)
def test_any_text_is_written_so_that_it_reads_back_or_is_refused(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "texts.star"
    try:
        write_star(path, {"general": {"one": texts[0]}, "particles": {"name": texts, "number": 7}})
    except InputError:
        assert any("'" in text and '"' in text for text in texts)
        return
    star = read_star(path)
    assert star.particles().text("name").tolist() == texts
    assert star.table("general").text("one")[0] == texts[0]


def test_numbers_of_any_size_are_written_to_seven_digits_or_six_decimals(tmp_path):
    values = np.array([0, -0.5, 123456.789012, 2.5e-9, -3e-300, 1e15, np.nan, np.inf])
    write_star(tmp_path / "a.star", {"": {"real": values, "whole": np.arange(8) - 3, "flag": True}})
    table = read_star(tmp_path / "a.star").particles()
    assert table.numbers("real", finite=False) == pytest.approx(values, rel=1e-7, abs=0, nan_ok=True)
    assert (table.integers("whole") + table.integers("flag")).tolist() == list(range(-2, 6))


def test_text_that_would_break_a_row_is_refused(tmp_path):
    with pytest.raises(InputError, match="line breaks"):
        write_star(tmp_path / "a.star", {"": {"name": ["a\nb"]}})


@pytest.mark.relion
def test_relion_reads_quoted_text_and_small_numbers(tmp_path):
    names = ["my folder/a.mrc", "Zoë's.mrc", "_b.mrc"]
    optics = {"rlnOpticsGroup": [1], "rlnOpticsGroupName": "a", "rlnImagePixelSize": 1.0}
    optics.update(rlnVoltage=300.0, rlnSphericalAberration=2.7)
    particles = {"rlnOpticsGroup": 1, "rlnMicrographName": names, "rlnDefocusU": [1.0, 2.5e-7, -3.0]}
    write_star(tmp_path / "a.star", {"optics": optics, "particles": particles})
    command = "relion_star_handler --i a.star --o b.star --operate rlnDefocusU --multiply_by 1e7"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    table = read_star(tmp_path / "b.star").particles()
    assert table.text("rlnMicrographName").tolist() == names
    assert table.numbers("rlnDefocusU") == pytest.approx([1e7, 2.5, -3e7])


def test_splitting_keeps_every_byte_but_the_other_rows(tmp_path):
    text = (long_file(30_000) + loop("after", "x", ["1"])).replace("\n", "\r\n")
    masks = {tmp_path / f"{step}.star": np.arange(30_000) % step == 0 for step in (1, 2, 7)}
    split_star(save(tmp_path / "a.star", text), masks)
    lines = text.encode().splitlines(keepends=True)
    for step in (1, 2, 7):
        assert (tmp_path / f"{step}.star").read_bytes() == b"".join(lines[:14] + lines[14:30_014:step] + lines[30_014:])


def test_splitting_refuses_a_file_that_has_changed(tmp_path):
    with pytest.raises(InputError, match="holds 3 particles, not the 2"):
        split_star(save(tmp_path / "a.star", CLEAN), {tmp_path / "b.star": np.ones(2, bool)})


def test_replacing_columns_keeps_the_others_as_they_are_spelled(read, tmp_path):
    star = read("data_general\n_flag 1\n" + CLEAN.replace("2@a.mrcs", '"2@a b.mrcs"'))
    replace_columns(star, tmp_path / "b.star", {"particles": {"number": np.array([7, 8, 9]), "new": 0.5}})
    assert '"2@a b.mrcs" 8 0.500000 0.5\n' in (tmp_path / "b.star").read_text()
    assert [(table.name, table.labels, table.is_loop) for table in read_star(tmp_path / "b.star").tables] == [
        ("general", ("flag",), False),
        ("optics", ("group", "pixel"), True),
        ("particles", ("name", "number", "angle", "new"), True),
    ]


@pytest.mark.parametrize(
    ("name", "block", "label", "count", "last"),
    [
        ("ActinLifeAct_00072.star", "", "rlnCoordinateY", 32, "3120.555"),
        ("loop_double_quote.star", "", "quote_string", 2, "quote string"),
        ("loop_single_quote.star", "", "number_and_empty", 2, ""),
        ("name_space.star", "my_tag_2", "col2", 3, "3"),
        ("nma.star", "noname3", "nmaDisplacements", 3, "-32.927700   -32.664600    -0.040520"),
        ("nma.star", "noname2", "anglePsi", 1, "-180.009437"),
        ("run_it025_optimiser_3D.star", "optimiser_general", "rlnRandomSeed", 1, "1601389241"),
        ("xmipp.star", "filters", "macroCmdArgs", 1, "sigma=2"),
        ("relion5_tomo_it025_data.star", "general", "rlnTomoSubTomosAre2DStacks", 1, "1"),
    ],
)
def test_real_files_are_read(shared, name, block, label, count, last):
    table = read_star(shared / "data/formats" / name).table(block)
    assert (len(table), table.text(label)[-1]) == (count, last)


def test_a_long_column_of_short_values_is_read_and_checked_like_any_other(tmp_path):
    path, classes = tmp_path / "a.star", np.arange(70_000) % 40 - 9
    path.write_text("data_\nloop_\n_rlnClassNumber\n" + "".join(f"{number}\n" for number in classes))
    assert np.array_equal(read_star(path).particles().integers("rlnClassNumber"), classes)
    path.write_text(path.read_text() + "x\n")
    with pytest.raises(InputError, match="line 70004"):
        read_star(path).particles().integers("rlnClassNumber")
