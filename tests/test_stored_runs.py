"""Stored weights are used only with the networks, and on the backgrounds, that they were trained for."""

import json
import shutil

import probe
import pytest
import torch
from helpers import ROOT, assert_same_run, checkpoint, edited_copy, script, train
from test_backgrounds import write_clip

from common import RunError
from common.run.config import read_config

KEPT = "--keep-replay --total-timesteps 40"
VIDEO = "--env-id toy_envs:Reach-v0 --obs pixels --image-size 16 --action-repeat 5 --noise video"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return train("sac", tmp_path_factory.mktemp("saved"), KEPT)


@pytest.mark.parametrize(
    ("edit", "part"),
    [
        ({"nn.LeakyReLU": "nn.ReLU"}, "latent"),
        ({"= nn.ReLU)": "= nn.ELU)"}, "action"),
        ({"self.input(obs)": "self.input(obs).clamp(-2, 2)"}, "latent"),
    ],
)
def test_an_edit_that_changes_the_networks_is_refused_everywhere(edit, part, saved, tmp_path, monkeypatch):
    edited = edited_copy("sac", tmp_path, monkeypatch, edit, name="sac")
    folder = shutil.copytree(saved, tmp_path / "run")
    for use in (
        lambda: train("sac", folder),
        lambda: train("sac", tmp_path / "new", "--total-timesteps 0 --load", folder),
        lambda: edited.load_agent(folder),
        lambda: probe._main([folder], script=tmp_path / "sac_continuous.py"),
    ):
        with pytest.raises(RunError, match=f"now give another {part}, so the networks have changed"):
            use()
    assert_same_run(folder, saved)
    assert not (tmp_path / "new").exists()


def test_an_edit_that_only_rounds_differently_passes_and_a_loaded_run_keeps_the_witness(saved, tmp_path, monkeypatch):
    edited_copy("sac", tmp_path, monkeypatch, {"self.input(obs)": "self.input(obs) * 1.00001"}, name="sac")
    assert checkpoint(train("sac", shutil.copytree(saved, tmp_path / "run")))["step"] == 160
    loaded = train("sac", tmp_path / "new", "--total-timesteps 0 --load", saved)
    torch.testing.assert_close(checkpoint(loaded)["witness"], checkpoint(saved)["witness"])


@pytest.fixture
def clips(tmp_path):
    for index, name in enumerate(["train/a", "train/b", "eval/c", "other/d"]):
        write_clip(tmp_path / f"{name}.mkv", [(50 * index, t % 256, 0) for t in range(320 + index)], size=(4, 4))
    return tmp_path


def test_an_older_run_keeps_its_bank_of_whole_clips(clips):
    flags = f"{VIDEO} --background-frames 310 --background-dir {clips}/train"
    args = script("sac").parse_args(
        [*f"{flags} --learning-starts 4 --total-timesteps 10 --batch-size 4 --keep-replay".split()]
    )
    args.bank_version, args.run_dir, args.hidden_dim = 2, str(clips / "old"), 8
    config = read_config(script("sac").main(args))
    del config["args"]["bank_version"]  # which that release did not write
    (clips / "old/config.json").write_text(json.dumps(config))
    assert len(config["backgrounds"][0]["files"]) == 1
    args.bank_version, args.total_timesteps = 3, 20
    loaded = train("sac", clips / "loaded", "--hidden-dim 8 --total-timesteps 0 --seed 5 --load", clips / "old")
    for folder in (script("sac").main(args), loaded):
        assert read_config(folder)["backgrounds"] == config["backgrounds"]
    assert len(read_config(train("sac", clips / "new", flags, "--total-timesteps", 0))["backgrounds"][0]["files"]) == 2


def test_a_run_that_loaded_one_of_the_first_release_has_its_bank(tmp_path):
    first = json.loads((ROOT / "tests/data/format-1/pixels-finished/config.json").read_text())
    for banks, version in (first["backgrounds"], 1), ([{"files": [], "sha256": "drawn anew"}], 2):
        (tmp_path / "config.json").write_text(json.dumps(first | {"clips": [], "loaded": first, "backgrounds": banks}))
        assert read_config(tmp_path)["args"]["bank_version"] == version


def test_load_never_calls_other_clips_id_or_trained_ones_ood(clips):
    def load(source, train_on, held_out, steps):
        folders = f"--background-dir {clips / train_on} --eval-background-dir {clips / held_out}"
        return train("sac", clips / f"{source}+", folders, "--load", clips / source, "--total-timesteps", steps)

    train("sac", clips / "run", f"{VIDEO} --background-frames 9 {KEPT} --background-dir {clips}/train")
    with pytest.raises(RunError, match="--background-dir is not the clips that trained"):
        load("run", "eval", "other", 0)
    with pytest.raises(RunError, match="not held out"):
        load("run", "eval", "train", 40)
    original = (clips / "train/a.mkv").read_bytes(), (clips / "train/b.mkv").read_bytes()
    for name in "ab":
        write_clip(clips / f"train/{name}.mkv", [7] * 9)
    with pytest.raises(RunError, match="--background-dir is not the clips that trained"):
        load("run", "train", "other", 40)
    for name, content in zip("ab", original, strict=True):
        (clips / f"train/{name}.mkv").write_bytes(content)
    load("run", "eval", "other", 40)  # fine-tuning on new clips is sound
    (clips / "train").rename(clips / "moved")
    with pytest.raises(RunError, match="not held out"):
        load("run+", "eval", "moved", 0)
    assert not (clips / "run++").exists()
