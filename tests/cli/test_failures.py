"""Status 1 is the verdict of --check, so no failure may give it."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tiltvalidation as tv
from tiltvalidation.cli.main import main

TILT = "tilt pairs.csv --tilt 10 --axis 35 --check --no-report --out out"


@pytest.fixture(autouse=True)
def in_a_folder_with_a_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pairs.csv").write_text("tilt,axis\n" + "".join(f"{9.5 + n % 3 / 2},{32 + n % 7}\n" for n in range(42)))
    assert main(TILT.split()) == 0


@pytest.mark.parametrize(
    ("name", "content", "line", "message"),
    [
        (".tiltvalidation-outputs", "", TILT, "is damaged"),
        ("result.json", "[" * 10**5, "report out", "not a whole tiltvalidation result"),
        ("result.json", "[]", "report out", "not a whole tiltvalidation result"),
    ],
    ids=range(3),
)
def test_a_damaged_folder_is_bad_input(name, content, line, message, capsys):
    Path("out", name).write_text(content)
    assert main(line.split()) == 2
    error = capsys.readouterr().err
    assert message in error and "Traceback" not in error


def test_a_map_too_large_for_memory_is_bad_input():
    files = tv.simulate_tilt_images("images", tv.TiltImageOptions(n_pairs=10))
    header = np.fromfile(files.map, "<i4", 256)
    header[:3] = 2048
    with Path("huge.mrc").open("wb") as stream:
        stream.write(header.tobytes())
        stream.truncate(1024 + 4 * 2048**3)  # sparse, so it takes no room
    line = f"tilt {files.untilted} {files.tilted} --map huge.mrc --tilt 10 --check --out out"
    command = ["sh", "-c", f'ulimit -v 4000000; exec "$0" -m tiltvalidation {line}', sys.executable]
    failed = subprocess.run(command, capture_output=True, text=True)
    Path("huge.mrc").unlink()
    assert failed.returncode == 2 and "not enough memory" in failed.stderr and "Traceback" not in failed.stderr


def test_a_fault_of_the_program_has_a_status_of_its_own(monkeypatch, capsys):
    monkeypatch.setattr("tiltvalidation.cli.common.print_wrapped", lambda lines: 1 / 0)
    assert main(TILT.split()) == 3
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_a_report_is_not_put_beside_another_result(capsys):
    assert main(["directions", "pairs.csv", "--no-report", "--out", "other"]) == 0
    assert main(["report", "out", "--out", "other"]) == 2
    assert "holds another result" in capsys.readouterr().err


@pytest.mark.parametrize(("before", "status"), [("pass", 1), ("common.print_wrapped = lambda _: libc.exit(1)", 3)])
def test_only_a_verdict_gives_status_1_even_if_a_c_library_ends_the_process(before, status):
    program = (
        "import ctypes; from tiltvalidation.cli import common, main; libc = ctypes.CDLL(None); "
        f"{before}; main.run_program()"
    )
    ended = subprocess.run([sys.executable, "-c", program, *TILT.replace("35", "215").split()], capture_output=True)
    assert ended.returncode == status
    assert (b"opposite hand" in ended.stdout) == (status == 1)
