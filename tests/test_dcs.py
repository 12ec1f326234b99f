"""The Distracting Control Suite, against values from its own code, and as a noise of ours."""

import json
import shutil
import sys
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch
from _report.results import read_runs
from dm_control import suite
from helpers import PIXELS, ROOT, assert_same_run, checkpoint, evaluations, parse, run, script, slow, train
from test_backgrounds import write_clip

from common import EnvArgs, Evaluator, Run, RunError, denoising_factor, make_envs, make_noise
from common.backgrounds import load_sky
from common.dcs import Camera, Scene
from common.scene_noise import DistractedTask

REFERENCE = json.loads((ROOT / "tests/data/dcs_values.json").read_text())
DOMAINS = [name for name in REFERENCE if name != "about"]
OTHERS = ["-".join(task) for task in suite.ALL_TASKS if task[0] != "lqr" and task[1] != "escape"]
SMALL = {"obs": "pixels", "image_size": 24, "shadow_size": 16, "frame_stack": 2}


def physics_at(env_id, qpos):
    physics = suite.load(*env_id.split("-")).physics
    physics.data.qpos[:] = qpos
    physics.forward()
    return physics


@pytest.mark.parametrize("env_id", DOMAINS)
def test_the_cameras_limits_and_poses_are_the_suites(env_id):
    for pose in REFERENCE[env_id]["poses"]:
        physics = physics_at(env_id, pose["qpos"])
        camera = Camera(physics, 0.3, False, np.random.default_rng(0))
        *place, camera.roll = pose["radius, azimuth, polar, roll"]
        camera.place = np.array(place)
        camera.apply(), camera.apply()
        np.testing.assert_allclose(physics.data.cam_xpos[0], pose["cam_xpos"], atol=2e-6)
        np.testing.assert_allclose(
            physics.data.cam_xmat[0], pose["cam_xmat"], atol=2e-4 if "reacher" in env_id else 2e-6
        )
    limits = REFERENCE[env_id]["limits of radius, azimuth and polar angle at 0.3"]
    camera = Camera(physics_at(env_id, REFERENCE[env_id]["poses"][0]["qpos"]), 0.3, False, np.random.default_rng(0))
    np.testing.assert_allclose(np.column_stack([camera.low, camera.high]), limits, atol=2e-6)


@pytest.mark.parametrize("env_id", DOMAINS)
def test_the_rates_of_change_are_the_suites(env_id):
    physics, rng, changes = physics_at(env_id, REFERENCE[env_id]["poses"][0]["qpos"]), np.random.default_rng(0), []
    scene = Scene(physics, 0.1, 0.1, dynamic=True)
    for _ in range(8):
        scene.reset(rng)
        history = []
        for _ in range(300):
            scene.step(), scene.apply()
            history.append([*physics.data.cam_xpos[0], scene._parts[0].roll, *physics.model.mat_rgba[:, :3].ravel()])
        moves = np.diff(history, axis=0)
        changes.append([np.linalg.norm(moves[:, :3], axis=1).mean(), abs(moves[:, 3]).mean(), abs(moves[:, 4:]).mean()])
    expected = REFERENCE[env_id]["mean change per control step at 0.1: position, roll, colour"]
    np.testing.assert_allclose(np.mean(changes, axis=0), expected, rtol=0.1)


def test_colours_fill_their_range_and_hold_still_unless_dynamic():
    physics, rng, drawn = suite.load("walker", "walk").physics, np.random.default_rng(0), []
    own = physics.model.mat_rgba.copy()
    scene = Scene(physics, color_scale=0.2)
    for _ in range(300):
        scene.reset(rng), scene.apply()
        drawn.append(physics.model.mat_rgba.copy())
        scene.step(), scene.apply()
        np.testing.assert_array_equal(physics.model.mat_rgba, drawn[-1])
    np.testing.assert_allclose(np.min(drawn, 0)[:, :3], (own[:, :3] - 0.2).clip(0, 1), atol=0.015)
    np.testing.assert_allclose(np.max(drawn, 0)[:, :3], (own[:, :3] + 0.2).clip(0, 1), atol=0.015)
    assert (np.array(drawn)[..., 3] == own[:, 3]).all()


@pytest.mark.renders
def test_the_sky_plays_any_clip_to_and_fro(tmp_path):
    for index in range(3):
        write_clip(tmp_path / f"{index}.mkv", [(100 * index, 80 * t, 0) for t in range(3)])
    flags = {"noise_scale": 0, "noise_dynamic": True, "action_repeat": 1, "background_dir": tmp_path}
    clips, plays = set(), set()
    with DistractedTask(make_noise(EnvArgs(noise="dcs", **flags, **SMALL))) as task:
        for seed in range(12):
            frames = [task.reset(seed=seed)[0], *(task.step(np.zeros(1))[0] for _ in range(3))]
            corners = np.array(frames)[:, :, 0, 0]
            clips.add(round(corners[0, 0] / 100))
            plays.add("".join(str(round(green / 80)) for green in corners[:, 1]))
    assert clips == {0, 1, 2} and plays == {"0121", "1210", "2101", "1012"}


@pytest.mark.parametrize(("count", "lengths"), [(3, [6] * 3), (4, [5] * 4), (8, [4] * 5)])
def test_a_large_folder_is_cut_short_and_then_sampled(count, lengths, tmp_path, monkeypatch):
    monkeypatch.setattr("common.backgrounds._FOLDER_FRAMES", 20)
    monkeypatch.setattr("common.backgrounds._FEWEST_FRAMES", 4)
    for index in range(count):
        write_clip(tmp_path / f"{index}.mkv", [index] * 6)
    assert [len(clip) for clip in load_sky(tmp_path, 8, np.random.default_rng(0), "")[0]] == lengths


@pytest.mark.renders
def test_the_noise_changes_no_reward_and_workers_change_nothing(backgrounds):
    def episode(**flags):
        args = EnvArgs("walker-walk", num_envs=2, action_repeat=20, **SMALL, **flags)
        with closing(make_envs(args, make_noise(args))) as envs:
            envs.reset(seed=0)
            steps = [envs.step(np.full((2, 6), (-1) ** t)) for t in range(5)]
        return np.array([step[0] for step in steps]), np.array([step[1] for step in steps])

    flags = {"noise": "dcs", "noise_dynamic": True, "background_dir": backgrounds / "train"}
    clean, distracted, spread = episode(noise="none"), episode(**flags), episode(**flags, workers=1)
    assert (clean[1] == distracted[1]).all() and (clean[0] != distracted[0]).mean() > 0.9
    np.testing.assert_array_equal(spread[0], distracted[0])


@pytest.mark.renders
@pytest.mark.parametrize("env_id", [*DOMAINS, "finger-turn_hard", *(slow(x) for x in OTHERS if x not in DOMAINS)])
def test_under_a_vanishing_noise_df_is_1(env_id, jagged):
    args = EnvArgs(env_id, noise="camera", noise_scale=1e-7, action_repeat=100, eval_episodes=3, **SMALL)
    with closing(Evaluator(args, make_noise(args))) as evaluator:
        actions = evaluator._settings[""].envs.action_space
        actions.seed(0)
        assert evaluator(lambda obs: actions.sample(), {"": torch.nn.Identity()}, 0)["df"] > 0.98


@pytest.mark.renders
def test_gym_make_and_df_with_a_scene_that_moves_across_the_stack():
    flags = {"noise": "camera", "noise_scale": 0.3, "noise_dynamic": True, "action_repeat": 20}
    with gym.make("common:NoisyDMC-v0", env_id="cartpole-balance", **flags, **SMALL) as env:
        first = env.reset(seed=0)[1]["clean"]
        steps = [env.step(np.zeros(1)) for _ in range(4)]
        noise = env.unwrapped.noise
    observations, clean = np.array([step[0] for step in steps]), np.array([step[4]["clean"] for step in steps])
    at_start, later = noise(np.array([first, clean[-1]]), np.random.default_rng(0))
    assert (at_start[:3] == at_start[3:]).all() and (later[:3] != later[3:]).mean() > 0.2
    assert (
        denoising_factor(torch.nn.Identity(), observations, clean, noise, samples=2)[0] < 0.3
    )  # the pole hardly moves
    with pytest.raises(RunError, match="simulator's states"):
        denoising_factor(torch.nn.Identity(), observations, observations, noise)


@pytest.mark.renders
def test_a_run_resumes_exactly_is_filmed_and_loads(tmp_path, monkeypatch, backgrounds, jagged):
    flags = f"{PIXELS} --noise dcs --noise-dynamic --background-dir {backgrounds}/train"
    flags += f" --eval-background-dir {backgrounds}/eval --total-timesteps 20"
    unbroken = train("sac", tmp_path / "unbroken", flags)
    save = Run.save
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Run, "save", lambda run, step: save(run, step) or 1 / (step - 10))
        train("sac", tmp_path / "resumed", flags)
    assert_same_run(train("sac", tmp_path / "resumed", flags, "--capture-video"), unbroken)
    assert (tmp_path / "resumed/video-20_ood.mp4").stat().st_size
    flags = "--total-timesteps 0 --eval-noise color --noise-scale 0.3 --load"
    (row,) = evaluations(script("sac").main(parse("sac", flags, unbroken, "--run-dir", tmp_path / "loaded")))
    assert float(row["df_raw"]) != float(row["df_ood_raw"])


@pytest.mark.renders
@pytest.mark.parametrize(("noise", "eval_noise"), [("none", "video"), ("camera", "none")])
def test_an_ood_noise_of_another_kind_changes_no_weight(noise, eval_noise, tmp_path, backgrounds, jagged):
    flags = f"{PIXELS} --noise {noise} --total-timesteps 10"
    ood = f"--eval-noise {eval_noise}"
    if eval_noise == "video":
        ood += f" --background-frames 9 --eval-background-dir {backgrounds}/eval"
    plain, both = train("sac", tmp_path / "plain", flags), train("sac", tmp_path / "both", f"{flags} {ood}")
    torch.testing.assert_close(checkpoint(both)["agent"], checkpoint(plain)["agent"], rtol=0, atol=0)
    row = evaluations(both)[-1]
    assert evaluations(plain)[-1].items() <= row.items()
    assert (row["df"] == "", row["df_ood"] == "") == (noise == "none", eval_noise == "none")
    assert set(read_runs(tmp_path).status) == {"finished"}


def test_the_file_works_alone(tmp_path):
    shutil.copy(ROOT / "common/dcs.py", tmp_path)
    code = "import os; os.environ['MUJOCO_GL'] = 'disable'; import dcs, numpy as np; from dm_control import suite"
    code += "; p = suite.load('hopper', 'hop').physics; p.forward(); before = p.data.cam_xpos[0].copy()"
    code += "; s = dcs.Scene(p, 0.1); s.reset(np.random.default_rng(0)); s.apply()"
    code += "; print((p.data.cam_xpos[0] != before).all())"
    assert run([sys.executable, "-c", code], cwd=tmp_path, check=True).stdout == "True\n"
