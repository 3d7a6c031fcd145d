"""Gives Scipion a temporary home with its network calls off, or skips this folder where Scipion is not installed."""

import atexit
import importlib.util
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

HAS_SCIPION = importlib.util.find_spec("pwem") is not None


def _make_home():
    """Scipion reads its settings once, on import, so they are set before any test module is collected."""
    home = Path(tempfile.mkdtemp(prefix="scipion-home-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    (home / "user/projects").mkdir(parents=True)
    (home / "config").mkdir()
    (home / "config/hosts.conf").write_text("[localhost]\nPARALLEL_COMMAND = mpirun -np %_(JOB_NODES)d %_(COMMAND)s\n")
    (home / "plugins.json").write_text("{}")
    (home / "relion-4.0").mkdir()  # the plugin takes RELION's version from the folder's name
    if shutil.which("relion_refine"):
        (home / "relion-4.0/bin").symlink_to(Path(shutil.which("relion_refine")).parent)
    os.environ.update(
        SCIPION_HOME=str(home),
        SCIPION_USER_DATA=str(home / "user"),
        SCIPION_LOCAL_CONFIG=str(home / "config/scipion.conf"),
        SCIPION_DOMAIN="pwem",
        SCIPION_PYTHON=sys.executable,
        SCIPION_NOTIFY="False",
        SCIPION_TEST_NOSYNC="1",
        SCIPION_PLUGIN_JSON=str(home / "plugins.json"),
        RELION_HOME=str(home / "relion-4.0"),
    )


class _SkippedModule(pytest.Module):
    def collect(self):
        pytest.skip("Scipion is not installed")


def pytest_pycollect_makemodule(module_path, parent):
    return None if HAS_SCIPION else _SkippedModule.from_parent(parent, path=module_path)


if HAS_SCIPION:
    _make_home()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """An empty project that the tests of one module share. It is the working folder, as stored paths are relative."""
    from tests.scipion.projects import new_project

    with new_project(tmp_path_factory.mktemp("projects")) as created:
        yield created


@pytest.fixture
def slurm(project):
    """A real queue, which Scipion knows by the name `tests.scipion.slurm.QUEUE`."""
    from tests.scipion.slurm import running_slurm

    with running_slurm(Path(project.getLocalConfigHosts())):
        project._loadHosts(None)
        yield
    project._loadHosts(None)
