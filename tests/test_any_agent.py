"""Our tasks for any agent, through gym.make, and a user's own task for our scripts."""

import sys
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import ROOT, evaluations, parse, run, script

from common import EnvArgs, Noise, RunError, make_envs, make_noise

ID = "common:NoisyDMC-v0"
CASES = [
    {"env_id": "walker-walk", "noise": "projection", "noise_std": 4, "noise_correlation": 0.5},
    {"obs": "pixels", "image_size": 16, "action_repeat": 100, "shadow_size": 16},
]


@pytest.mark.renders
@pytest.mark.filterwarnings("ignore:.*Box observation space")  # a state has no bounds
@pytest.mark.parametrize(("flags", "shape"), [(CASES[0], (56,)), (CASES[1], (9, 16, 16))])
def test_it_passes_check_env_and_is_the_scripts_task(flags, shape):
    args = EnvArgs(**flags, num_envs=1)
    with gym.make(ID, **flags, render_mode="rgb_array") as env, closing(make_envs(args, make_noise(args))) as envs:
        check_env(env.unwrapped)
        np.testing.assert_array_equal(env.reset(seed=3)[0], envs.reset(seed=3)[0].reshape(shape))
        for _ in range(10):
            action = env.action_space.sample()
            (obs, *rest, info), (stacks, *rests, infos) = env.step(action), envs.step(action[None])
            np.testing.assert_array_equal(obs, stacks.reshape(shape))
            np.testing.assert_array_equal(info["clean"].ravel(), infos["clean"].ravel())
            assert rest == [each[0] for each in rests]
        assert env.render().shape[2] == 3 and env.render().std() > 0


@pytest.mark.slow
@pytest.mark.renders
def test_check_env_passes_in_a_new_process():
    code = f"import gymnasium as g, gymnasium.utils.env_checker as c; c.check_env(g.make('{ID}').unwrapped)"
    result = run([sys.executable, "-c", code], cwd=ROOT)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("noise", ["gaussian", "none"])
def test_unseeded_copies_start_apart(noise):
    flags = {"env_id": "toy_envs:Reach-v0", "obs": "pixels", "image_size": 16, "noise": noise}
    assert len({gym.make(ID, **flags).reset()[1]["clean"].tobytes() for _ in range(9)}) > 1


@pytest.mark.renders
def test_a_state_task_is_rendered_from_the_given_camera():
    with gym.make(ID, render_mode="rgb_array", camera=1, shadow_size=16) as env:
        env.reset(seed=0)
        physics = env.unwrapped._env.unwrapped.physics
        np.testing.assert_array_equal(env.render(), physics.render(256, 256, camera_id=1))


def test_copies_share_their_matrix_differ_in_their_noise_and_reset_themselves():
    flags = {"noise": "projection", "noise_dim": 2, "action_repeat": 100}
    with closing(gym.make_vec(ID, 3, **flags)) as envs:
        envs.reset(seed=0)
        steps = [envs.step(envs.action_space.sample()) for _ in range(25)]
    obs, clean = np.array([step[0] for step in steps]), np.array([step[4]["clean"] for step in steps])
    unmix = np.linalg.lstsq(obs[:, 0], clean[:, 0])[0]
    np.testing.assert_allclose(obs @ unmix, clean, atol=1e-3)
    noise = obs @ np.linalg.svd(np.linalg.pinv(unmix))[2][-1]
    assert len(set(noise[0].round(4))) == 3 and sum(step[3][0] for step in steps) == 2


def test_a_step_past_the_end_is_refused():
    env = gym.make(ID, action_repeat=1000)
    env.reset(seed=0)
    assert env.step([0])[3]
    with pytest.raises(RunError, match="has ended"):
        env.step([0])


def test_gym_make_refuses_what_would_have_no_effect():
    for flags in ({"noise": "none", "noise_std": 4}, {"num_envs": 4}, {"camera": 1}):
        with pytest.raises(RunError, match="has no effect"):
            gym.make(ID, **flags)


def test_nested_observations_are_flattened_and_a_reward_may_be_an_array():
    with closing(make_envs(EnvArgs("toy_envs:Nested-v0", num_envs=1, action_repeat=2), Noise())) as envs:
        envs.reset(seed=0)
        obs, reward, *_ = envs.step(np.zeros((1, 1), np.float32))
    assert (obs.tolist(), reward.tolist()) == ([[[3, 4, 0, 1, 5]]], [1])


@pytest.mark.parametrize(("task", "sky"), [("Reach", 200), ("ReachFirst", 200), ("Gray", 0)])
def test_a_users_pictures_are_brought_to_the_image_size(task, sky):
    with closing(make_envs(EnvArgs(f"toy_envs:{task}-v0", "pixels", image_size=32, num_envs=1), Noise())) as envs:
        obs = envs.reset(seed=0)[0]
        column = envs._local[0].unwrapped.column
    assert (obs.shape, obs.dtype) == ((1, 3, 3, 32, 32), np.uint8)
    assert np.flatnonzero(obs[0, 0, 0, 5] > 127).tolist() == list(range(2 * column, 2 * column + 8))
    assert obs[0, 0, 2, 5, (2 * column + 20) % 32] == sky


def test_simsr_learns_from_pixels_under_a_moving_background(tmp_path, backgrounds):
    flags = "--env-id toy_envs:Reach-v0 --obs pixels --image-size 16 --frame-stack 1 --noise video --gamma 0.5"
    flags += " --total-timesteps 1600 --learning-starts 300 --batch-size 32 --hidden-dim 64 --threads 1 --device cpu"
    args = parse("simsr", flags, "--background-dir", backgrounds / "train", "--run-dir", tmp_path)
    # Over 20 steps, uniform actions earn 6.1, the best constant action 9.2, and perfect ones 20.
    assert float(evaluations(script("simsr").main(args))[-1]["return"]) > 14
