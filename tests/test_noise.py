"""The noises, and the denoising factor under each."""

from contextlib import closing
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import make_agent, slow
from scipy import stats

from common import (
    Background,
    EnvArgs,
    Evaluator,
    GaussianBackground,
    GaussianNoise,
    NoisyObservation,
    ProjectedNoise,
    RunError,
    denoising_factor,
    make_envs,
    make_noise,
)

RNG = np.random.default_rng
BLUE = np.zeros((3, 4, 4), np.uint8) + np.uint8([0, 0, 9])[:, None, None]
NUMBERED = np.arange(50, dtype=np.uint8)[:, None, None, None] + np.zeros_like(BLUE)  # frame i is all i
PIXEL_TASKS = (
    "ball_in_cup-catch cartpole-balance cartpole-balance_sparse cartpole-swingup cartpole-swingup_sparse cheetah-run "
    "finger-spin hopper-hop pendulum-swingup point_mass-easy reacher-easy walker-run walker-stand walker-walk"
)


def test_gaussian_noise_has_its_moments_and_is_fresh_each_step():
    env = NoisyObservation(gym.make("Pendulum-v1"), GaussianNoise(dim=100, std=4, mean=-2))
    env.reset(seed=0)
    steps = [env.step([0.0]) for _ in range(200)]
    obs = np.array([step[0] for step in steps])
    assert obs[0] in env.observation_space
    np.testing.assert_array_equal(obs[:, :3], [step[4]["clean"] for step in steps])
    assert (obs[:, 3:].mean(), obs[:, 3:].std(axis=0).mean()) == pytest.approx((-2, 4), abs=0.1)


def test_projection_is_one_full_rank_matrix_per_seed_everywhere():
    def matrix(noise):
        clean = RNG(0).normal(size=(500, 5))
        mixed = GaussianNoise(noise.dim, noise.std, noise.mean)(clean, RNG(1))
        return np.linalg.lstsq(mixed, noise(clean, RNG(1)))[0]

    args = EnvArgs(noise="projection", eval_noise_std=3, eval_episodes=1)
    train = matrix(make_noise(args))
    assert np.linalg.matrix_rank(train) == 37 and train.std() == pytest.approx(1, abs=0.06)
    with closing(Evaluator(args, make_noise(args))) as evaluator:
        np.testing.assert_allclose(matrix(evaluator._settings["_ood"].noise), train, atol=1e-4)
    assert np.abs(matrix(make_noise(EnvArgs(noise="projection", seed=2))) - train).mean() > 0.5


def test_gaussian_background_is_a_clipped_normal_behind_the_body():
    frames = np.tile(BLUE, (3000, 1, 1, 1))
    frames[:, :, 0, 0], frames[:, :, 0, 1] = (200, 100, 50), (7, 3, 7)  # blue only ties with red in the second
    noisy = GaussianBackground()(frames, RNG(0))
    np.testing.assert_array_equal(noisy[:, :, 0, :2], frames[:, :, 0, :2])
    assert ((noisy[:, :, 1:] == 0).mean(), (noisy[:, :, 1:] == 255).mean()) == pytest.approx(
        (0.5016, 0.1587), abs=0.005
    )


@pytest.mark.parametrize(("mean", "std"), [(0, 1), (0.5, 0.1), (-1, 3)])
def test_every_gaussian_level_has_the_clipped_normals_probability(mean, std):
    levels = GaussianBackground(std, mean)(np.tile(BLUE, (40, 1, 16, 16)), RNG(0)).ravel()
    below = stats.norm.cdf(np.arange(1, 256) / 255, mean, std)  # a level is truncated, so it is below k if its draw is
    assert np.abs(np.bincount(levels, minlength=256).cumsum()[:-1] / levels.size - below).max() < 2 / levels.size**0.5


def test_every_positive_gets_a_fresh_gaussian_background():
    clean, noise, seen = np.tile(BLUE, (6, 3, 1, 8, 8)), GaussianBackground(), []
    denoising_factor(lambda x: seen.append(x) or x, noise(clean, RNG(5)), clean, noise)
    frames = torch.cat(seen[1:]).reshape(17 * 6 * 3 * 3, -1)  # each channel of the anchors and the 16 positives
    assert np.abs(np.corrcoef(frames) - np.eye(len(frames))).max() < 0.2


@pytest.mark.parametrize("kind", ["gaussian", "projection"])
def test_correlated_noise_is_ar1_with_its_full_spread_from_the_first_step(kind):
    noise, rng = (
        make_noise(EnvArgs(noise=kind, noise_std=4, noise_mean=-2, noise_dim=40, noise_correlation=0.9)),
        RNG(0),
    )
    episodes = np.array(
        [[corrupt(np.ones(1)) for _ in range(8)] for corrupt in (noise.episode(rng) for _ in range(200))]
    )
    clean = RNG(1).normal(size=(500, 1))
    unmix = np.linalg.lstsq(noise(clean, RNG(2)), GaussianNoise(40, 4, -2)(clean, RNG(2)))[0]
    values = (episodes @ unmix)[:, :, 1:]
    np.testing.assert_allclose(values.mean(axis=(0, 2)), -2, atol=0.15)
    np.testing.assert_allclose(values.std(axis=(0, 2)), 4, atol=0.1)
    lagged = [np.corrcoef(values[:, 0].ravel(), values[:, lag].ravel())[0, 1] for lag in range(8)]
    np.testing.assert_allclose(lagged, 0.9 ** np.arange(8), atol=0.03)
    assert abs(np.corrcoef(values[:-1, -1].ravel(), values[1:, 0].ravel())[0, 1]) < 0.04  # nothing crosses a reset


def test_video_advances_one_frame_a_step_and_an_image_stays():
    rng, starts = RNG(0), set()
    for _ in range(10):
        video, image = Background(NUMBERED).episode(rng), Background(NUMBERED, picture=7).episode(rng)
        shown = [int(video(BLUE)[0, 0, 0]) for _ in range(60)]
        assert shown == [(shown[0] + t) % 50 for t in range(60)]
        assert {image(BLUE)[0, 0, 0] for _ in range(5)} == {7}
        starts.add(shown[0])
    assert len(starts) > 5


@pytest.mark.parametrize(("picture", "stride"), [(None, 1), (7, 0)])
def test_positives_start_anywhere_and_move_as_the_agent_sees_them(picture, stride):
    shown = Background(NUMBERED, picture)(np.tile(BLUE, (900, 3, 1, 1, 1)), RNG(0))[:, :, 0, 0, 0].astype(int)
    assert set(shown[:, 0]) == set(range(50))
    np.testing.assert_array_equal(np.diff(shown) % 50, stride)


@pytest.mark.parametrize("noise", [GaussianBackground(), Background(np.zeros((2, 3, 6, 6), np.uint8))])
@pytest.mark.parametrize("frames", [np.zeros((2, 6, 6, 3), np.uint8), np.zeros((2, 3, 6, 6), np.float32)])
def test_channels_last_and_float_frames_are_refused(noise, frames):
    for corrupt in (lambda: noise(frames, RNG(0)), lambda: noise.episode(RNG(0))(frames[0])):
        with pytest.raises(ValueError, match=r"uint8 frames of shape \(3, H, W\)"):
            corrupt()


def state_df(encoder):
    clean, noise = RNG(0).normal(size=(4000, 1)).astype(np.float32), GaussianNoise(dim=1, std=4)
    return denoising_factor(encoder, noise(clean, RNG(1)), clean, noise, seed=2)


def test_df_of_known_encoders():
    gap = 2 / np.sqrt(np.pi)  # E|a - b| for independent standard normals
    assert state_df(lambda x: x[:, :1]) == (1, 0, pytest.approx(gap, rel=0.03))
    assert state_df(lambda x: x[:, 1:]) == pytest.approx((0, 4 * gap, 4 * gap), rel=0.03, abs=0.01)
    assert state_df(lambda x: x.sum(1))[0] == pytest.approx((17**0.5 - 4) / (17**0.5 + 4), abs=0.008)
    assert state_df(lambda x: 1024 * x)[0] == state_df(lambda x: x)[0]
    assert state_df(lambda x: 0 * x) == (0, 0, 0)


@pytest.mark.parametrize("noise", [GaussianNoise(8, 4), ProjectedNoise(8, 4), GaussianNoise(8, 1)])
def test_anchors_that_were_rescaled_after_the_noise_are_refused(noise):
    clean = RNG(0).normal(size=(500, 3))
    anchors = noise(clean, RNG(1))
    assert denoising_factor(lambda x: x, anchors, clean, noise)[1] > 0
    for changed in ((anchors - anchors.mean(0)) / anchors.std(0), anchors / ([1] * 3 + [4] * 8), anchors[:, 1:]):
        with pytest.raises(RunError, match="belongs in the encoder"):
            denoising_factor(lambda x: x, changed, clean, noise)


def test_a_users_own_noise_is_trusted():
    class Uniform(GaussianNoise):
        def __call__(self, clean, rng):
            return np.hstack([rng.uniform(size=clean.shape), clean])

    clean = RNG(0).normal(size=(200, 1))
    assert denoising_factor(lambda x: x[:, 1:], Uniform()(clean, RNG(1)), clean, Uniform())[0] == 1


def test_a_random_encoder_is_refused():
    with pytest.raises(RunError, match="encoder is random"):
        state_df(lambda x: torch.nn.functional.dropout(x[:, :1]))


@pytest.mark.parametrize("noise", [GaussianBackground(), Background(NUMBERED)])
def test_backgrounds_take_either_kind_of_stack_and_need_blue(noise):
    clean = np.tile(BLUE, (20, 3, 1, 1, 1))
    clean[:, :, 0, 0, 0] = 200
    flat = clean.reshape(20, 9, 4, 4)
    scores = [denoising_factor(lambda x: x, noise(each, RNG(0)), each, noise) for each in (clean, flat)]
    assert scores[0] == scores[1]
    with pytest.raises(RunError, match="belongs in the encoder"):
        denoising_factor(lambda x: x, noise(flat, RNG(0)) / 255, flat, noise)
    with pytest.raises(RunError, match="no blue"):
        denoising_factor(lambda x: x, 0 * flat, 0 * flat, noise)


def test_df_raw_is_the_observations_own_df_and_changes_no_other_column():
    args = EnvArgs("Pendulum-v1", noise_std=0.2, eval_episodes=2)
    with closing(Evaluator(args, make_noise(args))) as evaluator:
        plain, raw = (evaluator(lambda obs: obs[:, 0, :1] * 0, {"": lambda x: x}, 0, raw) for raw in (False, True))
    assert raw == plain | {"df_raw": plain["df"]}


def test_a_negative_is_never_the_anchor_itself():
    clean = np.float32([[0], [3]])
    assert denoising_factor(lambda x: x[:, :1], GaussianNoise()(clean, RNG(0)), clean, GaussianNoise()) == (1, 0, 3)


def test_under_a_fixed_image_an_encoder_of_the_background_scores_zero():
    clean, noise = np.tile(BLUE, (500, 3, 1, 1, 1)), Background(NUMBERED, picture=7)
    df, pos, _ = denoising_factor(lambda x: x.float(), np.full_like(clean, 7), clean, noise)
    assert pos > 0 and df == pytest.approx(0, abs=0.02)


def test_under_video_an_encoder_of_the_background_scores_zero_even_on_one_short_stretch():
    clean, noise = np.tile(BLUE, (2000, 1, 1, 1, 1)), Background(NUMBERED)
    anchors = NUMBERED[np.arange(2000) % 5][:, None]
    assert denoising_factor(lambda x: x.float(), anchors, clean, noise)[0] == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("limit", ["_ANCHORS", "_ANCHOR_VALUES"])
def test_a_long_evaluation_keeps_a_uniform_sample_of_its_anchors(limit, monkeypatch):
    monkeypatch.setattr(f"common.evaluation.{limit}", 300 if limit == "_ANCHORS" else 900)
    args = EnvArgs("toy_envs:Limited-v0", noise="none", eval_episodes=400)
    with closing(Evaluator(args, make_noise(args))) as evaluator:
        progress = iter(np.linspace(-1, 1, 200))  # the task shows its last action, rescaled to [2, 6]
        score, obs, clean = evaluator._play(
            evaluator._settings[""].envs, lambda _: torch.full((10, 1), next(progress)), 0
        )
    assert (score, len(obs)) == (5, 300) and (obs == clean).all()
    assert stats.kstest(obs[obs[:, 0, 1] > 0, 0, 2], stats.uniform(2, 4).cdf).pvalue > 0.01


def test_ood_noise_reaches_returns_and_df_and_episodes_are_counted_once():
    args = EnvArgs("toy_envs:Limited-v0", eval_noise_mean=50, eval_noise_std=3, noise_dim=1, eval_episodes=103)
    acted_on = []

    def policy(obs):
        acted_on.append(obs[:, 0, 3].mean().item())
        return torch.zeros(len(obs), 1)

    with closing(Evaluator(args, make_noise(args))) as evaluator:
        row = evaluator(policy, {"": lambda x: x[:, 0, 3]}, 0)
    assert list(row) == ["return", "df", "pos", "neg", "return_ood", "df_ood", "pos_ood", "neg_ood"]
    assert row["return"] == row["return_ood"] == 5
    assert np.mean(np.reshape(acted_on, (2, -1)), axis=1) == pytest.approx([0, 50], abs=0.5)
    assert (row["pos"], row["pos_ood"], row["neg_ood"]) == pytest.approx((1.128, 3.385, 3.385), rel=0.08)


def test_episodes_of_different_lengths_each_count_whole():
    args, anchors = EnvArgs("toy_envs:Ending-v0", noise="none", eval_episodes=12), []
    with closing(Evaluator(args, make_noise(args))) as evaluator:
        row = evaluator(lambda obs: torch.zeros(len(obs), 1), {"": lambda x: anchors.append(x) or x}, 0)
    tags, lengths = anchors[0][:, 0, 0].unique(return_counts=True)
    assert len(tags) == 12 and len(lengths.unique()) > 1
    assert (row["return"], row["df"], row["pos"]) == (
        pytest.approx(lengths.sum() / 12),
        None,
        0,
    )  # a reward of 1 a step


@pytest.mark.renders
@pytest.mark.parametrize("env_id", [task if "walk" in task[-4:] else slow(task) for task in PIXEL_TASKS.split()])
def test_the_mask_keeps_the_body_and_replaces_sky_and_floor(env_id):
    import mujoco

    green = np.zeros((1, 3, 84, 84), np.uint8) + np.uint8([0, 255, 0])[:, None, None]
    with closing(make_envs(EnvArgs(env_id, "pixels", num_envs=1), Background(green))) as envs:
        replaced = (envs.reset(seed=0)[0][0, 0] == green[0]).all(axis=0)
        physics = envs._local[0].unwrapped.physics
        physics.model.vis.quality.offsamples = 0  # antialiasing would blend the segmentation's ids
        physics._make_rendering_contexts()
        index, kind = physics.render(84, 84, camera_id=0, segmentation=True).transpose(2, 0, 1)
        geom = kind == int(mujoco.mjtObj.mjOBJ_GEOM)
        body = geom & (physics.model.geom_bodyid[index * geom] > 0)
        scenery = (index < 0) | (geom & (physics.model.geom_type[index * geom] == int(mujoco.mjtGeom.mjGEOM_PLANE)))
    assert replaced[scenery].mean() > 0.95
    assert replaced[body].mean() < 0.2


@pytest.mark.renders
@pytest.mark.parametrize("noise", ["gaussian", "image", slow("image-gray"), "video", slow("video-gray")])
def test_on_pixels_an_untrained_encoder_scores_zero_and_an_oracle_one(noise, backgrounds, jagged):
    folder = None if noise == "gaussian" else backgrounds / "train"
    args = EnvArgs(obs="pixels", noise=noise, background_dir=folder, image_size=32, action_repeat=100, shadow_size=16)
    distraction = make_noise(args)
    torch.manual_seed(0)
    untrained = make_agent("simsr", "--obs pixels --hidden-dim 16").encoder
    with closing(Evaluator(replace(args, eval_episodes=1), distraction)) as evaluator:
        evaluator.args = args  # ten episodes in one environment, since each takes long to open
        _, observations, clean = evaluator._play(
            evaluator._settings[""].envs, lambda obs: torch.rand(1, 1) * 2 - 1, seed=0
        )
    assert denoising_factor(untrained, observations, clean, distraction)[0] == pytest.approx(0, abs=0.1)
    frames = clean[:, -1]
    body = frames[:, 2:] <= frames[:, :2].max(axis=1, keepdims=True)

    def oracle(stacks):
        """Looks up the clean frame whose body the observation shows."""
        shown = [((frames == frame) | ~body).all(axis=(1, 2, 3)) for frame in stacks[:, -1].numpy()]
        return (frames * body)[np.argmax(shown * body.sum(axis=(1, 2, 3)), axis=1)]

    assert denoising_factor(oracle, observations, clean, distraction, samples=2)[0] == 1


@pytest.mark.parametrize("seed", [0, 1])
def test_anchors_made_by_the_same_seed_are_not_their_own_positives(seed):
    noise, clean = GaussianNoise(), np.zeros((2000, 1), np.float32)
    observations = noise(clean, np.random.default_rng(seed))
    assert abs(denoising_factor(lambda x: x, observations, clean, noise, seed, samples=1)[0]) < 0.01


def test_clean_frames_are_refused_as_anchors_under_video():
    clean = np.zeros((4, 2, 3, 8, 8), np.uint8)
    clean[:, :, 2] = 200
    noise = Background(np.random.default_rng(0).integers(256, size=(5, 3, 8, 8), dtype=np.uint8))
    with pytest.raises(RunError, match="cannot have come from"):
        denoising_factor(lambda x: x, clean, clean, noise)
