"""A user's own task gives the right result, or a warning that names the cause."""

import json
import os
import random
import sys
from contextlib import closing

import numpy as np
import pytest
from helpers import ROOT, TINY, assert_same_run, run, train

from common import EnvArgs, make_envs, make_noise

PIXELS = {"obs": "pixels", "image_size": 16}


@pytest.mark.parametrize(
    ("task", "flags", "warning"),
    [
        ("user_tasks:NormalisedState-v0", {}, "keeps statistics in NormalizeObservation."),
        ("user_tasks:NormalisedReward-v0", {}, "keeps statistics in NormalizeReward"),
        ("user_tasks:Centred-v0", {}, "differs under the same seed"),
        ("user_tasks:Unseeded-v0", {}, "differs under the same seed"),
        ("user_tasks:BlueOnWhite-v0", PIXELS, "6.2% of user_tasks:BlueOnWhite-v0's frame. If they are not its backg"),
        ("user_tasks:BlueOnBlue-v0", PIXELS, "100.0% of user_tasks:BlueOnBlue-v0's frame, so little"),
        ("user_tasks:GrayStack-v0", PIXELS | {"noise": "none"}, "stacks gray frames"),
        ("user_tasks:History-v0", PIXELS | {"noise": "none", "action_repeat": 2}, "stacks gray frames"),
        ("user_tasks:Plain-v0", PIXELS, ""),
        ("user_tasks:GlobalDraws-v0", {}, ""),
        ("user_tasks:OldStyle-v0", {}, ""),
        ("MountainCarContinuous-v0", {}, ""),
    ],
)
def test_what_would_mislead_is_named_and_an_ordinary_task_is_quiet(task, flags, warning, capsys):
    args = EnvArgs(task, num_envs=2, **flags)
    with closing(make_envs(args, make_noise(args))) as envs:
        envs.reset(seed=0)
    said = capsys.readouterr().err
    assert warning in said and said.count("\n") == bool(warning)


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
