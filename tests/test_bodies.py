"""--noise bodies."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import assert_same_run, crash_at_update, train

from common import Bodies, EnvArgs, denoising_factor, make_noise

FLAGS = {"env_id": "toy_envs:Limited-v0", "noise": "bodies", "num_bodies": 3}  # it shows [tag, time, last action]


def test_the_bank_is_200_uniform_episodes_and_follows_the_noises_seed():
    first, same, other = (
        make_noise(EnvArgs(**FLAGS, **seeds)).bank for seeds in ({}, {"seed": 2, "noise_seed": 1}, {"seed": 2})
    )
    assert first.shape == (200, 6, 3) and len(set(first[:, 0, 0])) == 200 and (first[:, :, 1] == range(6)).all()
    assert (first[:, 1:, 2].mean(), first[:, 1:, 2].var()) == pytest.approx((4, 16 / 12), abs=0.12)
    assert (first == same).all() and not (first == other).all()


def test_an_episode_plays_recorded_ones_in_step_whatever_the_agent_does():
    def episode(seed, action):
        first = env.reset(seed=seed)[0]
        return np.array([first, *(env.step([action])[0] for _ in range(5))]).reshape(6, 4, 3).swapaxes(0, 1)

    env = gym.make("common:NoisyDMC-v0", **FLAGS)
    left, right, another = episode(0, -1), episode(0, 1), episode(1, 1)
    assert all((env.unwrapped.noise.bank == body).all(axis=(1, 2)).any() for body in left[1:])
    assert (left[1:] == right[1:]).all() and (left[0] != right[0]).any() and (another[1:] != right[1:]).any()


def test_fresh_noise_is_uniform_over_the_whole_bank():
    rng, noise = np.random.default_rng(0), Bodies(np.arange(20.0).reshape(4, 5, 1), 2)
    clean = rng.normal(size=(4000, 1, 1))
    obs = noise(clean, rng)
    assert np.bincount(obs[:, 0, 1:].ravel().astype(int)) == pytest.approx([400] * 20, abs=70)
    assert abs(np.corrcoef(obs[:, 0, 1:].T)[0, 1]) < 0.05
    assert denoising_factor(lambda x: x[..., :1], obs, clean, noise)[0] == 1
    assert denoising_factor(lambda x: x[..., 1:], obs, clean, noise)[0] == pytest.approx(0, abs=0.01)


def test_a_run_resumes_exactly(tmp_path, monkeypatch):
    flags = "--noise bodies --num-bodies 2 --env-id cartpole-balance"
    noise = make_noise(EnvArgs("cartpole-balance", noise="bodies", num_bodies=2, action_repeat=50))
    monkeypatch.setattr("common.distractions._record_bodies", lambda args: noise.bank)  # recorded once, for time
    unbroken = train("simsr", tmp_path / "unbroken", flags)
    crash_at_update(monkeypatch, "simsr", 55)
    with pytest.raises(KeyboardInterrupt):
        train("simsr", tmp_path / "resumed", flags)
    assert_same_run(train("simsr", tmp_path / "resumed", flags), unbroken)
