"""Replay against a plain record of the same episodes, as the training loop fills it."""

import itertools

import numpy as np
import pytest
import torch
from helpers import checkpoint, script, train

from common import RunError

sac = script("sac")
pytestmark = pytest.mark.usefixtures("jagged")


@pytest.fixture
def spy(monkeypatch):
    """Records every transition that the training environments make, and keeps the replay."""
    seen, make_envs, real_train = {"record": []}, sac.make_envs, sac.train

    def recording_envs(*args):
        envs = make_envs(*args)
        step = envs.step

        def recording_step(action):
            before, result = envs._obs.copy(), step(action)
            seen["record"] += zip(before, action, result[1].astype(np.float32), result[2], result[0], strict=True)
            return result

        envs.step = recording_step
        return envs

    def keeping_train(args, envs, evaluator, agent, replay, run):
        seen["replay"] = replay
        real_train(args, envs, evaluator, agent, replay, run)

    monkeypatch.setattr(sac, "make_envs", recording_envs)
    monkeypatch.setattr(sac, "train", keeping_train)
    return seen


def as_set(transitions):
    return {tuple(np.asarray(part).tobytes() for part in transition) for transition in transitions}


def sampled(replay):
    return list(zip(*(part.numpy() for part in replay.sample(3000, torch.Generator())), strict=True))


STATES = ["--env-id toy_envs:Ending-v0 --action-repeat 1", "--env-id toy_envs:Ending-v0", "--action-repeat 300"]
PIXELS = "--obs pixels --image-size 16 --action-repeat 200 --eval-episodes 1 --eval-frequency 999 --shadow-size 16"


@pytest.mark.parametrize(
    ("flags", "capacity"),
    [
        *itertools.product(STATES, [9, 33, 1000]),
        pytest.param(PIXELS, 33, marks=pytest.mark.renders),
        *(pytest.param(PIXELS, capacity, marks=[pytest.mark.renders, pytest.mark.slow]) for capacity in (9, 1000)),
    ],
)
def test_replay_holds_the_last_transitions_through_wrap_around_and_resume(flags, capacity, spy, tmp_path, monkeypatch):
    monkeypatch.setattr(sac.Agent, "update", lambda agent, batch: {})  # what is stored does not depend on it
    flags += f" --buffer-size {capacity} --keep-replay --checkpoint-frequency 10"
    for total in (80, 90):
        train("sac", tmp_path, f"{flags} --total-timesteps {total}")
        assert as_set(sampled(spy["replay"])) == as_set(spy["record"][-capacity:])
    pieces = checkpoint(tmp_path)["pieces"]
    assert [start for start, _ in pieces[1:]] == [end for _, end in pieces[:-1]]  # each row is written once
    assert pieces[0][1] > spy["replay"].row_count - spy["replay"].size  # and deleted when it is stale
    assert len(list(tmp_path.glob("replay-*"))) == len(pieces)


def test_a_time_limit_stores_the_true_last_observation_and_is_no_termination(spy, tmp_path):
    train("sac", tmp_path, "--env-id toy_envs:Limited-v0 --action-repeat 1 --noise none")
    batch = spy["replay"].sample(500, torch.Generator())
    assert set(batch.next_obs[:, 0, 1].tolist()) == {1, 2, 3, 4, 5}
    assert batch.obs[:, 0, 0].equal(batch.next_obs[:, 0, 0]) and not batch.terminated.any()
    torch.testing.assert_close(batch.next_obs[:, 0, 2], 4 + 2 * batch.action[:, 0])


@pytest.mark.renders
def test_stored_frames_are_the_renders_from_just_before_and_after_their_action(spy, tmp_path):
    from dm_control import suite

    from common import stream_seed

    train("sac", tmp_path, f"{PIXELS} --noise none --num-envs 1 --total-timesteps 5 --learning-starts 5")
    plain = suite.load("cartpole", "swingup", task_kwargs={"random": stream_seed(1, "environments", 0)})
    plain.physics.model.vis.quality.shadowsize = 16
    plain.reset()
    frames, expected = [plain.physics.render(16, 16, camera_id=0).transpose(2, 0, 1)] * 3, []
    for _, action, *_ in spy["record"]:
        reward = sum(plain.step(action).reward for _ in range(200))
        frames.append(plain.physics.render(16, 16, camera_id=0).transpose(2, 0, 1))
        expected.append((frames[-4:-1], action, np.float32(reward), False, frames[-3:]))
    plain.physics.free()
    assert len({frame.tobytes() for frame in frames}) == 6
    assert as_set(sampled(spy["replay"])) == as_set(expected)
    assert spy["replay"].rows["frame"].dtype == torch.uint8


@pytest.mark.renders
def test_a_million_pixel_steps_take_21_gb(monkeypatch, tmp_path):
    monkeypatch.setattr("common.device.MEMORY", 1e9)
    with pytest.raises(RunError, match=r"--buffer-size needs 21\.4 GB"):
        sac.main(
            sac.Args(obs="pixels", num_envs=1, eval_episodes=1, device="cpu", threads=1, run_dir=str(tmp_path / "run"))
        )
    assert not (tmp_path / "run").exists()
