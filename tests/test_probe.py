"""The probe, on encoders whose answers are known, and on whole runs."""

import json
import shutil

import numpy as np
import pandas as pd
import probe
import pytest
import torch
from _probe import episodes, measures, readout
from helpers import ROOT, checkpoint, edited_copy, train

from common import Background, EnvArgs, GaussianNoise, Noise, ProjectedNoise, RunError

NAMES = list("abcd")


def record_of(clean, noise, state):
    episode = np.arange(len(clean)) // (len(clean) // 10)
    return episodes.observe(episodes.Record(clean, state, 0 * episode, episode), [noise])


def measured(encoder, noise):
    """Four state values and four noise values, all of spread 1. `encoder` reads them before any projection."""
    clean = np.random.default_rng(0).normal(size=(2000, 1, 4)).astype(np.float32)
    unmix = torch.tensor(np.linalg.inv(noise.matrix(8)).T if isinstance(noise, ProjectedNoise) else np.eye(8)).float()
    played = {"ID": (record_of(clean, noise, clean[:, 0]), noise)}
    return measures.measure(lambda obs: encoder(obs[:, 0] @ unmix), played, NAMES)


@pytest.mark.parametrize("noise", [GaussianNoise(4), ProjectedNoise(4)])
@pytest.mark.parametrize(
    ("weights", "state_r2", "noise_r2", "share", "df", "rank"),
    [
        ([1, 1, 1, 1, 0, 0, 0, 0], 1, 0, 0, 1, 4),  # the state alone
        ([0, 0, 0, 0, 1, 1, 1, 1], 0, 1, 1, 0, 4),  # the noise alone
        ([1, 1, 0, 0, 0, 0, 0, 0], 0.5, 0, 0, 1, 2),  # half of the state, which DF cannot tell from all of it
        ([1, 1, 1, 1, 1e-3, 1e-3, 1e-3, 1e-3], 1, 1, 0, 1, 4),  # damped noise, which a read-out still finds
        ([0, 0, 0, 0, 0, 0, 0, 0], 0, 0, None, 0, 0),  # collapsed
    ],
)
def test_encoders_whose_answers_are_known(weights, state_r2, noise_r2, share, df, rank, noise):
    found = measured(lambda x: x * torch.tensor(weights) + 3, noise)
    figures = [found[name] for name in ("state_r2", "noise_r2", "noise_share", "df", "effective_rank")]
    assert figures == [pytest.approx(each, abs=0.04) for each in (state_r2, noise_r2, share, df, rank)]
    assert found["sensitivity"] == pytest.approx(weights, abs=0.08)
    assert list(found["state_r2_by_name"].values()) == pytest.approx(weights[:4], abs=0.02)


def test_the_noises_share_and_the_sensitivity_follow_its_spread():
    found = measured(lambda x: x, GaussianNoise(4, std=3))
    assert found["noise_share"] == pytest.approx(9 / 10, abs=0.01)
    assert found["sensitivity"] == pytest.approx([1] * 4 + [3] * 4, rel=0.08)


def test_a_latent_that_only_tells_episodes_apart_reads_out_nothing():
    rng, episode = np.random.default_rng(0), np.arange(1000) // 100
    targets = np.column_stack([rng.normal(size=10)[episode], np.ones(1000)])
    memorised, constant = readout.r_squared(np.eye(10)[episode], targets, episode)
    assert memorised < 0.01 and np.isnan(constant)  # split by rows, it would be 1


@pytest.mark.parametrize(("half", "state_r2", "of_noise"), [(slice(0, 4), 1, 0), (slice(4, 8), 0, 1)])
def test_on_pixels_an_encoder_of_the_body_and_one_of_the_background(half, state_r2, of_noise):
    rng = np.random.default_rng(0)
    state = rng.integers(50, 250, (500, 1))
    clean = np.zeros((500, 1, 3, 8, 8), np.uint8)
    clean[:, 0, 0, :4], clean[:, 0, 2, 4:] = state[:, :, None], 200  # a red body above a blue background
    noise = Background(np.broadcast_to(rng.integers(256, size=(99, 3, 1, 1), dtype=np.uint8), (99, 3, 8, 8)), 0)
    played = {"ID": (record_of(clean, noise, state), noise)}
    found = measures.measure(lambda obs: obs[:, 0, :, half].float().mean((2, 3)), played, ["height"])
    figures = [found[name] for name in ("state_r2", "noise_r2", "sensitivity_on_background", "background_area")]
    assert figures == pytest.approx([state_r2, of_noise, of_noise, 0.5], abs=0.03)


@pytest.mark.renders
def test_a_pixel_tasks_state_is_that_of_its_frames():
    flags = {"action_repeat": 200, "image_size": 16, "shadow_size": 16}
    (pixels, mean_return), (state, _) = (
        episodes.play(EnvArgs(obs=obs, **flags), Noise(), lambda obs: torch.ones(3, 1), 3, 3)
        for obs in ("pixels", "state")
    )
    np.testing.assert_array_equal(pixels.state, state.clean[:, 0])
    assert np.bincount(pixels.episode).tolist() == [5, 5, 5] and mean_return == pytest.approx(state.reward.sum() / 3)


def test_noise_r2_is_left_out_where_the_latent_could_not_hold_the_noise():
    found = measured(lambda x: x[:, 4:6], GaussianNoise(4))
    assert found["noise_r2"] is None and found["noise_share"] == pytest.approx(1, abs=0.04)


def test_runs_of_one_task_get_the_same_states_whatever_their_policies(tmp_path):
    """Two runs with one encoder, of which one always pushes to the left."""
    source = train("sac", tmp_path / "runs/=1+1", "--total-timesteps 0 --latent-dim 3")
    weights = checkpoint(source)
    weights["agent"]["actor.net.5.bias"][0] = -99
    torch.save(weights, shutil.copytree(source, tmp_path / "runs/deep/left") / "checkpoint.pt")
    probe._main([tmp_path / "runs"], episodes=5)
    table = pd.read_csv(tmp_path / "runs/probe/comparison.csv", index_col="encoder")
    assert list(table.index) == ["'=1+1", "deep/left"]
    assert table[["return", "state_r2", "df", "noise_share"]].nunique().tolist() == [2, 1, 1, 1]


@pytest.mark.parametrize("runs", [1, 3, 20, 25, 200])
def test_the_policies_give_as_many_episodes_as_uniform_actions_however_many_runs_there_are(runs):
    shares = episodes.shares(20, runs)
    assert (len(shares), sum(shares)) == (runs, 20) and max(shares) - min(shares) <= 1


@pytest.mark.slow
def test_more_runs_than_episodes(tmp_path):
    source = train("sac", tmp_path / "0", "--total-timesteps 0 --latent-dim 3 --env-id toy_envs:Limited-v0")
    for index in range(1, 6):
        shutil.copytree(source, tmp_path / str(index))
    probe._main([tmp_path], episodes=5)
    assert json.loads((tmp_path / "0/probe/probe.json").read_text())["episodes"] == 10


def test_a_loaded_run_on_bodies_has_no_untrained_baseline(tmp_path):
    source = train("sac", tmp_path / "a", "--total-timesteps 0 --env-id toy_envs:Limited-v0 --noise bodies")
    probe._main([train("sac", tmp_path / "b", "--total-timesteps 0 --load", source)], episodes=5)
    found = json.loads((tmp_path / "b/probe/probe.json").read_text())
    assert found["untrained"] is None and "loaded" in found["left_out"]["untrained"]
    assert found["noise_share"] == pytest.approx(8 / 9, abs=0.1)  # eight of nine bodies are noise


def test_names_come_from_the_task():
    assert episodes.state_names(EnvArgs()) == ["position 0", "position 1", "position 2", "velocity 0", "velocity 1"]
    assert episodes.state_names(EnvArgs("toy_envs:Nested-v0")) == ["a 0", "a 1", "b 0", "b 1", "b 2"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_users_untrained_copy_equals_its_baseline_and_its_folder_is_untouched(tmp_path, monkeypatch):
    edited_copy("simsr", tmp_path, monkeypatch, {})
    flags = "--total-timesteps 0 --noise projection --obs-filter cca --filter-steps 400 --eval-noise-std 3 --isolated"
    before = contents(run := train("mine", tmp_path / "run", flags))
    (tmp_path / "moved").mkdir()
    (tmp_path / "mine_continuous.py").rename(tmp_path / "moved/mine_continuous.py")
    with pytest.raises(RunError, match="--script"):
        probe._main([run])
    monkeypatch.chdir(tmp_path / "moved")
    probe._main([run], episodes=5)
    found = json.loads((run / "probe/probe.json").read_text())
    for encoder in (found, found["isolated"]):
        assert encoder["untrained"].items() <= encoder.items() and encoder["df_ood"] < encoder["df"]
    assert contents(run) == before and len(contents(run / "probe")) == 4
    (run / "checkpoint.pt").unlink()
    with pytest.raises(RunError, match=r"no run to probe.*checkpoint\.pt"):
        probe._main([run])


@pytest.mark.renders
def test_released_runs_and_one_with_neither_state_nor_noise_side_by_side(tmp_path, capsys):
    released = shutil.copytree(ROOT / "tests/data/format-1", tmp_path / "old")
    flags = "--env-id toy_envs:Reach-v0 --obs pixels --image-size 16 --noise none --total-timesteps 0"
    runs = [released / "state-finished", released / "pixels-finished", train("sac", tmp_path / "own", flags)]
    probe._main(runs, tmp_path / "out", episodes=5, background_dir=str(released / "clips"))
    table = pd.read_csv(tmp_path / "out/comparison.csv", index_col="encoder")
    assert table[["state_r2", "noise_r2"]].notna().sum(axis=1).to_dict() == {
        "old/state-finished": 2,
        "old/pixels-finished": 1,
        "own": 0,
    }
    assert "no state_r2: the task gives pictures alone" in capsys.readouterr().out
    (released / "clips/pictures/1.png").unlink()
    with pytest.raises(RunError, match=r"backgrounds .* have changed"):
        probe._main(runs[1:2], background_dir=str(released / "clips"))
