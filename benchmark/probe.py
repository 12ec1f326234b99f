"""Show what a run's encoder keeps and what it drops, by playing its policy on fresh episodes."""

import json
import os
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import torch
import tyro
from _probe import episodes as playing
from _probe import loading, measures, pictures, readout
from _report.folders import printable
from _report.labels import setting_name

from common import RunError, make_envs, require
from common.tasks import import_suite


def _left_out(found: dict[str, Any], noise: str) -> dict[str, str]:
    """Why each missing figure is missing."""
    reasons = {"state_r2": "the task gives pictures alone, or its state never moves"}
    reasons |= {"noise_r2": "the noise's values are unknown", "noise_share": "the latent has collapsed to a point"}
    if noise == "none":
        reasons |= dict.fromkeys(["noise_r2", "noise_share", "df"], "the task has no noise")
    return {name: why for name, why in reasons.items() if found[name] is None}


def _without_arrays(found: dict[str, Any]) -> dict[str, Any]:
    return {name: _without_arrays(x) if name == "untrained" else x for name, x in found.items() if name[0] != "_"}


def _probe(subject: loading.Subject, out: Path, episodes: int) -> dict[str, dict[str, Any]]:
    """Write one run's probe.json and probe.png, and return each encoder's figures."""
    args = subject.args
    with closing(make_envs(args, [subject.noises["ID"][1]])) as envs:
        shapes: Any = envs.single_observation_space.shape, (envs.single_action_space.shape or ())[0]
    agent, untrained = (loading.build_agent(subject, shapes[0], shapes[1], trained) for trained in (True, False))
    played = {}
    for where, (each, together) in subject.noises.items():
        played[where] = playing.play(args, each[:episodes], agent.act, episodes), together
    record = played["ID"][0]
    names = [] if record.state is None else playing.state_names(args)
    encoders: dict[str, dict[str, Any]] = {}
    for suffix, encoder in agent.encoders.items():
        found = {"return": record.mean_return} | measures.measure(encoder, played, names)
        found["untrained"] = measures.measure(untrained.encoders[suffix], played, names)
        found["left_out"] = _left_out(found, args.noise)
        encoders[suffix.strip("_") or "agent's"] = found

    step = subject.checkpoint["step"]
    own, *others = encoders
    summary = {"method": subject.config["method"], "env_id": args.env_id, "seed": args.seed, "step": step}
    summary |= {"episodes": episodes} | _without_arrays(encoders[own])
    summary |= {name: _without_arrays(encoders[name]) for name in others}
    out.mkdir(parents=True, exist_ok=True)
    (out / "probe.json").write_text(json.dumps(summary, indent=1) + "\n")
    setting = setting_name(args.obs, args.noise, args.noise_std, args.noise_dim)
    title = f"{args.exp_name} on {args.env_id}, {setting}, step {step:,}: return {record.mean_return:.0f}"
    pictures.page(printable(title), encoders, record, args.noise == "projection").savefig(out / "probe.png", dpi=130)
    print(f"Wrote {printable(out / 'probe.png')} and probe.json", flush=True)
    for name, why in encoders[own]["left_out"].items():
        print(f"  no {name}: {why}")
    return encoders


def _main(
    runs: Annotated[list[Path], tyro.conf.Positional],
    out: Path | None = None,
    episodes: int = 20,
    script: Path | None = None,
    background_dir: str | None = None,
    eval_background_dir: str | None = None,
) -> None:
    """Write probe.json and a page of pictures for each run. Several encoders also get comparison.csv and .png.

    Args:
        runs: folders of runs, each with its checkpoint
        out: where the files go, with a subfolder per run if there are several. By default RUN/probe, and for a
            comparison the first run's
        episodes: how many to play
        script: the runs' script, if it is neither in algos/ nor in the current folder
        background_dir: where training's clips are now, if they have moved
        eval_background_dir: likewise, for the held-out clips
    """
    require(runs, "Give a run's folder, such as runs/demo.")
    require(episodes >= readout.FOLDS, f"--episodes is {episodes}. Give {readout.FOLDS} or more, to hold some out.")
    torch.set_num_threads(1)
    runs = list(dict.fromkeys(Path(os.path.abspath(run)) for run in runs))
    moved = {"background_dir": background_dir, "eval_background_dir": eval_background_dir}
    configs = [loading.require_run(run) for run in runs]
    if len(runs) > 1 and any(config["args"]["obs"] == "pixels" for config in configs):
        with suppress(RunError):  # a run that needs a renderer will say so
            import_suite("--obs pixels")  # before a state run loads dm_control without one
    parent = os.path.commonpath([run.parent for run in runs])
    rows = []
    for run in runs:
        name = run.relative_to(parent)
        folder = run / "probe" if out is None else out / name if len(runs) > 1 else out
        for which, found in _probe(loading.load(run, script, moved), folder, episodes).items():
            label = printable(name) + f", {which}" * (which != "agent's")
            rows.append({"encoder": label} | {measure: found[measure] for measure in pictures.MEASURES})
    table = pd.DataFrame(rows).astype(dict.fromkeys(pictures.MEASURES, float))
    print(table.to_string(index=False, float_format="{:.2f}".format, na_rep=""))
    if len(table) > 1:
        folder = out or runs[0] / "probe"
        table.to_csv(folder / "comparison.csv", index=False, float_format="%.4f")
        pictures.side_by_side(table).savefig(folder / "comparison.png", dpi=130)
        print(f"Wrote {printable(folder / 'comparison.png')} and comparison.csv")


if __name__ == "__main__":
    try:
        tyro.cli(_main)
    except RunError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error}. Choose another folder with --out.")
