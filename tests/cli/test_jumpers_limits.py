"""The jumper command at the limits of the machine."""

import os
import resource
import signal

import numpy as np

from tests.analysis.job_files import write_iteration
from tiltvalidation.cli.jumpers import _map_in_another_process
from tiltvalidation.io.star.edit import split_star


def name_unless_killed(parent):
    if os.getpid() != parent:
        os.kill(os.getpid(), signal.SIGKILL)
    return "drawn here"


def test_the_report_is_drawn_here_if_its_own_process_is_killed():
    assert list(_map_in_another_process(name_unless_killed, [os.getpid()])) == ["drawn here"]
    assert list(_map_in_another_process(abs, [-1])) == [1]


def test_500_groups_are_written_where_only_256_files_may_be_open(tmp_path):
    classes = np.arange(1000) % 500 + 1
    source = write_iteration(tmp_path / "run", 1, classes)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        split_star(source, {tmp_path / f"{number}.star": classes == number for number in range(1, 501)})
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    for number in (1, 101, 500):
        rows = [line.split()[0] for line in (tmp_path / f"{number}.star").read_text().splitlines() if "@" in line]
        assert rows == [f"{number}@a.mrcs", f"{number + 500}@a.mrcs"]
