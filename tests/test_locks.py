"""A run's folder on file systems whose kernel lock is missing, or holds on one host alone."""

import contextlib
import errno
import fcntl
import os
import socket

import filelock
import pytest
from helpers import checkpoint, script, train, wait_for

from common import RunError, files


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, None], ids=["no flock", "no lock daemon", "host-local flock"])
def cluster_disk(request, monkeypatch):
    def flock(*_):
        if request.param:
            raise OSError(request.param, os.strerror(request.param))

    lease = filelock.SoftFileLease
    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(filelock, "SoftFileLease", lambda path, **_: lease(path, lease_duration=0.6, timeout=1.2))


def test_a_run_that_was_killed_on_another_host_resumes(cluster_disk, tmp_path):
    train("sac", tmp_path, "--total-timesteps 40 --keep-replay")
    with contextlib.ExitStack() as cleanup:
        files.lock_folder(tmp_path, cleanup)
        left = (tmp_path / "run.lease").read_text()
    assert socket.gethostname() in left
    (tmp_path / "run.lease").write_text(left.replace(socket.gethostname(), "node17"))
    assert checkpoint(train("sac", tmp_path, "--total-timesteps 80"))["step"] == 80


def test_two_live_runs_never_share_a_folder(cluster_disk, tmp_path):
    with contextlib.ExitStack() as cleanup:
        files.lock_folder(tmp_path, cleanup)
        with pytest.raises(RunError, match=r"run\.lease is in use by another process\. Stop it"):
            train("sac", tmp_path)
    assert not (tmp_path / "config.json").exists()


def test_a_run_that_has_lost_its_lease_writes_no_more(cluster_disk, tmp_path, monkeypatch):
    real = script("sac").train

    def lose_it(*parts):
        (tmp_path / "run.lease").unlink()
        wait_for(lambda: parts[-1]._lease.compromise)
        real(*parts)

    monkeypatch.setattr(script("sac"), "train", lose_it)
    with pytest.raises(RunError, match=r"Another process took .*run\.lease"):
        train("sac", tmp_path)
    assert (tmp_path / "eval.csv").read_text() == ""
