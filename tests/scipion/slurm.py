"""A real SLURM queue of one node. It runs from a private folder and listens only on the loopback address."""

import contextlib
import getpass
import os
import socket
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

from tests.scipion.background import wait_until

QUEUE = "main"
_CONFIGURATION = """
ClusterName=tests
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=4
PartitionName={queue} Nodes={host} Default=YES
"""
_HOSTS = """
NAME = SLURM
QUEUES = {"main": []}
SUBMIT_COMMAND = sbatch %_(JOB_SCRIPT)s
CANCEL_COMMAND = scancel %_(JOB_ID)s
CHECK_COMMAND = squeue -h -j %_(JOB_ID)s
SUBMIT_TEMPLATE = #!/bin/bash
    #SBATCH -o %_(JOB_LOGS)s.out -e %_(JOB_LOGS)s.err
    %_(JOB_COMMAND)s
"""


@contextlib.contextmanager
def running_slurm(hosts_file):
    """Start the queue, and name it in Scipion's `hosts.conf` meanwhile."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))  # a socket's path is short
        _configure(folder)
        stack.enter_context(mock.patch.dict(os.environ, SLURM_CONF=str(folder / "slurm.conf")))
        log = stack.enter_context((folder / "daemons.log").open("w"))
        daemons = []

        def start(*command):
            daemons.append(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)))
            stack.callback(daemons[-1].terminate)

        def are_alive():
            assert all(daemon.poll() is None for daemon in daemons), Path(log.name).read_text()
            return True

        files = [f"--{name}={folder}/munge.{name}" for name in ("socket", "key-file", "pid-file", "seed-file")]
        start("munged", "--foreground", "--force", *files)
        wait_until(lambda: are_alive() and (folder / "munge.socket").exists())
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(lambda: are_alive() and _ask("sinfo", "-h", "-o", "%T") == ["idle"])
        stack.callback(_cancel_jobs)
        before = hosts_file.read_text()
        stack.callback(hosts_file.write_text, before)
        hosts_file.write_text(before + _HOSTS)
        yield


def job_states():
    """The state of every job so far, by its id."""
    return dict(line.split(",") for line in _ask("squeue", "-h", "-t", "all", "-o", "%i,%T"))


def _configure(folder):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = [each.getsockname()[1] for each in (first, second)]
    values = {"host": socket.gethostname().split(".")[0], "user": getpass.getuser(), "queue": QUEUE}
    (folder / "slurm.conf").write_text(_CONFIGURATION.format(folder=folder, ports=ports, **values))
    (folder / "munge.key-file").touch(0o600)
    (folder / "munge.key-file").write_bytes(os.urandom(128))
    (folder / "spool").mkdir()


def _cancel_jobs():
    for job in _ask("squeue", "-h", "-o", "%i"):
        _ask("scancel", job)
    wait_until(lambda: not _ask("squeue", "-h", "-o", "%i"))


def _ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.split()
