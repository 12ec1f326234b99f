"""A user's own task gives the right result, or a refusal that names the cause."""

import json
import os
import random
import sys
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, assert_same_run, checkpoint, run, train

from common import EnvArgs, Noise, RunError, make_envs, make_noise
from common.tasks import make_task

PIXELS = "--obs pixels --image-size 16"


@pytest.mark.parametrize(
    ("task", "flags", "message"),
    [
        ("NormalisedState", "", "NormalizeObservation, whose running statistics.*scale by constants"),
        ("NormalisedReward", "", "NormalizeReward, whose running statistics"),
        ("Holder", "", "NormalizeObservation, whose running statistics"),
        ("MyScaling", "", "MyScaling, whose running statistics"),
        ("BlueOnWhite", PIXELS, "6.2% of .* frame, so it has no blue background. Paint"),
        ("BlueOnBlue", PIXELS, "100.0% of .* frame, so nothing is left"),
        ("GrayStack", f"{PIXELS} --noise none", "FrameStackObservation.*--frame-stack"),
        ("FourFrames", PIXELS, "FrameStackObservation.*--frame-stack"),
        ("TwoRewards", "", "gives 2 rewards a step"),
    ],
)
def test_what_would_mislead_is_refused_before_anything_is_written(task, flags, message, tmp_path):
    with pytest.raises(RunError, match=message):
        train("sac", tmp_path / "run", f"--env-id user_tasks:{task}-v0 {flags}")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("task", ["user_tasks:GrayStack-v0", "user_tasks:OldStyle-v0", "MountainCarContinuous-v0"])
def test_an_ordinary_task_on_state_is_taken_quietly(task, capsys):
    args = EnvArgs(task, num_envs=2)
    with closing(make_envs(args, make_noise(args))) as envs:
        np.testing.assert_array_equal(envs.reset(seed=0)[0], envs.reset(seed=0)[0])
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("task", ["SeedsTorch", "DrawsTorch"])
def test_a_task_cannot_move_torchs_stream(task, tmp_path):
    flags = f"--env-id user_tasks:{task}-v0 --action-repeat 1 --total-timesteps 60"
    often, seldom = (train("simsr", tmp_path / str(n), flags, "--eval-frequency", n) for n in (6, 60))
    torch.testing.assert_close(checkpoint(often)["agent"], checkpoint(seldom)["agent"], rtol=0, atol=0)
    args = EnvArgs(f"user_tasks:{task}-v0", noise="none", num_envs=3)
    before = torch.get_rng_state()
    with closing(make_envs(args, make_noise(args))) as envs:
        starts = {*envs.reset(seed=1)[0].ravel(), *envs.reset()[0].ravel()}
    assert torch.get_rng_state().equal(before) and len(starts) == (1 if task == "SeedsTorch" else 6)


def test_global_draws_follow_the_seed_and_leave_the_callers_alone(tmp_path):
    flags = "--env-id user_tasks:GlobalDraws-v0 --action-repeat 1 --total-timesteps 60"
    for seed, more in enumerate(["", "--checkpoint-frequency 10"]):
        np.random.seed(seed), random.seed(seed)
        train("sac", tmp_path / str(seed), f"{flags} {more}")
    assert_same_run(tmp_path / "0", tmp_path / "1")
    args = EnvArgs("user_tasks:GlobalDraws-v0", noise="none", num_envs=3)
    np.random.seed(7), random.seed(7)
    with closing(make_envs(args, make_noise(args))) as envs:
        assert len(set(envs.reset()[0].ravel())) == len(set(envs.reset(seed=1)[0].ravel())) == 3
    assert (np.random.rand(), random.random()) == (np.random.RandomState(7).rand(), random.Random(7).random())


def test_the_share_that_a_background_replaces_is_said_and_recorded(tmp_path, capsys):
    train("sac", tmp_path, "--env-id user_tasks:Plain-v0 --obs pixels --image-size 16 --action-repeat 1")
    assert json.loads((tmp_path / "config.json").read_text())["background_share"] == 15 / 16
    assert "replaces 93.8% of a frame" in capsys.readouterr().out


def headless(code, *words):
    environment = {name: value for name, value in os.environ.items() if name not in ("MUJOCO_GL", "DISPLAY")}
    result = run([sys.executable, "-c", code, *words], cwd=ROOT, env=environment | {"PYTHONPATH": "tests"})
    assert result.returncode == 0 and "warning: --" not in result.stderr, result.stderr
    return result.stdout


@pytest.mark.renders
def test_a_gymnasium_mujoco_task_draws_headless_and_each_copy_draws_itself(tmp_path):
    code = """
import sys, numpy as np
from algos.sac_continuous import *
args = parse_args(sys.argv[1:])
envs = make_envs(args, make_noise(args))
frames = envs.reset(seed=5)[0]
main(args)  # which opens and closes other copies
assert frames[0].std() > 5 and frames[1].std() > 5
for each in (envs, make_envs(args, make_noise(args))):
    assert (each.reset(seed=5)[0] == frames).all()
"""
    flags = f"{TINY} --env-id user_tasks:Rendered-v0 --obs pixels --image-size 16 --noise none --total-timesteps 0"
    headless(code, *flags.split(), "--run-dir", tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["renderer"].startswith(("egl: ", "osmesa: "))


@pytest.mark.renders
def test_copies_of_a_mujoco_task_share_one_view_and_the_camera_follows_the_body():
    code = """
import numpy as np
from common import EnvArgs, Noise, make_envs
envs = make_envs(EnvArgs("user_tasks:Reacher-v0", "pixels", image_size=32, num_envs=3), Noise())
frames = envs.reset(seed=[5] * 3)[0]
assert frames.std() > 5 and (frames == frames[0]).all()
envs = make_envs(EnvArgs("Hopper-v5", num_envs=1), Noise(), render=True)
hopper, bodies = envs._local[0].unwrapped, []
for metres in (0, 10):
    hopper.set_state(hopper.init_qpos + metres * np.eye(6)[0], hopper.init_qvel)
    red, _, blue = envs.render()[0].astype(int).T
    bodies.append((red > blue + 30).sum())
print(bodies[1] / bodies[0])
"""
    assert float(headless(code)) == pytest.approx(1, abs=0.2)


@pytest.mark.slow
@pytest.mark.renders
def test_forked_copies_draw_or_say_why_they_cannot(backgrounds):
    code = """
import sys, gymnasium as gym
flags = dict(obs="pixels", image_size=16, noise="video", background_dir=sys.argv[1], background_frames=5)
make = lambda: gym.make_vec("common:NoisyDMC-v0", 2, "async", **flags)
print(make().reset(seed=0)[0].shape)
gym.make("common:NoisyDMC-v0", **flags).reset()
try:
    make().reset()
except Exception as error:
    print(error)
"""
    said = headless(code, backgrounds / "train")
    assert "(2, 9, 16, 16)" in said and '"context": "spawn"' in said


def test_a_task_that_starts_at_a_sample_of_its_space_follows_the_seed():
    args = EnvArgs("user_tasks:Sampled-v0", noise="none", num_envs=2)
    one, other = make_envs(args, Noise()), make_envs(args, Noise())
    first = one.reset(seed=3)[0]
    np.testing.assert_array_equal(other.reset(seed=3)[0], first)
    np.testing.assert_array_equal(one.reset()[0], other.reset()[0])
    assert first[0] != first[1]


@pytest.mark.renders
@pytest.mark.parametrize("name", ["FarHopper", "FreeHopper"])
def test_a_tasks_own_camera_is_kept(name):
    with make_task(EnvArgs(f"user_tasks:{name}-v0", "pixels", image_size=32)) as task:
        ours = task.reset(seed=0)[0]
    with gym.make(f"user_tasks:{name}-v0") as plain:
        plain.reset(seed=0)
        theirs = plain.render().transpose(2, 0, 1)
        plain.unwrapped.mujoco_renderer.viewer.con.free()
    np.testing.assert_array_equal(ours, theirs)
