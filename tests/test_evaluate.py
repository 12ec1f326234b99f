"""benchmark/evaluate.py, which tests stored agents under other noises."""

import shutil

import evaluate
import numpy as np
import pandas as pd
import probe
import pytest
from _evaluate import conditions
from helpers import PIXELS, evaluations, train
from PIL import Image
from scipy import stats

from common import EnvArgs, RunError


def read(folder):
    return pd.read_csv(folder / "evaluation/scores.csv"), (folder / "evaluation/report.md").read_text()


def test_on_state_each_agent_gets_the_noises_that_fit_it_and_nothing_is_done_twice(tmp_path, monkeypatch, capsys):
    for seed in (1, 2, 3):
        train("sac", tmp_path / f"noisy-{seed}", f"--total-timesteps 40 --noise projection --noise-std 2 --seed {seed}")
    train("simsr", tmp_path / "clean", "--total-timesteps 40 --noise none")
    evaluate._main(tmp_path, ("projection:2", "projection:8", "gaussian:1:5", "none", "camera"), episodes=2)
    said = capsys.readouterr().out
    assert "noisy-1 under gaussian:1:5: it appends 5 values, and the agent takes 32" in said and "7 of 7" in said

    scores, text = read(tmp_path)
    assert list(scores.test_noise.value_counts().sort_index()) == [1, 3, 3]
    as_trained = scores[scores.test_noise == "projection σ=2 m=32"]
    for row in as_trained.itertuples():  # its own matrix, so its own last evaluation
        assert row.df == pytest.approx(float(evaluations(tmp_path / row.folder)[-1]["df"]))
    returns = as_trained["return"]
    assert f"{returns.mean():.1f} ± {stats.t.ppf(0.975, 2) * returns.sem():.1f}" in text
    assert "simsr, trained on none" in text and str(tmp_path) not in text
    assert {"return.tex", "df.tex", "noises.png"} <= {path.name for path in (tmp_path / "evaluation").iterdir()}

    tested = []
    real = evaluate._test
    monkeypatch.setattr(evaluate, "_test", lambda run, *more: tested.append(run.name) or real(run, *more))
    shutil.rmtree(tmp_path / "noisy-3")
    train("sac", tmp_path / "noisy-3", "--total-timesteps 80 --noise projection --noise-std 2 --seed 3")
    evaluate._main(tmp_path, ("projection:2", "none"), episodes=2)
    assert tested == ["noisy-3"]


@pytest.mark.renders
def test_on_pixels_the_headings_are_short_and_training_clips_are_marked(tmp_path, backgrounds, jagged, capsys):
    clips = ["--noise", "video", "--background-frames", 20, "--background-dir", backgrounds / "train"]
    train("sac", tmp_path / "runs/video", f"{PIXELS} --total-timesteps 0", *clips)
    train("sac", tmp_path / "runs/camera", f"{PIXELS} --total-timesteps 0 --noise camera --noise-scale 0.2")
    (tmp_path / "some").mkdir()
    shutil.copy(next((backgrounds / "train").iterdir()), tmp_path / "some")
    evaluate._main(tmp_path / "runs", ("none", "camera:0.1", "dcs:0", "image"), str(tmp_path / "some"), episodes=1)
    scores, text = read(tmp_path / "runs")
    assert "| none | camera 0.1 | dcs 0 | image |" in text and "trained on camera 0.2" in text
    marked = scores[scores.trained_on_clips]
    assert list(zip(marked.folder, marked.test_noise, strict=True)) == [("video", "dcs 0"), ("video", "image")]
    assert text.count("‡ |") == 4 and scores.df.isna().equals(scores.test_noise == "none")

    with pytest.raises(RunError, match="no run to probe"):
        probe._main([tmp_path / "runs/camera"])
    assert "changes the scene" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["video", "image"])
def test_every_one_of_a_hundred_clips_is_shown(kind, tmp_path):
    for clip in range(100):
        (tmp_path / str(clip)).mkdir()
        for frame in range(12):  # so that a run's bank of 1,000 frames would leave some out
            Image.new("RGB", (2, 2), (clip, frame, 0)).save(tmp_path / f"{clip}/{frame}.png")
    condition = conditions.parse_condition(kind, str(tmp_path), dynamic=False)
    noise = condition.make_noise(condition.applied_to(EnvArgs(obs="pixels", image_size=16), episodes=1))
    sky = np.zeros((3, 16, 16), np.uint8)
    sky[2] = 9
    rng = np.random.default_rng(0)
    assert {noise.episode(rng)(sky)[0, 0, 0] for _ in range(1500)} == set(range(100))


@pytest.mark.parametrize(
    ("noise", "options", "message"),
    [
        ("colour", {}, "no kind of noise.*color"),
        ("camera:a", {}, "such as camera:0.2"),
        ("camera:0.1:3", {}, "too many numbers"),
        ("camera:7", {}, "at most 1"),
        ("video", {}, "--background-dir is not set"),
        ("none", {"background_dir": "."}, "has no effect"),
        ("none", {"noise_dynamic": True}, "has no effect"),
        ("none", {}, "no finished run"),
    ],
)
def test_bad_input_writes_nothing(noise, options, message, tmp_path):
    with pytest.raises(RunError, match=message):
        evaluate._main(tmp_path, (noise,), **options)
    assert not list(tmp_path.iterdir())
