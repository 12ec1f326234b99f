"""Tasks against dm_control and Gymnasium themselves, and workers against one process."""

from contextlib import closing

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from dm_control import suite
from helpers import slow
from test_noise import PIXEL_TASKS

from common import EnvArgs, Noise, RunError, make_envs, make_noise
from common.noise import is_blue
from common.tasks import make_task

HEAVY = ("dog", "humanoid_CMU")  # slow to load, and not among the study's tasks
TASKS = [
    pytest.param(
        domain, task, marks=[pytest.mark.renders] * (task == "escape") + [pytest.mark.slow] * (domain in HEAVY)
    )
    for domain, task in suite.ALL_TASKS
    if domain != "lqr"
]


def build(**flags):
    args = EnvArgs(**flags)
    return closing(make_envs(args, make_noise(args)))


def flat(observation):
    return np.concatenate([np.ravel(value) for value in observation.values()]).astype(np.float32)


@pytest.mark.parametrize(("domain", "task"), TASKS)
def test_a_reseeded_task_equals_a_fresh_dm_control(domain, task):
    plain, rng = suite.load(domain, task, task_kwargs={"random": 7}), np.random.default_rng(0)
    spec = plain.action_spec()
    with build(env_id=f"{domain}-{task}", noise="none", num_envs=1, action_repeat=3) as envs:
        envs.reset(seed=1)
        envs.step(envs.action_space.sample())
        np.testing.assert_array_equal(envs.reset(seed=7)[0][0, 0], flat(plain.reset().observation))
        for action in rng.integers(-4, 5, (5 if domain == "dog" else 40, *spec.shape)) / 4:
            control = (spec.maximum + spec.minimum) / 2 + (spec.maximum - spec.minimum) / 2 * action
            steps = [plain.step(control) for _ in range(3)]
            obs, reward, *_ = envs.step(action[None])
            np.testing.assert_array_equal(obs[0, 0], flat(steps[-1].observation))
            assert reward[0] == pytest.approx(sum(step.reward for step in steps), rel=1e-12)
    plain.physics.free()


@pytest.mark.parametrize(("env_id", "repeat"), [("cartpole-swingup", 8), ("cartpole-balance", 7), ("finger-spin", 2)])
def test_a_whole_episode_has_dm_controls_length_and_return(env_id, repeat):
    plain, expected, total = suite.load(*env_id.split("-"), task_kwargs={"random": 3}), 0, 0
    step = plain.reset()
    with build(env_id=env_id, num_envs=1, action_repeat=repeat) as envs:
        envs.reset(seed=3)
        for action in np.random.default_rng(0).uniform(
            -1, 1, (envs.metadata["episode_steps"], *envs.action_space.shape)
        ):
            assert not step.last()
            for _ in range(repeat):
                if not step.last():
                    expected += (step := plain.step(action[0])).reward
            _, reward, terminated, truncated, _ = envs.step(action)
            total += reward[0]
            assert (terminated[0], truncated[0]) == (False, step.last())
    assert step.last()
    assert total == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("given", "name", "repeat"),
    [
        ("walker/walk", "walker-walk", 2),
        ("dm_control/walker-walk-v0", "walker-walk", 2),
        ("cartpole-swingup_sparse", "cartpole-swingup_sparse", 8),
        ("cartpole-balance", "cartpole-balance", 4),
        ("finger-spin", "finger-spin", 2),
        ("humanoid_CMU-run", "humanoid_CMU-run", 4),
        ("Pendulum-v1", "Pendulum-v1", 1),
        ("mine-v0", "mine-v0", 1),
        ("space/mine-v0", "space/mine-v0", 1),
    ],
)
def test_names_and_action_repeats(given, name, repeat):
    assert (EnvArgs(given).env_id, EnvArgs(given).action_repeat) == (name, repeat)


def test_a_gymnasium_task_rescales_actions_and_stops_repeating_at_its_end():
    with build(env_id="toy_envs:Limited-v0", noise="none", num_envs=3, action_repeat=3) as envs:
        assert isinstance(envs, gym.vector.VectorEnv)
        envs.reset(seed=0)
        obs, reward, *_ = envs.step(np.array([[-1], [0], [1]], np.float32))
        assert (obs[:, 0, 2].tolist(), reward.tolist()) == ([2, 4, 6], [3, 3, 3])
        obs, reward, _, truncated, _ = envs.step(np.zeros((3, 1), np.float32))
        assert (obs[:, 0, 1].tolist(), reward.tolist(), truncated.all()) == ([5, 5, 5], [2, 2, 2], True)


@pytest.mark.renders
def test_a_camera_and_a_shadow_size_give_dm_controls_picture():
    plain = suite.load("walker", "walk", task_kwargs={"random": 7})
    plain.physics.model.vis.quality.shadowsize = 16
    plain.reset()
    expected = plain.physics.render(64, 64, camera_id=1).transpose(2, 0, 1)
    plain.physics.free()
    for size in (16, None):
        flags = {"obs": "pixels", "noise": "none", "num_envs": 1, "image_size": 64}
        with build(env_id="walker-walk", camera=1, shadow_size=size, **flags) as envs:
            assert np.array_equal(envs.reset(seed=7)[0][0, 0], expected) == (size == 16)


@pytest.mark.renders
@pytest.mark.parametrize("env_id", PIXEL_TASKS.split())
@pytest.mark.parametrize("frames", [4, slow(250)])  # a shadow on a sunken foot shows in one frame of a hundred
def test_frames_are_dm_controls_bit_for_bit(env_id, frames):
    plain = suite.load(*env_id.split("-")).physics  # which keeps dm_control's own, larger buffer
    with make_task(EnvArgs(env_id, "pixels", action_repeat=8)) as task:
        task.action_space.seed(0)
        for step in range(frames):
            frame = task.step(task.action_space.sample())[0] if step % 30 else task.reset(seed=step)[0]
            for name in ("geom_pos", "geom_size", "geom_rgba", "site_pos", "site_size", "site_rgba", "body_pos"):
                getattr(plain.model, name)[:] = getattr(task.physics.model, name)
            mujoco.mj_copyData(plain.data.ptr, plain.model.ptr, task.physics.data.ptr)
            np.testing.assert_array_equal(frame.transpose(1, 2, 0), plain.render(84, 84, camera_id=0))
            assert 0.5 < is_blue(frame).mean() < 1  # so a background is not refused
            if step == 2:  # a larger picture makes room for itself, and later frames are none the worse
                np.testing.assert_array_equal(task.render(), plain.render(256, 256, camera_id=0))
    plain.free()


def test_each_environment_has_its_own_start_and_noise():
    with build(num_envs=10) as envs:
        obs = envs.reset(seed=5)[0][:, 0]
        assert len(set(obs[:, 0])) == len(set(obs[:, -1])) == 10
        np.testing.assert_array_equal(envs.reset(seed=5)[0][:, 0], obs)


def test_a_diverged_simulation_raises(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(make_envs(EnvArgs("walker-walk", num_envs=1), Noise())) as envs:
        envs.reset(seed=0)
        envs._local[0].unwrapped.physics.data.qvel[:] = 1e30
        with pytest.raises(RunError, match="diverged"):
            envs.step(envs.action_space.sample())


@pytest.mark.parametrize(("task", "message"), [slow("Diverging", "diverged"), ("Raising", "raised.*no licence")])
def test_a_workers_error_reaches_the_parent(task, message):
    with build(env_id=f"toy_envs:{task}-v0", num_envs=1, workers=1) as envs, pytest.raises(RunError, match=message):
        for _ in range(50):
            envs.reset(seed=0)
            envs.step(envs.action_space.sample())


def test_the_vector_contract():
    with build(env_id="toy_envs:Limited-v0", num_envs=3, action_repeat=5) as envs:
        actions = np.zeros((3, 1), np.float32)
        np.testing.assert_equal(envs.reset(seed=[9, 7, 8])[0], envs.reset(seed=7)[0][[2, 0, 1]])
        with pytest.raises(RunError, match="3 seeds"):
            envs.reset(seed=[1, 2])
        with pytest.raises(RunError, match=r"shape \(1, 1\).*\(3, 1\)"):
            envs.step(actions[:1])
        assert envs.step(actions)[3].all()
        envs.reset(options={"reset_mask": np.array([True, True, False])})
        with pytest.raises(RunError, match=r"has ended.*reset_mask"):
            envs.step(actions)


@pytest.mark.parametrize(
    "flags",
    [
        {"env_id": "toy_envs:Ending-v0", "noise": "projection", "noise_correlation": 0.9},
        pytest.param(
            {"obs": "pixels", "image_size": 16, "action_repeat": 300}, marks=[pytest.mark.renders, pytest.mark.slow]
        ),
    ],
)
def test_workers_equal_one_process(flags):
    with build(num_envs=3, **flags) as local, build(num_envs=3, workers=2, **flags) as spread:
        np.testing.assert_equal(spread.reset(seed=4), local.reset(seed=4))
        for action in np.random.default_rng(0).uniform(-1, 1, (12, 3, 1)).astype(np.float32):
            np.testing.assert_equal(spread.step(action), result := local.step(action))
            if (done := result[2] | result[3]).any():
                np.testing.assert_equal(*(envs.reset(options={"reset_mask": done}) for envs in (local, spread)))
