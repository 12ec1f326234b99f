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


@pytest.fixture(params=[errno.ENOSYS, 524, None], ids=["no flock", "Cray DVS", "host-local flock"])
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


@pytest.mark.parametrize("cluster_disk", [None], indirect=True)
def test_a_run_that_wakes_in_its_successors_folder_saves_and_deletes_nothing(cluster_disk, tmp_path, monkeypatch):
    def wake(*parts):
        (tmp_path / "run.lease").unlink()
        for name in ("run.lease", "checkpoint.pt", "replay-999.pt"):
            (tmp_path / name).write_text("the successor's")
        parts[-1].save()  # before its own heartbeat can notice

    monkeypatch.setattr(script("sac"), "train", wake)
    with pytest.raises(RunError, match="Another process took"):
        train("sac", tmp_path)
    assert {(tmp_path / name).read_text() for name in ("run.lease", "checkpoint.pt", "replay-999.pt")} == {
        "the successor's"
    }


@pytest.mark.parametrize("cluster_disk", [None], indirect=True)
def test_an_empty_lease_expires_and_a_passing_disk_error_ends_no_run(cluster_disk, tmp_path, monkeypatch):
    real = script("sac").train

    def fail(*_, **__):
        raise OSError(errno.EIO, "Input/output error")

    def after_an_outage(*parts):
        with monkeypatch.context() as outage:
            outage.setattr(os, "utime", fail)
            wait_for(lambda: parts[-1]._lease.compromise, 10)
        real(*parts)
        assert not parts[-1]._lease.compromise  # it is being renewed again

    (tmp_path / "run.lease").touch()
    monkeypatch.setattr(script("sac"), "train", after_an_outage)
    assert checkpoint(train("sac", tmp_path, "--total-timesteps 40"))["step"] == 40
