"""The linear filter: its fit, and its life in a run."""

from contextlib import closing

import numpy as np
import pytest
import scipy.linalg
import torch
from helpers import METHODS, assert_same_run, checkpoint, crash_at_update, evaluations, parse, script, train

from common import EnvArgs, RunError, filtering, fit_filter, learn_filter, make_envs, make_noise, set_filters

FLAGS = "--noise projection --noise-dim 4 --noise-correlation 0.5 --obs-filter cca --filter-steps 200"


def linear_system(noise_dim=9, count=8000):
    """Three state values follow s′ = 0.9 s + a. They are mixed with noise at σ = 8, by the matrix that is returned."""
    rng = np.random.default_rng(0)
    action, state = rng.uniform(-1, 1, (count, 3)), np.zeros((count + 1, 3))
    for t in range(count):
        state[t + 1] = 0.9 * state[t] + action[t]
    matrix = rng.normal(size=(3 + noise_dim, 3 + noise_dim))
    obs = np.hstack([state, rng.normal(5, 8, (count + 1, noise_dim))]) @ matrix
    return (obs[:-1], action, obs[1:]), matrix


@pytest.mark.parametrize("noise_dim", [9, 0])
def test_cca_passes_the_state_at_unit_variance_and_damps_the_noise(noise_dim):
    transitions, mixing = linear_system(noise_dim)
    mean, matrix, kept = fit_filter(*transitions)
    gains = np.linalg.norm(mixing @ matrix, axis=1)
    assert kept == 3
    np.testing.assert_allclose(gains[:3], ((1 - 0.81) * 3) ** 0.5, rtol=0.1)  # 1 over the state's spread
    np.testing.assert_allclose(gains[3:] * 8, 0.02, atol=0.02)
    np.testing.assert_allclose(mean, transitions[2].mean(0))


def test_whitening_gives_unit_covariance():
    transitions, _ = linear_system()
    mean, matrix, _ = fit_filter(*transitions, kind="whiten")
    np.testing.assert_allclose(np.cov(((transitions[2] - mean) @ matrix).T), np.eye(12), atol=1e-3)


def test_cca_agrees_with_the_generalised_eigenproblem():
    rng = np.random.default_rng(0)
    obs, action = rng.normal(size=(3000, 6)), rng.normal(size=(3000, 1))
    next_obs = (obs * [2, 0.5, 0.13, 0.11, 0, 0] + rng.normal(size=obs.shape)) @ rng.normal(size=(6, 6))
    joint = np.cov(np.hstack([next_obs, obs, action]).T, bias=True)
    yy, yp, pp = joint[:6, :6], joint[:6, 6:], joint[6:, 6:]
    squares, vectors = scipy.linalg.eigh(yp @ np.linalg.solve(pp, yp.T), yy)
    weights = np.clip(2 * (squares**0.5 / ((6**0.5 + 7**0.5) / 3000**0.5) - 1), 0.02, 1)
    assert ((weights > 0.02) & (weights < 1)).any()
    matrix = fit_filter(obs, action, next_obs)[1]
    np.testing.assert_allclose(matrix @ matrix.T, vectors * weights**2 @ vectors.T, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("kind", ["whiten", "cca"])
def test_constant_and_duplicated_coordinates_are_neither_lost_nor_blown_up(kind):
    (obs, action, next_obs), _ = linear_system(0)
    obs, next_obs = (np.hstack([x, x[:, :1], np.full((len(x), 1), 7.1)]).astype(np.float32) for x in (obs, next_obs))
    _, matrix, kept = fit_filter(obs, action, next_obs, kind)
    gains = np.linalg.svd(matrix, compute_uv=False)
    assert 1e-3 < gains.min() < gains.max() < 100 and kept == (3 if kind == "cca" else 5)


def test_no_transition_crosses_a_reset():
    args = EnvArgs("toy_envs:Ending-v0", noise="none", num_envs=3)
    obs, action, next_obs = filtering._uniform_transitions(args, make_noise(args), 500)
    assert len(obs) == 500 and len(set(obs[:, 0])) > 100
    np.testing.assert_allclose(next_obs, np.c_[obs[:, 0], obs[:, 1] + 1, 4 + 2 * action], atol=1e-6)


def test_the_fit_sees_only_noisy_observations_and_actions(monkeypatch, capsys):
    args = EnvArgs("Pendulum-v1", noise="projection", noise_std=8)
    expected = learn_filter(args, make_noise(args), "cca", 2000)
    assert "keeps 3 of 35 directions, after 2,000 extra steps" in capsys.readouterr().out
    with closing(make_envs(args, make_noise(args))) as envs:
        blind = type("Blind", (), {"num_envs": 10, "action_space": envs.action_space, "close": lambda _: None})()
        blind.reset = lambda **options: (envs.reset(**options)[0], None)
        blind.step = lambda action: (*envs.step(action)[:4], None)
        monkeypatch.setattr(filtering, "make_envs", lambda *_: blind)
        seed_alone = type("Seed", (), {"seed": args.seed})
        np.testing.assert_equal(learn_filter(seed_alone, None, "cca", 2000), expected)


@pytest.mark.parametrize("method", METHODS)
def test_every_encoder_reads_the_filtered_observation(method):
    args = parse(method, "--obs-filter cca" + " --isolated" * (method != "sac"))
    agent = script(method).Agent((1, 5), 1, args, torch.device("cpu"))
    encoders = [each for each in agent.modules() if isinstance(each, script(method).Encoder)]
    centre, matrix, obs = torch.randn(5), torch.randn(5, 5), torch.randn(4, 1, 5)
    expected = [encoder.body((obs[:, 0] - centre) @ matrix) for encoder in encoders]
    set_filters(agent, centre.numpy(), matrix.numpy())
    assert len(encoders) == (2 if method == "sac" else 4)
    torch.testing.assert_close([encoder(obs) for encoder in encoders], expected)


def test_a_run_fits_once_and_keeps_its_filter(tmp_path, monkeypatch):
    unbroken = train("simsr", tmp_path / "unbroken", FLAGS, "--eval-noise-std", 3)
    crash_at_update(monkeypatch, "simsr", 55)
    with pytest.raises(KeyboardInterrupt):
        train("simsr", tmp_path / "resumed", FLAGS, "--eval-noise-std", 3)
    monkeypatch.setattr(script("simsr"), "learn_filter", None)
    assert_same_run(train("simsr", tmp_path / "resumed", FLAGS, "--eval-noise-std", 3), unbroken)
    assert evaluations(unbroken)[-1]["step"] == "160"
    flags = ["--load", unbroken, "--run-dir", tmp_path / "loaded"]
    loaded = script("simsr").main(parse("simsr", "--total-timesteps 0 --noise-std 8", *flags))
    fitted = checkpoint(unbroken)["agent"]["encoder.input.filter"]
    assert not fitted.equal(torch.eye(9).double())
    assert script("simsr").load_agent(loaded).target_encoder.input.filter.equal(fitted)
    with pytest.raises(RunError, match="--obs-filter has no effect with --load"):
        parse("simsr", "--obs-filter whiten --load", unbroken)
