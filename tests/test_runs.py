"""Whole runs: schedule, folder, resume, --load, isolation and learning."""

import json
import os
import re
import shlex
import shutil
import subprocess
import time

import av
import psutil
import pytest
import torch
from helpers import (
    METHODS,
    PIXELS,
    TINY,
    assert_same_run,
    checkpoint,
    command,
    crash_at_update,
    evaluations,
    parse,
    run,
    script,
    slow,
    train,
    wait_for,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from common import RunError

pytestmark = pytest.mark.usefixtures("jagged")


def curves(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {tag: [event.step for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_a_runs_folder_and_schedule(tmp_path):
    train(
        "simsr",
        tmp_path,
        "--total-timesteps 1001 --eval-frequency 400 --replay-ratio 0.15 --eval-noise-std 2 --isolated",
    )
    config, rows = json.loads((tmp_path / "config.json").read_text()), evaluations(tmp_path)
    assert (config["format"], config["method"], config["args"]["total_timesteps"]) == (1, "simsr", 1040)
    assert [row["step"] for row in rows] == ["0", "400", "800", "1040"]
    assert ",".join(rows[0]) == (
        "step,return,df,pos,neg,df_isolated,pos_isolated,neg_isolated,"
        "return_ood,df_ood,pos_ood,neg_ood,df_ood_isolated,pos_ood_isolated,neg_ood_isolated,df_raw,df_ood_raw"
    )
    assert {state[0]["step"].item() for state in checkpoint(tmp_path)["optimizers"].values()} == {40 + 150}
    assert not list(tmp_path.glob("replay-*"))
    tags = (
        "losses/critic losses/actor losses/alpha losses/metric losses/zp charts/alpha charts/SPS eval/df norms/latent"
    )
    assert {*tags.split(), "charts/episodic_return", "norms/critic_grad", "norms/representation_grad"} <= curves(
        tmp_path
    ).keys()


@pytest.mark.parametrize(
    ("method", "noise"),
    [
        *((method, "projection") for method in METHODS),
        pytest.param("simsr", "video", marks=pytest.mark.renders),
        *(pytest.param(m, "video", marks=[pytest.mark.renders, pytest.mark.slow]) for m in METHODS if m != "simsr"),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(method, noise, tmp_path, monkeypatch, backgrounds):
    flags, crash = "--noise projection --buffer-size 50 --learning-starts 10", 36
    if noise == "video":
        flags, crash = f"{PIXELS} --noise video --background-frames 9 --background-dir {backgrounds}/train", 14
        flags += " --image-shift 2"
    train(method, tmp_path / "unbroken", flags, "--checkpoint-frequency", 999)
    crash_at_update(monkeypatch, method, crash)
    with pytest.raises(KeyboardInterrupt):
        train(method, tmp_path / "resumed", flags)
    assert checkpoint(tmp_path / "resumed")["optimizers"]["critic"]
    train(method, tmp_path / "resumed", flags)
    assert_same_run(tmp_path / "resumed", tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("pixels", "workers"),
    [(False, 0), slow(False, 1), pytest.param(True, 0, marks=[pytest.mark.renders("osmesa"), pytest.mark.slow])],
)
def test_kill_9_then_the_printed_command(pixels, workers, tmp_path):
    flags = f"{TINY} {PIXELS} --total-timesteps 100" if pixels else f"{TINY} --total-timesteps 320"
    environment = os.environ | {"MUJOCO_GL": "osmesa" if pixels else "disable"}
    words = command("simsr", flags, "--exp-name", "a/../b $x", "--workers", workers)
    with subprocess.Popen(words, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as process:
        resume = shlex.split([process.stdout.readline() for _ in range(2)][1].removeprefix("To resume:"))
        folder, children = tmp_path / resume[-1], psutil.Process(process.pid).children()
        wait_for(lambda: len(list(folder.glob("replay-*"))) > 1 and len(evaluations(folder)) > 2)
        process.kill()
    assert folder.parent == tmp_path / "runs" and checkpoint(folder)["pieces"] and (children or not workers)
    wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in children), 20)
    finished = run([*resume, "--workers", 0], cwd=tmp_path, env=environment)
    assert (finished.returncode, finished.stderr) == (0, "") and "\r" not in finished.stdout
    if pixels:  # under the same renderer
        run(command("simsr", flags, "--run-dir", tmp_path / "unbroken"), env=environment, check=True)
    else:
        train("simsr", tmp_path / "unbroken", flags)
    assert_same_run(folder, tmp_path / "unbroken")
    assert curves(folder) == curves(tmp_path / "unbroken")


SMALL = "--buffer-size 20 --eval-episodes 1"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train("sac", tmp_path_factory.mktemp("unbroken"), SMALL)


@pytest.mark.parametrize("write", [write if write % 2 else slow(write) for write in range(1, 12)])
def test_a_full_disk_at_any_write_leaves_a_run_that_resumes_exactly(write, unbroken, tmp_path, monkeypatch):
    calls = iter(range(1, 999))

    def fsync(descriptor):
        if next(calls) == write:
            os.ftruncate(descriptor, 5)
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        train("sac", tmp_path, SMALL)
    assert_same_run(train("sac", tmp_path, SMALL), unbroken)


def test_a_finished_run_is_extended_only_with_its_replay(tmp_path):
    train("sac", tmp_path / "kept", "--total-timesteps 80 --keep-replay")
    train("sac", tmp_path / "kept", "--total-timesteps 80")  # changes nothing, and deletes nothing
    assert_same_run(train("sac", tmp_path / "kept"), train("sac", tmp_path / "whole"))
    for total, message in ((200, "without --keep-replay"), (80, "past --total-timesteps")):
        with pytest.raises(RunError, match=message):
            train("sac", tmp_path / "whole", "--total-timesteps", total)
    assert_same_run(tmp_path / "kept", tmp_path / "whole")


@pytest.mark.renders
def test_a_state_run_may_start_and_stop_filming_from_any_camera(tmp_path):
    flags = "--action-repeat 200 --learning-starts 10 --keep-replay --total-timesteps"
    train("sac", tmp_path, f"{flags} 10")
    train("sac", tmp_path, f"{flags} 20 --capture-video --camera 1 --shadow-size 16")
    train("sac", tmp_path, f"{flags} 30")
    assert checkpoint(tmp_path)["step"] == 30 and [path.name for path in tmp_path.glob("*.mp4")] == ["video-20.mp4"]


def test_load_evaluates_a_runs_weights_under_its_flags(tmp_path):
    source = train("simsr", tmp_path / "source", "--noise projection --projection-std 2 --seed 0 --layer-norm")
    again = script("simsr").main(parse("simsr", "--total-timesteps 0 --load", source, "--run-dir", tmp_path / "again"))
    torch.testing.assert_close(checkpoint(again)["agent"], checkpoint(source)["agent"], rtol=0, atol=0)
    assert len(evaluations(again)) == 1
    args = parse("simsr", "--noise=gaussian --no-layer-norm --load", source)
    assert (args.seed, args.hidden_dim, args.layer_norm, args.projection_std, args.run_dir) == (0, 16, False, 1, None)
    with pytest.raises(RunError, match=r"source.* have other shapes"):
        train("simsr", tmp_path / "misfit", "--noise-dim 5 --load", source)
    with pytest.raises(RunError, match="a run of simsr, have other shapes"):
        train("dbc", tmp_path / "misfit", "--load", source)
    with pytest.raises(RunError, match="--alpha has no effect with --load"):
        parse("simsr", "--alpha 0.5 --load", source)
    assert not (tmp_path / "misfit").exists()


def test_a_loaded_run_outlives_its_source_and_derives_what_follows_from_its_task(tmp_path):
    source = train("dbc", tmp_path / "source", "--total-timesteps 40")
    for flags, expected in {"": (50, 50), "--action-repeat 2": (2, 2), "--env-id Pendulum-v1": (1, None)}.items():
        args = parse("dbc", flags, "--load", source)
        assert (args.action_repeat, args.reward_range) == expected
    train("dbc", tmp_path / "run", "--keep-replay --total-timesteps 40 --load", source)
    shutil.rmtree(source)
    assert checkpoint(train("dbc", tmp_path / "run", "--load", f"{source}/"))["step"] == 160


def test_the_config_keeps_what_started_the_run_and_what_resumed_it(tmp_path, capsys):
    path = train("sac", tmp_path, "--keep-replay --total-timesteps 40") / "config.json"
    assert "Resuming with" not in capsys.readouterr().out
    path.write_text(json.dumps(json.loads(path.read_text()) | {"device": "H100", "script_sha256": "before an edit"}))
    train("sac", tmp_path), train("sac", tmp_path)
    assert capsys.readouterr().out.count("Resuming with another script_sha256, device") == 1
    config = json.loads(path.read_text())
    assert (config["device"], [(leg["step"], leg["device"]) for leg in config["resumed"]]) == ("H100", [(40, "cpu")])


def test_an_extended_run_drops_the_evaluation_of_its_old_last_step(tmp_path):
    train("sac", tmp_path / "extended", "--total-timesteps 120 --keep-replay")
    assert [row["step"] for row in evaluations(tmp_path / "extended")] == ["0", "80", "120"]
    assert_same_run(train("sac", tmp_path / "extended"), train("sac", tmp_path / "whole"))


def test_an_isolated_agent_is_sac_bit_for_bit(tmp_path):
    short = "--total-timesteps 80 --learning-starts 10"
    sac = train("sac", tmp_path / "sac", short)
    for index, case in enumerate([*METHODS[1:], "rap --isolated-zp --layer-norm", "simsr --ensemble-size 2"]):
        method, _, flags = case.partition(" ")
        folder = train(method, tmp_path / str(index), f"--isolated {short} {flags}")
        weights = {k: v for k, v in checkpoint(folder)["agent"].items() if not k.startswith("representation")}
        torch.testing.assert_close(weights, checkpoint(sac)["agent"], rtol=0, atol=0)
        for ours, theirs in zip(evaluations(folder), evaluations(sac), strict=True):
            assert theirs.items() <= ours.items() and ours["df_isolated"] != ours["df"]


@pytest.mark.slow
@pytest.mark.renders
def test_an_isolated_agent_is_sac_on_pixels_too(tmp_path):
    sac, simsr = train("sac", tmp_path / "a", PIXELS), train("simsr", tmp_path / "b", f"{PIXELS} --isolated")
    assert all(checkpoint(simsr)["agent"][name].equal(weight) for name, weight in checkpoint(sac)["agent"].items())


@pytest.mark.renders
def test_ood_backgrounds_video_capture_and_a_changed_bank(tmp_path, backgrounds, capsys):
    clips, folder = shutil.copytree(backgrounds, tmp_path / "clips"), tmp_path / "run"
    flags = f"{PIXELS} --image-size 17 --noise video --background-frames 300 --capture-video --eval-episodes 3"
    flags += f" --background-dir {clips}/train --eval-background-dir {clips}/eval"
    train("sac", folder, flags)
    assert all(float(evaluations(folder)[-1][name]) for name in ("return", "df", "return_ood", "df_ood"))
    banks = json.loads((folder / "config.json").read_text())["backgrounds"]
    assert [len(bank["files"]) for bank in banks] == [2] * 4 and len({bank["sha256"] for bank in banks}) > 2
    assert re.search(r"return \d+, DF \S+, OOD return \d+, OOD DF", capsys.readouterr().out)
    for name in ("10", "20", "30", "30_ood"):
        with av.open(folder / f"video-{name}.mp4") as video:
            assert [frame.height for frame in video.decode(video=0)] == [17 * 16] * 5
    moved = shutil.copytree(clips, tmp_path / "moved")
    train("sac", folder, flags.replace(str(clips), str(moved)))  # a bank is known by its content
    config = json.loads((folder / "config.json").read_text())
    assert config["renderer"].startswith(("egl: ", "osmesa: ")) and config["replay_device"] == "cpu"
    (clips / "train" / banks[0]["files"][0]).unlink()
    with pytest.raises(RunError, match=r"backgrounds .* have changed"):
        train("sac", folder, flags)


def test_runs_started_in_one_second_get_two_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(time, "strftime", lambda _: "now")
    assert len({script("sac").main(parse("sac", f"{TINY} --total-timesteps 0 --noise none")) for _ in range(2)}) == 2
    assert evaluations(next((tmp_path / "runs").iterdir()))[0]["df"] == ""


@pytest.mark.slow
def test_sac_learns_pendulum(tmp_path):
    flags = "--env-id Pendulum-v1 --noise none --total-timesteps 10000 --replay-ratio 0.4 --hidden-dim 64 --threads 1"
    rows = evaluations(script("sac").main(parse("sac", flags, "--device", "cpu", "--run-dir", tmp_path)))
    assert float(rows[0]["return"]) < -1000 and float(rows[-1]["return"]) > -300
