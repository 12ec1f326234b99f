"""The shell sweep. Set SWEEP_BASH to test another shell, such as bash 3.2."""

import os
import shlex
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from helpers import ROOT, TINY, assert_same_run, run, train, wait_for

BASH = os.environ.get("SWEEP_BASH", "bash")
ENVIRONMENT = os.environ | {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
GRID = ["--algos", "sac", "--noises", "gaussian:4"]
# A user's eighth script, which records how it was started. Seed 13 fails, and so does --refuse.
MINE = """
import os, pathlib, sys, time
if __name__ == "__main__":
    folder = pathlib.Path(sys.argv[-1])
    with (folder / "calls").open("a") as file:
        print((sys.argv[1:], os.getenv("CUDA_VISIBLE_DEVICES"), os.getenv("MUJOCO_EGL_DEVICE_ID")), file=file)
    (folder / "eval.csv").touch()
    while len(list(folder.parent.glob("*/calls"))) < int(os.environ.get("TOGETHER", 0)):
        time.sleep(0.05)
    sys.exit(folder.name == "seed-13" or "--refuse" in sys.argv)
"""


def sweep(*words, root=ROOT, env=None, **options):
    return run([BASH, root / "benchmark/sweep.sh", *words], env=ENVIRONMENT | (env or {}), **options)


@pytest.fixture
def clone(tmp_path):
    root = tmp_path / "a clone's $HOME"
    for name in ("algos", "common", "benchmark"):
        shutil.copytree(ROOT / name, root / name, ignore=shutil.ignore_patterns("results"))
    (root / "algos/mine_continuous.py").write_text(MINE)
    return root


@pytest.mark.parametrize(("study", "count"), [("pixels", 2940), ("isolated", 360), ("isolated-pixels", 1750)])
def test_status_counts_a_studys_runs(study, count, tmp_path):
    assert sweep(study, "--status", cwd=tmp_path).stdout == f"0 done, 0 running, 0 failed, {count} missing\n"


@pytest.mark.parametrize(("study", "count"), [("state", 15120), ("design", 648), ("zp", 144), ("projection", 1008)])
def test_a_dry_run_prints_each_run_once(study, count, tmp_path):
    result = sweep(study, "--dry-run", cwd=tmp_path, check=True)
    folders = [line.rpartition("--run-dir ")[2] for line in result.stdout.splitlines()]
    assert len(folders) == len(set(folders)) == count and not list(tmp_path.iterdir())


def test_narrowing_keeps_variants_and_backgrounds_go_to_clips_only(tmp_path):
    words = ["--seeds", "5", "--envs", "walker/walk", "--dry-run"]
    assert len(sweep("design", "--algos", "rdbc", *words).stdout.splitlines()) == 6
    lines = sweep("pixels", "--algos=sac", "--background-dir", ".", *words, cwd=tmp_path).stdout.splitlines()
    assert ["--background-dir" in line for line in lines] == [False, False, True, True, True, True]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("nothing", "no study nothing"),
        ("quick --algos sacc", "sacc"),
        ("quick --algo sac", "unknown option --algo"),
        ("quick --seeds 1,2", "--seeds"),
        ("quick --seeds --jobs 2", "--seeds needs"),
        ("quick --jobs 0", "--jobs"),
        ("quick --runs-per-gpu 2", "need --slurm"),
        ("quick --envs cartpole-swingup walker-wlak", "walker-walk"),
        ("quick -- --seed 3", "--seeds"),
        ("quick -- --basic", "--basic"),
        ("quick -- --gamma 7", "--gamma"),
        ("quick -- --help", "run it alone"),
        ("quick --slurm -- --device cudaa", "--device"),
        ("quick -- --device cuda", "--device cuda is not available"),
        ("quick --algos dbc --envs cartpole-swingup Pendulum-v1", "--reward-range"),
        ("pixels", "--background-dir"),
        ("pixels --algos sac --background-dir .", "no readable clip"),
        ("pixels --algos sac --noises none", "--obs pixels needs OpenGL"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(words, message, tmp_path):
    result = sweep(*words.split(), cwd=tmp_path, env={"MUJOCO_GL": "broken"} if "OpenGL" in message else None)
    assert (result.returncode, result.stdout) == (2, "") and message in result.stderr and not list(tmp_path.iterdir())


def test_text_stays_text_failures_are_listed_and_finished_runs_are_skipped(clone, tmp_path):
    odd, out = "a b 'c' \"d\" $(touch x) `touch y` * é\nnext", tmp_path / "o u't $(touch z) \\ %s"
    (tmp_path / "my study.sh").write_bytes(b"algos=(mine)\r\nenvs=(Pendulum-v1)\r\nnoises=(none)\r\nseeds=(13 1 2)\r\n")
    words = ["my study.sh", "--out", out, "--jobs", "1", "--", "--note", odd, ""]
    for _ in range(2):
        result = sweep(*words, root=clone, cwd=tmp_path)
        assert result.returncode == 1 and f"failed: {out}/Pendulum-v1/none/mine/seed-13/log.txt" in result.stdout
    calls = {path.parent.name: path.read_text().splitlines() for path in out.rglob("calls")}
    assert {name: len(lines) for name, lines in calls.items()} == {"seed-13": 2, "seed-1": 1, "seed-2": 1}
    assert f"'--note', {odd!r}, ''" in calls["seed-1"][0]
    assert {path.name for path in tmp_path.iterdir()} == {clone.name, out.name, "my study.sh"}
    status = sweep(words[0], "--status", "--seeds", "1", "2", "3", "13", *words[1:], root=clone, cwd=tmp_path)
    assert status.stdout.endswith("2 done, 0 running, 1 failed, 1 missing\n")


def test_a_rerun_with_mistaken_flags_leaves_a_run_finished(clone, tmp_path):
    words = ["quick", "--algos", "mine", "--noises", "none", "--seeds", "1"]
    sweep(*words, root=clone, cwd=tmp_path, check=True)
    assert "0 done, 0 running, 1 failed" in sweep(*words, "--", "--refuse", root=clone, cwd=tmp_path).stdout
    assert sweep(*words, "--status", root=clone, cwd=tmp_path).stdout == "1 done, 0 running, 0 failed, 0 missing\n"


def test_runs_spread_over_gpus_and_render_where_they_train(clone, tmp_path):
    words = ["quick", "--algos", "mine", "--noises", "none", "--seeds", "1", "2", "3", "4", "--jobs", "4"]
    sweep(*words, root=clone, cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": "2,5", "TOGETHER": "4"}, check=True)
    gpus = sorted(path.read_text().rpartition("], ")[2] for path in tmp_path.rglob("calls"))
    assert gpus == ["'2', '2')\n"] * 2 + ["'5', '5')\n"] * 2


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_leaves_no_process_and_resumes(stop, tmp_path):
    words = ["quick", *GRID, "--seeds", "1", "--out", str(tmp_path / "out")]
    flags = ["--", *shlex.split(TINY), "--total-timesteps", "1200"]
    command = [BASH, ROOT / "benchmark/sweep.sh", *words, *flags]
    with subprocess.Popen(command, env=ENVIRONMENT, start_new_session=True, preexec_fn=hear_interrupts) as process:
        wait_for(lambda: len(list(tmp_path.rglob("replay-*"))) > 1)
        children = psutil.Process(process.pid).children(recursive=True)
        assert sweep(*words, "--status", *flags).stdout == "0 done, 1 running, 0 failed, 0 missing\n"
        os.killpg(process.pid, stop)
    wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in children), 10)
    assert sweep(*words, "--status", *flags).stdout == "0 done, 0 running, 0 failed, 1 missing\n"
    sweep(*words, *flags, check=True)
    unbroken = train("sac", tmp_path / "unbroken", "--noise-std 4 --total-timesteps 1200")
    assert_same_run(next((tmp_path / "out").rglob("seed-1")), unbroken)


def hear_interrupts():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a test run in the background would pass on "ignore"
