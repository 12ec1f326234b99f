"""Two runs never share a folder, though a cluster's file system may have no kernel lock."""

import fcntl
import socket
from contextlib import closing

import pytest
from helpers import checkpoint, script, train

from common import RunError
from common.run.storage import Storage


@pytest.fixture(autouse=True)
def cluster_disk(monkeypatch):
    monkeypatch.delattr(fcntl, "flock")
    monkeypatch.setattr("common.run.storage._LEASE_SECONDS", 1.0)


def test_a_run_that_was_killed_on_another_host_resumes(tmp_path):
    train("sac", tmp_path, "--total-timesteps 40 --keep-replay")
    with closing(Storage(tmp_path)):
        left = (tmp_path / "run.lease").read_text()
    assert socket.gethostname() in left
    (tmp_path / "run.lease").write_text(left.replace(socket.gethostname(), "node17"))
    assert checkpoint(train("sac", tmp_path, "--total-timesteps 80"))["step"] == 80


def test_two_live_runs_never_share_a_folder(tmp_path):
    with closing(Storage(tmp_path)), pytest.raises(RunError, match=r"is in use by another process\. Stop it"):
        train("sac", tmp_path)
    assert not (tmp_path / "config.json").exists()


def test_a_run_that_wakes_in_its_successors_folder_saves_and_deletes_nothing(tmp_path, monkeypatch):
    names = ("run.lease", "checkpoint.pt", "replay-999.pt")

    def wake(*parts):
        (tmp_path / "run.lease").unlink()
        for name in names:
            (tmp_path / name).write_text("the successor's")
        parts[-1].save(0)

    monkeypatch.setattr(script("sac"), "train", wake)
    with pytest.raises(RunError, match="Another process took"):
        train("sac", tmp_path)
    assert {(tmp_path / name).read_text() for name in names} == {"the successor's"}


def test_a_lease_that_a_kill_left_empty_expires(tmp_path):
    (tmp_path / "run.lease").touch()
    assert checkpoint(train("sac", tmp_path, "--total-timesteps 40"))["step"] == 40
