"""The shell sweep. Set SWEEP_BASH to test another shell, such as bash 3.2."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from helpers import ROOT, TINY, assert_same_run, parse, run, slow, train, wait_for

BASH = os.environ.get("SWEEP_BASH", "bash")
ENVIRONMENT = os.environ | {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
GRID = ["--algos", "sac", "--noises", "gaussian:4"]
# A user's eighth script, which records how it was started. Seed 13 fails, and so does --refuse.
MINE = """
import hashlib, json, os, pathlib, sys, time
if __name__ == "__main__":
    folder = pathlib.Path(sys.argv[-1])
    with (folder / "calls").open("a") as file:
        print((sys.argv[1:], os.getenv("CUDA_VISIBLE_DEVICES"), os.getenv("MUJOCO_EGL_DEVICE_ID")), file=file)
    assert "CUDA_DEVICE_ORDER" not in os.environ
    digest = hashlib.sha256(pathlib.Path(__file__).read_bytes()).hexdigest()
    (folder / "config.json").write_text(json.dumps({"script_sha256": digest}))
    (folder / "eval.csv").touch()
    while len(list(folder.parent.glob("*/calls"))) < int(os.environ.get("TOGETHER", 0)):
        assert time.time() - (folder / "calls").stat().st_mtime < 60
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
    (root / "benchmark/_sweep/check.py").write_text("import sys; sys.stdin.read()")  # the real one imports PyTorch
    return root


@pytest.mark.parametrize(("study", "count"), [slow("pixels", 2940), ("isolated", 360), slow("isolated-pixels", 1750)])
def test_status_counts_a_studys_runs(study, count, tmp_path):
    assert sweep(study, "--status", cwd=tmp_path).stdout == f"0 done, 0 running, 0 failed, {count} missing\n"


@pytest.mark.parametrize(
    ("study", "count"),
    [
        slow("state", 15120),
        slow("design", 648),
        slow("zp", 144),
        slow("projection", 1008),
        ("filter", 30),
        slow("filter-full", 1),
        slow("correlation", 27),
        slow("bodies", 75),
        slow("ranking", 7),
        slow("findings", 63),
        slow("findings-long", 12),
        slow("pixels-small", 33),
    ],
)
def test_a_dry_run_prints_each_run_once(study, count, tmp_path):
    result = sweep(study, "--dry-run", cwd=tmp_path, check=True)
    folders = [line.rpartition("--run-dir ")[2] for line in result.stdout.splitlines()]
    assert len(folders) == len(set(folders)) == count and not list(tmp_path.iterdir())


@pytest.mark.slow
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
        ("quick -- --basic", "sac_continuous.py refuses its flags"),
        slow("quick -- --gamma 7", "--gamma"),
        ("quick -- --help", "run it alone"),
        slow("quick --slurm -- --device cudaa", "--device"),
        slow("quick -- --device cuda", "--device cuda is not available"),
        slow("quick --algos dbc --envs cartpole-swingup Pendulum-v1", "--reward-range"),
        ("pixels", "--background-dir"),
        slow("pixels --algos sac --background-dir .", "no readable clip"),
        slow("pixels --algos sac --noises none", "--obs pixels needs OpenGL"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(words, message, tmp_path):
    result = sweep(*words.split(), cwd=tmp_path, env={"MUJOCO_GL": "broken"} if "OpenGL" in message else None)
    assert (result.returncode, result.stdout) == (2, "") and message in result.stderr and not list(tmp_path.iterdir())


def test_text_stays_text_failures_are_listed_and_finished_runs_are_skipped(clone, tmp_path):
    shutil.copy(ROOT / "benchmark/_sweep/check.py", clone / "benchmark/_sweep")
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


def study(tmp_path, text, *words):
    (tmp_path / "mine.sh").write_text(f"\ufeffenvs=(cartpole-swingup) noises=(gaussian:4) seeds=(1)\n{text}\n")
    return sweep("mine.sh", *words, cwd=tmp_path)


def test_a_methods_own_flags_win_and_every_variant_has_a_folder(tmp_path):
    text = 'algos=("sac --total_timesteps=5000" "sac --exp-name é" "sac --exp-name ü" "sac --exp-name ü")\n'
    result = study(tmp_path, text + "[[ $UNSET ]] && seeds=(2)", "--dry-run", "--", "--total-timesteps", "2500")
    lines = run(["bash", "-c", result.stdout.replace(sys.executable, "echo")], check=True).stdout.splitlines()
    runs = [parse("sac", line.partition(" ")[2]) for line in lines]
    assert [args.total_timesteps for args in runs] == [5000, 2500, 2500] and len({args.run_dir for args in runs}) == 3
    assert "keeps its own --total-timesteps" in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("algos=(sac", "mine.sh is not valid shell"),
        ("algos = sac", "mine.sh failed at: algos = sac"),
        ("", "the study mine must set"),
        ("algos=(sac); wanted() { false; }", "the grid has no runs"),
        ('algos=("sac --noise-std 2")', "--noise-std twice"),
        ('algos=("sac --layer-norm") variants=(--no-layer-norm)', "--layer-norm twice"),
    ],
)
def test_a_faulty_study_is_named(text, message, tmp_path):
    result = study(tmp_path, text, "--status")
    assert result.returncode == 2 and message in result.stderr


def test_wanted_gets_the_method_and_can_change_nothing(tmp_path):
    text = 'algos=(sac "sac --layer-norm" "simsr --basic" simsr) work=kept; mkdir kept; echo hello\n'
    text += "wanted() { arm=0 seed=9; echo touch x; [[ $1 == sac || $3 == --basic ]]; }"
    folders = [line.split("gaussian_4/")[-1] for line in study(tmp_path, text, "--dry-run").stdout.splitlines()]
    assert folders == ["sac/seed-1", "sac_layer-norm/seed-1", "simsr_basic/seed-1"] and (tmp_path / "kept").exists()


def test_wanted_gets_the_task_and_a_later_tasks_flags_are_checked_too(tmp_path):
    text = 'algos=(sac "dbc --gamma 2") envs=(cheetah-run walker-run) seeds=(1 2)\n'
    text += "wanted() { [[ $1 == sac || $4 == walker-run ]]; }"
    assert study(tmp_path, text, "--status").stdout.endswith(" 6 missing\n")
    assert "dbc_continuous.py refuses its flags" in study(tmp_path, text, "--dry-run").stderr


def test_a_script_in_the_users_own_project_is_swept(tmp_path):
    shutil.copytree(ROOT / "common", tmp_path / "my project/common")
    shutil.copy(ROOT / "algos/sac_continuous.py", tmp_path / "my project/own.py")
    words = ["--algos", "my project/own.py", "--", *shlex.split(TINY), "--total-timesteps", "40"]
    assert "1 done, 0 running, 0 failed" in study(tmp_path, "", *words).stdout
    assert (tmp_path / "runs/mine/cartpole-swingup/gaussian_4/own/seed-1/eval.csv").exists()


def test_a_study_names_a_script_by_its_path_and_one_that_cannot_find_common_is_refused(tmp_path):
    (tmp_path / "my project").mkdir()
    shutil.copy(ROOT / "algos/sac_continuous.py", tmp_path / "my project/own.py")
    text = 'algos=("my project/own.py --layer-norm")'
    result = study(tmp_path, text, "--dry-run")
    assert result.returncode == 2 and "own.py cannot find common/" in result.stderr
    (tmp_path / "my project/common").symlink_to(ROOT / "common")
    words = shlex.split(study(tmp_path, text, "--dry-run").stdout)
    assert words[1:3] == [str(tmp_path / "my project/own.py"), "--layer-norm"] and "/own_layer-norm/" in words[-1]


@pytest.mark.parametrize(
    ("more", "given"),
    [
        ("", ["none", "camera --noise-scale 0.2", "dcs --noise-scale 0 --background-dir /a --eval-background-dir /b"]),
        (
            "-- --eval-noise=video",
            ["none --eval-background-dir /b", "camera --noise-scale 0.2 --eval-background-dir /b"],
        ),
        ("-- --eval-noise color", ["none", "camera --noise-scale 0.2", "dcs --noise-scale 0 --background-dir /a"]),
    ],
)
def test_a_scenes_number_is_its_scale_and_clips_go_where_a_noise_uses_them(more, given, clone, tmp_path):
    words = "quick --algos mine --seeds 1 --noises none camera:0.2 dcs:0 --background-dir /a --eval-background-dir /b"
    printed = sweep(*words.split(), "--dry-run", *more.split(), root=clone, cwd=tmp_path).stdout
    assert re.findall("--noise (.*) --seed", printed)[: len(given)] == given


def test_a_slurm_task_fails_if_it_cannot_run_anything(tmp_path):
    (tmp_path / "list").write_text(f"true script.py --run-dir {tmp_path}/run\n")
    words = [BASH, ROOT / "benchmark/slurm.sbatch", ROOT / "benchmark", tmp_path / "list", 0, 1]
    environment = ENVIRONMENT | {"SLURM_ARRAY_TASK_ID": "0"}
    result = run(words, env=environment | {"TMPDIR": str(tmp_path / "gone")})
    assert result.returncode == 1 and "TMPDIR" in result.stderr
    assert run(words, env=environment).stdout.startswith("finished")


@pytest.mark.parametrize(("memory", "flags", "expected"), [(64e9, "", "2 any"), (9e9, "--device cpu", "1 cpu")])
def test_the_check_says_how_many_runs_fit_and_where(memory, flags, expected):
    code = f"import runpy, common.device as d; d.MEMORY = {memory}"
    code += "; runpy.run_path('benchmark/_sweep/check.py', {}, '__main__')"
    words = ["algos/sac_continuous.py", "--obs", "pixels", *flags.split()]
    result = run(
        [sys.executable, "-c", code, "nowhere", "walker-walk"], cwd=ROOT, input="\0".join([str(len(words)), *words, ""])
    )
    assert result.stdout.split() == expected.split()


def test_runs_on_the_cpu_take_the_cores_that_memory_allows_and_not_one_gpu(clone, tmp_path):
    (tmp_path / "nproc").write_text("#!/bin/sh\necho 8\n")
    (tmp_path / "nproc").chmod(0o755)
    (clone / "benchmark/_sweep/check.py").write_text("import sys; sys.stdin.read(); print('3\\ncpu')")
    environment = {"CUDA_VISIBLE_DEVICES": "0", "TOGETHER": "3", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    said = sweep("quick", "--algos", "mine", "--noises", "none", root=clone, cwd=tmp_path, env=environment).stdout
    assert "Running 3 at a time" in said and "3 done" in said


def test_a_limit_on_threads_is_no_limit_on_runs(clone, tmp_path):
    (tmp_path / "nproc").write_text('#!/bin/sh\necho "${OMP_NUM_THREADS:-3}"\n')
    (tmp_path / "nproc").chmod(0o755)
    environment = {"OMP_NUM_THREADS": "1", "TOGETHER": "3", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    result = sweep("quick", "--algos", "mine", "--noises", "none", root=clone, cwd=tmp_path, env=environment)
    assert "3 done" in result.stdout  # each waits until all three have started


def test_a_rerun_with_mistaken_flags_leaves_a_run_finished(clone, tmp_path):
    words = ["quick", "--algos", "mine", "--noises", "none", "--seeds", "1"]
    sweep(*words, root=clone, cwd=tmp_path, check=True)
    assert "0 done, 0 running, 1 failed" in sweep(*words, "--", "--refuse", root=clone, cwd=tmp_path).stdout
    assert sweep(*words, "--status", root=clone, cwd=tmp_path).stdout == "1 done, 0 running, 0 failed, 0 missing\n"


@pytest.mark.parametrize(("given", "egl"), [({}, "47"), slow({"MUJOCO_EGL_DEVICE_ID": "0"}, "00")])
def test_runs_spread_over_gpus_and_render_where_they_train(given, egl, clone, tmp_path):
    listing = "import os; print({'2': 4, '5': 7}[os.environ['CUDA_VISIBLE_DEVICES']])"  # EGL has an order of its own
    (clone / "benchmark/_sweep/egl_device.py").write_text(listing)
    words = ["quick", "--algos", "mine", "--noises", "none", "--seeds", "1", "2", "3", "4", "--jobs", "4"]
    sweep(*words, root=clone, cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": "2,5", "TOGETHER": "4"} | given, check=True)
    gpus = sorted(path.read_text().rpartition("], ")[2] for path in tmp_path.rglob("calls"))
    assert gpus == [f"'2', '{egl[0]}')\n"] * 2 + [f"'5', '{egl[1]}')\n"] * 2


def test_runs_of_an_edited_script_are_named_and_redone_on_request(clone, tmp_path):
    words = ["quick", "--algos", "mine", "--noises", "none", "--seeds", "1", "2"]
    assert "another version" not in sweep(*words, root=clone, cwd=tmp_path, check=True).stdout
    (clone / "algos/mine_continuous.py").write_text(MINE + "# an edit")
    for more in ([], ["--status"], ["--status", "--compile"]):
        said = sweep(*words, *more, root=clone, cwd=tmp_path, check=True).stdout
        assert "2 runs came from another version of the script (mine_continuous.py)" in said and "2 done" in said
    sweep(*words, "--redo", root=clone, cwd=tmp_path, check=True)
    assert len(list(tmp_path.rglob("calls"))) == 4  # the old ones are kept
    assert sweep(*words, "--status", root=clone, cwd=tmp_path).stdout == "2 done, 0 running, 0 failed, 0 missing\n"


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_leaves_no_process_and_resumes(stop, tmp_path):
    words = ["quick", *GRID, "--seeds", "1", "--out", str(tmp_path / "out")]
    flags = ["--", *shlex.split(TINY), "--total-timesteps", "1200", "--eval-frequency", "600"]
    command = [BASH, ROOT / "benchmark/sweep.sh", *words, *flags]
    with subprocess.Popen(command, env=ENVIRONMENT, start_new_session=True, preexec_fn=hear_interrupts) as process:
        wait_for(lambda: len(list(tmp_path.rglob("replay-*"))) > 1)
        children = psutil.Process(process.pid).children(recursive=True)
        assert sweep(*words, "--status", *flags).stdout == "0 done, 1 running, 0 failed, 0 missing\n"
        os.killpg(process.pid, stop)
    wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in children), 10)
    assert sweep(*words, "--status", *flags).stdout == "0 done, 0 running, 0 failed, 1 missing\n"
    sweep(*words, *flags, check=True)
    unbroken = train("sac", tmp_path / "unbroken", "--noise-std 4 --total-timesteps 1200 --eval-frequency 600")
    assert_same_run(next((tmp_path / "out").rglob("seed-1")), unbroken)


def hear_interrupts():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a test run in the background would pass on "ignore"


SLURM = {  # a queue that holds five jobs, and keeps them in a file
    "scontrol": "echo MaxArraySize = 1001",
    "squeue": "cat queue",
    "sbatch": """last=${2#--array=0-} queued=$(wc -l <queue)
        if ((queued + last >= 5)); then echo sbatch: error: QOSMaxSubmitJobPerUserLimit >&2; exit 1; fi
        for ((i = 0; i <= last; i++)); do echo $$_$i >>queue; done; echo $$""",
}


def on_slurm(clone, tmp_path, commands):
    """A sweep of nine runs, and the options that run it against these stand-ins."""
    for name, body in (SLURM | commands).items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "queue").touch()
    words = ["quick", "--algos", "mine", "--noises", "none", "--seeds", *map(str, range(9)), "--slurm"]
    return words, {"root": clone, "cwd": tmp_path, "env": {"PATH": f"{tmp_path}:{os.environ['PATH']}"}, "check": True}


@pytest.mark.parametrize("refusal", ["Invalid job array specification", "Resource temporarily unavailable"])
def test_other_limits_and_another_clusters_hidden_partition(refusal, clone, tmp_path):
    sbatch = SLURM["sbatch"].replace("QOSMaxSubmitJobPerUserLimit", refusal).replace("; echo $$", '; echo "$$;far"')
    squeue = "if [[ $* == *--all*--clusters=far* ]]; then echo CLUSTER: far; cat queue; fi"
    scontrol = "echo MaxArraySize = 1001; echo SchedulerParameters = max_array_tasks=4"
    words, options = on_slurm(clone, tmp_path, {"sbatch": sbatch, "squeue": squeue, "scontrol": scontrol})
    said = sweep(*words, **options).stdout
    assert "with 4 tasks" in said and "4 runs are left" in said
    assert "5 running, 0 failed, 4 missing" in sweep(*words, "--status", **options).stdout


def test_a_banner_from_sbatch_does_not_lose_the_jobs_id(clone, tmp_path):
    sbatch = f"echo 'Welcome; 99 hours are left'; {SLURM['sbatch']}; echo Goodbye"
    words, options = on_slurm(clone, tmp_path, {"sbatch": sbatch})
    sweep(*words, **options)
    assert "5 running, 0 failed, 4 missing" in sweep(*words, "--status", **options).stdout


def test_a_sweep_submits_what_fits_in_the_queue_and_goes_on_later(clone, tmp_path):
    words, options = on_slurm(clone, tmp_path, {})
    assert "7 runs are left" in sweep(*words, "--max-queued", "2", **options).stdout
    assert "4 runs are left" in sweep(*words, **options).stdout
    tasks = (tmp_path / "runs/quick/slurm/tasks").read_text().splitlines()
    assert [line[-1] for line in tasks] == list("01234")
    assert [line.split()[0] for line in tasks] == (tmp_path / "queue").read_text().split()
