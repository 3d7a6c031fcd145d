import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tiltvalidation.io.text.number_table import format_numbers, write_number_table


def test_counts_flags_and_shares_are_written_plainly(tmp_path):
    columns = {"n": np.array([0, -20, 1001]), "b": np.array([True, False, True]), "x": np.array([1, np.nan, 2 / 3])}
    write_number_table(tmp_path / "t.csv", columns)
    assert (tmp_path / "t.csv").read_text() == "n,b,x\n0,1,1\n-20,0,\n1001,1,0.667\n"


def test_a_long_table_keeps_every_row(tmp_path):
    write_number_table(tmp_path / "t.csv", {"row": np.arange(70_000)})
    assert (tmp_path / "t.csv").read_text().split() == ["row", *map(str, range(70_000))]


@given(st.lists(st.floats(-1e9, 1e9), min_size=1), st.integers(0, 6))
def test_any_number_is_written_to_its_decimals(values, decimals):
    written = [column.tobytes().replace(b"\0", b"") for column in format_numbers(np.array(values), decimals).T]
    assert [float(text) for text in written] == np.round(values, decimals).tolist()
