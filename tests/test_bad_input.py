"""Each fault gets a message that names it, and costs nothing."""

import json
import os
import re
import resource
import shutil

import psutil
import pytest
import torch
from helpers import TINY, checkpoint, command, run, train

from common import RunError
from common.tasks._opengl import find_renderer


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("sac --env-id walker-wlak", "--env-id.*nearest task is walker-walk"),
        ("sac --env-id cartpole_swingup", "nearest task is cartpole-swingup"),
        ("sac --env-id Pendulm-v1", "nearest task is Pendulum-v1"),
        ("sac --env-id nowhere:Task-v0", "--env-id.*nowhere"),
        ("sac --env-id a:b:c", "--env-id a:b:c"),
        ("sac --action-repeat 1000 --eval-episodes 1", "--eval-episodes"),
        ("sac --env-id CartPole-v1", "discrete or unbounded"),
        ("sac --env-id toy_envs:Unbounded-v0", "discrete or unbounded"),
        ("sac --env-id toy_envs:Endless-v0", "no time limit"),
        ("sac --env-id lqr-lqr_2_1", "no time limit"),
        ("sac --env-id Pendulum-v1 --obs pixels", "--obs pixels needs uint8 pictures"),
        ("sac --env-id toy_envs:Enormous-v0", "discrete or unbounded"),
        ("sac --env-id toy_envs:Largest-v0", "discrete or unbounded"),
        ("sac --env-id toy_envs:Gray-v0 --obs pixels", "no blue background.*--noise none"),
        ("sac --noise-dim 10001", "--noise-dim is 10001. Give at most 10000"),
        ("sac --num-envs 1001", "--num-envs.*at most 1000"),
        ("sac --obs pixels --frame-stack 65", "--frame-stack.*at most 64"),
        ("sac --eval-episodes 10001", "--eval-episodes.*at most 10000"),
        ("sac --noise-correlation 1", "--noise-correlation"),
        ("sac --noise-correlation nan", "--noise-correlation"),
        ("sac --noise none --noise-correlation 0.5", "--noise-correlation has no effect"),
        ("sac --obs pixels --noise-correlation 0.5", "--noise-correlation has no effect"),
        ("sac --obs pixels --obs-filter cca", "--obs-filter has no effect with --obs pixels"),
        ("sac --filter-steps 500", "--filter-steps has no effect"),
        ("sac --obs-filter cca --filter-steps 100", "37 dimensions need --filter-steps 338"),
        ("sac --env-id toy_envs:Limited-v0 --capture-video", "--capture-video"),
        ("sac --noise-std nan", "--noise-std is nan"),
        ("sac --eval-noise-mean inf", "--eval-noise-mean is inf"),
        ("sac --noise-std -1", "--noise-std is -1"),
        ("sac --num-envs 0", "--num-envs is 0"),
        ("sac --exp-name ''", "--exp-name is ''"),
        ("sac --seed -1", "--seed is -1"),
        ("sac --replay-ratio 0", "--replay-ratio is 0"),
        ("sac --gamma 1.5", "--gamma is 1.5"),
        ("sac --buffer-size 4", "--buffer-size is below --batch-size"),
        ("sac --total-timesteps 10", "--learning-starts"),
        ("sac --workers 3", "--workers is 3. Give at most 2"),
        ("sac --noise none --noise-std 4", "--noise-std has no effect with --noise none"),
        ("sac --projection-std 2", "--projection-std has no effect"),
        ("sac --image-size 64", "--image-size has no effect with --obs state"),
        ("sac --obs pixels --noise-dim 4", "--noise-dim has no effect with --obs pixels"),
        ("sac --obs pixels --image-size 8", "--image-size is 8"),
        ("sac --obs pixels --background-dir x", "--background-dir has no effect"),
        ("sac --obs pixels --noise projection", "--noise projection"),
        ("sac --noise video", "Add --obs pixels"),
        ("sac --device cuda:99", "--device cuda:99 is not available"),
        ("sac --cuda-graph", "--cuda-graph needs a CUDA device"),
        ("sac --image-shift 2", "--image-shift has no effect with --obs state"),
        ("sac --obs pixels --image-shift -1", "--image-shift is -1"),
        ("sac --obs pixels --image-shift 84", "--image-shift is 84. Give at most 83"),
        ("sac --camera 1", "--camera has no effect"),
        ("sac --obs pixels --env-id toy_envs:Reach-v0 --shadow-size 512", "--shadow-size has no effect"),
        ("sac --obs pixels --shadow-size 0", "--shadow-size is 0"),
        ("sac --obs pixels --camera 2", "--camera: cartpole-swingup has 2"),
        ("sac --noise-seed 2", "--noise-seed has no effect"),
        ("sac --buffer-size 1000000000000 --total-timesteps 1000000000000", "--buffer-size.*GB"),
        ("sac --hidden-dim 1000000", "--hidden-dim is 1000000. Give at most"),
        ("simsr --latent-dim 1000000", "--latent-dim is 1000000. Give at most"),
        ("sac --noise bodies --obs pixels", "--noise bodies adds to a state vector"),
        ("sac --noise bodies --num-bodies 0", "--num-bodies is 0"),
        ("sac --noise bodies --noise-std 2", "--noise-std has no effect"),
        ("sac --noise bodies --env-id toy_envs:Ending-v0 --action-repeat 1", "episodes of one length"),
        ("sac --num-bodies 2", "--num-bodies has no effect"),
        ("sac --noise camera", "Add --obs pixels"),
        ("sac --obs pixels --noise color --env-id toy_envs:Reach-v0", "changes a DMC task's scene"),
        ("sac --obs pixels --noise dcs --env-id quadruped-escape", "terrain"),
        ("sac --obs pixels --noise dcs", "--background-dir must name a folder"),
        ("sac --obs pixels --noise camera --noise-scale 0", "does nothing at --noise-scale 0"),
        ("sac --obs pixels --noise camera --noise-scale 2", "--noise-scale is 2.0. Give at most 1"),
        ("sac --noise-dynamic", "--noise-dynamic has no effect"),
        ("sac --noise none --eval-noise gaussian", "does not fit"),
        ("sac --eval-noise gaussian", "training's own noise"),
        ("sac --eval-noise camera", "--eval-noise camera.*--obs pixels"),
        ("sac --eval-noise bodies", "states of 45 values, and training's noise of 37"),
        ("sac --obs pixels --eval-noise video", "Give --eval-background-dir"),
        ("sac --obs pixels --eval-noise none --eval-noise-std 2", "no effect with --eval-noise none"),
        ("sac --load nowhere", "nowhere has no readable config.json"),
        ("deepmdp --zp-coef 0 --rp-coef 0", "both 0"),
        ("mico --metric-coef 0", "only loss"),
        ("mico --c-t 1", "--c-t is 1"),
        ("simsr --zp-coef 0", "untrained.*--basic"),
        ("simsr --zp-coef -1", "--zp-coef is -1"),
        ("simsr --basic --zp-coef 0 --ensemble-size 5", "--ensemble-size has no effect"),
        ("simsr --metric-coef 0 --target-trick", "--target-trick has no effect"),
        ("simsr --isolated-zp", "--isolated-zp has no effect without --isolated"),
        ("dbc --zp-coef 0 --rp-coef 0", "untrained"),
        ("dbc --isolated --metric-coef 0", "Nothing trains the --isolated encoder"),
        ("dbc --metric-coef 0 --reward-range 3", "--reward-range has no effect"),
        ("rap --nll-coef 0", "--nll-coef 0"),
        *((f"{method} --env-id Pendulum-v1", "--reward-range") for method in ("dbc", "rdbc", "rap")),
    ],
)
@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_bad_flags_leave_no_folder(case, message, tmp_path):
    method, _, flags = case.partition(" ")
    with pytest.raises(RunError, match=message):
        train(method, tmp_path / "run", flags)
    assert not (tmp_path / "run").exists()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_another_runs_folder_is_refused_and_untouched(tmp_path):
    before = contents(train("sac", tmp_path))
    with pytest.raises(RunError, match=r"--noise-std was 1\.0, not 4\.0, --seed was 1, not 2"):
        train("sac", tmp_path, "--seed 2 --noise-std 4")
    with pytest.raises(RunError, match="a run of sac, not simsr"):
        train("simsr", tmp_path)
    assert contents(tmp_path) == before


def test_a_flag_that_an_older_config_lacks_takes_its_default(tmp_path):
    config = json.loads((train("sac", tmp_path, "--keep-replay") / "config.json").read_text())
    del config["args"]["gamma"]
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    assert checkpoint(train("sac", tmp_path, "--total-timesteps 200"))["step"] == 200
    (tmp_path / "config.json").write_text(json.dumps(config | {"format": 99}))
    with pytest.raises(RunError, match="newer release"):
        train("sac", tmp_path)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return train("sac", tmp_path_factory.mktemp("saved"), "--keep-replay --total-timesteps 40")


@pytest.mark.parametrize("damage", ["cut", "flipped", "deleted"])
@pytest.mark.parametrize("name", ["checkpoint.pt", "replay-0.pt", "config.json"])
def test_a_damaged_file_is_named(name, damage, saved, tmp_path):
    data = bytearray((shutil.copytree(saved, tmp_path, dirs_exist_ok=True) / name).read_bytes())
    data[len(data) // 2] ^= 0xFF
    (tmp_path / name).write_bytes(data if damage == "flipped" else data[:100])
    if damage == "deleted":
        (tmp_path / name).unlink()
    before = contents(tmp_path)
    with pytest.raises(RunError, match=name):
        train("sac", tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("task", "message"), [("Diverging", "diverged"), ("Overflowing", "not finite.*critic")])
def test_a_run_that_blows_up_stops_with_its_last_checkpoint_whole(task, message, tmp_path):
    with pytest.raises(RunError, match=message):
        train("sac", tmp_path, f"--env-id toy_envs:{task}-v0 --action-repeat 1")
    assert checkpoint(tmp_path)["step"] == 80
    assert all(torch.isfinite(weight).all() for weight in checkpoint(tmp_path)["agent"].values())


@pytest.mark.slow
@pytest.mark.parametrize("limit", [3000, 100_000])  # bytes: the events fail first, or the checkpoint
def test_a_failed_write_is_one_line(limit, tmp_path):
    words = command(
        "sac", f"{TINY} --total-timesteps 800 --eval-frequency 40 --checkpoint-frequency 800", "--run-dir", tmp_path
    )
    result = run(words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "File too large" in result.stderr


@pytest.mark.slow
def test_state_needs_no_renderer_and_pixels_name_the_package(tmp_path):
    environment = os.environ | {"MUJOCO_GL": "broken"}
    run(command("sac", TINY, "--run-dir", tmp_path / "state"), env=environment, check=True)
    for flags in ("--obs pixels", "--env-id quadruped-escape"):
        result = run(command("sac", flags, "--run-dir", tmp_path / "none"), env=environment)
        assert (
            result.stderr.count("\n") == 1
            and f"{flags} needs OpenGL" in result.stderr
            and "libosmesa6" in result.stderr
        )
    assert not (tmp_path / "none").exists()


def test_a_renderer_that_does_not_start_gives_its_own_cause(monkeypatch):
    monkeypatch.setenv("PYOPENGL_PLATFORM", "glx")
    backend, fault = find_renderer.__wrapped__("osmesa")
    assert backend is None and re.search(r"osmesa fails with \w+Error: .*'glx'.*Unset .*PYOPENGL_PLATFORM=glx", fault)


def test_a_replay_beyond_ulimit_is_refused_like_any_other(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 500_000_000, limits[1]))
    try:
        with pytest.raises(RunError, match=r"not enough memory.*--buffer-size"):
            train("sac", tmp_path, "--buffer-size 6000000 --total-timesteps 6000000")
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
