"""The sweep on a real one-node Slurm, started for the test on loopback. Run as root: make test-slurm."""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from helpers import ROOT, TINY, assert_same_run, run, train, wait_for

pytestmark = pytest.mark.slurm
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MaxArraySize=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=4
PartitionName=main Nodes=ALL Default=YES
"""


@contextlib.contextmanager
def cluster():
    """Starts munge and Slurm with files of their own, and yields the environment that reaches them."""
    with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as stack:
        environment = os.environ | {"SLURM_CONF": f"{home}/slurm.conf", "PYTHON": sys.executable}
        Path(home, "slurm.conf").write_text(CONFIG.format(home=home, host=socket.gethostname().split(".")[0]))
        run(["mungekey", "--keyfile", f"{home}/key"], check=True)
        munge = [f"--{name}={home}/munge.{name}" for name in ("socket", "pid-file", "seed-file")]
        for words in (["munged", "-Ff", f"--key-file={home}/key", *munge], ["slurmctld", "-D"], ["slurmd", "-D"]):
            stack.callback(stack.enter_context(subprocess.Popen(words, env=environment)).terminate)
            wait_for(Path(home, "munge.socket").exists)
        wait_for(lambda: "idle" in run(["sinfo"], env=environment).stdout)
        stack.callback(run, ["scancel", "--partition=main"], env=environment)
        yield environment


@pytest.fixture(scope="module")
def slurm():
    assert shutil.which("slurmctld") and os.geteuid() == 0, "needs root, and: apt install slurm-wlm munge"
    with cluster() as environment:
        yield lambda *words: run(words, env=environment, check=True).stdout


def sweep(slurm, out, total, *options):
    grid = ["quick", "--algos", "sac", "--noises", "gaussian:4", "--out", out, *options]
    return slurm(ROOT / "benchmark/sweep.sh", *grid, "--", *shlex.split(TINY), "--total-timesteps", total)


def test_arrays_are_split_limited_and_shared(slurm, tmp_path):
    out, seeds = tmp_path / "a b'c $HOME %j", ["--seeds", 1, 2, 3, 4, 5]
    said = sweep(slurm, out, 80, *seeds, "--slurm", "--runs-per-gpu", 2, "--jobs", 2, "--sbatch", "--comment=my own")
    assert [line.rpartition("with ")[2] for line in said.splitlines()[1:]] == ["2 tasks", "1 tasks"]
    assert set(slurm("squeue", "--noheader", "--format=%k").splitlines()) == {"my own"}
    again = sweep(slurm, out, 80, *seeds, "--slurm")
    assert "0 failed, 0 missing" in again and "submitted" not in again  # queued runs are not queued twice

    def drained():
        assert len(slurm("squeue", "--noheader", "--states=RUNNING").splitlines()) <= 1
        return not slurm("squeue", "--noheader")

    wait_for(drained, 300)
    assert sweep(slurm, out, 80, *seeds, "--slurm") == "5 done, 0 running, 0 failed, 0 missing\n"
    assert len(list((out / "slurm").glob("*_*.txt"))) == 3


@pytest.mark.parametrize("interrupt", [["scontrol", "requeue"], ["scancel", "--batch", "--signal=USR1"]])
def test_a_preempted_or_timed_out_run_goes_on_from_its_checkpoint(interrupt, slurm, tmp_path):
    out = tmp_path / "out"
    array = sweep(slurm, out, 3000, "--seeds", 1, 2, "--slurm").split("array ")[1].split(",")[0]
    wait_for(lambda: len(list(out.rglob("seed-2/replay-*"))) > 1)
    assert "2 running" in sweep(slurm, out, 3000, "--seeds", 1, 2, "--status")
    slurm(*interrupt, f"{array}_1")  # the last task, whose job id is also the whole array's
    wait_for(lambda: not slurm("squeue", "--noheader"), 400)
    sibling, folder = sorted(out.rglob("seed-?"))
    assert (sibling / "log.txt").read_text().count("sac on") == 1
    starts = [line for line in (folder / "log.txt").read_text().splitlines() if line.startswith("sac on")]
    assert len(starts) == 2 and "steps 0 to" not in starts[1] and "steps 3,000 to" not in starts[1]
    assert_same_run(folder, train("sac", tmp_path / "unbroken", "--seed 2 --noise-std 4 --total-timesteps 3000"))
