"""Show what a run's encoder keeps and what it drops, on states that all the runs of its task share."""

import functools
import json
import os
import sys
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import torch
import tyro
from _probe import episodes as playing
from _probe import loading, measures, pictures, readout
from _report.document import as_text
from _report.folders import find, printable
from _report.labels import setting_name
from _stored import prepare_renderer

from common import EnvArgs, RunError, require
from common.flags import SCENE_KINDS
from common.run.config import from_json, read_config


def _left_out(found: dict[str, Any], noise: str) -> dict[str, str]:
    """Why each missing figure is missing."""
    reasons = {"state_r2": "the task gives pictures alone, or its state never moves"}
    reasons["noise_r2"] = "the noise has more dimensions than the latent can hold, so see noise_share"
    reasons["noise_share"] = "the latent has collapsed to a point"
    reasons["untrained"] = "the run began from loaded weights"
    if noise == "none":
        reasons |= dict.fromkeys(["noise_r2", "noise_share", "df"], "the task has no noise")
    return {name: why for name, why in reasons.items() if found[name] is None}


def _without_arrays(found: dict[str, Any]) -> dict[str, Any]:
    return {name: x and _without_arrays(x) if name == "untrained" else x for name, x in found.items() if name[0] != "_"}


def _probe(subject: loading.Subject, states: playing.Record, mean_return: float, out: Path) -> dict[str, dict]:
    """Write one run's probe.json and probe.png, and return each encoder's figures."""
    args, step = subject.args, subject.step
    played = {where: (playing.observe(states, each), together) for where, (each, together) in subject.noises.items()}
    record = played["ID"][0]
    untrained = loading.untrained(subject, record.obs.shape[1:])
    names = [] if record.state is None else playing.state_names(args)
    encoders: dict[str, dict[str, Any]] = {}
    for suffix, encoder in subject.agent.encoders.items():
        found = {"return": mean_return} | measures.measure(encoder, played, names)
        found["untrained"] = None if args.load else measures.measure(untrained.encoders[suffix], played, names)
        found["left_out"] = _left_out(found, args.noise)
        encoders[suffix.strip("_") or "agent's"] = found

    own, *others = encoders
    if args.ood_kind in SCENE_KINDS:
        encoders[own]["left_out"]["df_ood"] = "the OOD noise changes the scene, so see eval.csv"
    summary = {"method": subject.module.METHOD, "env_id": args.env_id, "seed": args.seed, "step": step}
    summary |= {"episodes": len(set(record.episode))} | _without_arrays(encoders[own])
    summary |= {name: _without_arrays(encoders[name]) for name in others}
    out.mkdir(parents=True, exist_ok=True)
    (out / "probe.json").write_text(json.dumps(summary, indent=1) + "\n")
    setting = setting_name(args.obs, args.noise, args.noise_std, args.noise_dim)
    title = f"{args.exp_name} on {args.env_id}, {setting}, step {step:,}: return {mean_return:.0f}"
    pictures.page(printable(title), encoders, record, args.noise == "projection").savefig(out / "probe.png", dpi=130)
    print(f"Wrote {printable(out / 'probe.png')} and probe.json", flush=True)
    for name, why in encoders[own]["left_out"].items():
        print(f"  no {name}: {why}")
    return encoders


def _by_task(folders: list[Path]) -> list[list[Path]]:
    """The runs in and below these folders, in groups that can be shown the same clean observations."""
    groups = defaultdict(list)
    for run in sorted({Path(os.path.abspath(run)) for folder in folders for run in find(folder)}):
        if not (run / "checkpoint.pt").exists():
            print(f"Leaving out {printable(run)}, which has no checkpoint.pt")
            continue
        args = from_json(EnvArgs, read_config(run)["args"])
        if args.noise in SCENE_KINDS:
            print(
                f"Leaving out {printable(run)}: the probe puts noise on shared clean frames, but --noise {args.noise} "
                "changes the scene before it is drawn. For its DF, use benchmark/evaluate.py."
            )
            continue
        view = args.image_size, args.frame_stack, args.action_repeat, args.camera, args.shadow_size
        groups[args.env_id, view if args.obs == "pixels" else None].append(run)
    require(groups, "There is no run to probe there. Give a folder with a checkpoint.pt, such as runs/demo.")
    return list(groups.values())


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
        runs: searched for run folders, at any depth
        out: where the files go, with a subfolder per run if there are several. By default RUN/probe, and for a
            comparison probe/ in the first folder given
        episodes: how many each policy plays, and uniform actions too
        script: the runs' script, if it has moved
        background_dir: where training's clips are now, if they have moved
        eval_background_dir: likewise, for the held-out clips
    """
    require(episodes >= readout.FOLDS, f"--episodes is {episodes}. Give {readout.FOLDS} or more, to hold some out.")
    torch.set_num_threads(1)
    moved = {"background_dir": background_dir, "eval_background_dir": eval_background_dir}
    load = functools.lru_cache(1)(lambda run: loading.load(run, script, moved))  # backgrounds take much memory
    groups = _by_task(runs)
    prepare_renderer([run for group in groups for run in group])
    parents = [run.parent for group in groups for run in group]
    rows = []
    for group in groups:
        records = []
        returns = []
        for run, kept in zip(group, playing.shares(episodes, len(group)), strict=True):
            subject = load(run)
            record, mean_return = playing.play(subject.args, subject.noises["ID"][1], subject.agent.act, episodes, kept)
            returns.append(mean_return)
            if record:
                records.append(record)
        states = playing.pool([playing.play_uniformly(subject.args, subject.agent.action_dim, episodes), *records])
        for run, mean_return in zip(group, returns, strict=True):
            name = run.relative_to(os.path.commonpath(parents))
            folder = run / "probe" if out is None else out / name if len(parents) > 1 else out
            for which, found in _probe(load(run), states, mean_return, folder).items():
                label = printable(name) if which == "agent's" else f"{printable(name)}, {which}"
                figures = {measure: found[measure] for measure in pictures.MEASURES}
                rows.append({"encoder": label, **figures, "step": load(run).step})
    table = pd.DataFrame(rows).astype(dict.fromkeys(pictures.MEASURES, float))
    print(table.to_string(index=False, float_format="{:.2f}".format, na_rep=""))
    if len(table) > 1:
        folder = out or runs[0] / "probe"
        folder.mkdir(exist_ok=True)
        as_text(table).to_csv(folder / "comparison.csv", index=False, float_format="%.4f")
        pictures.side_by_side(table).savefig(folder / "comparison.png", dpi=130)
        print(f"Wrote {printable(folder / 'comparison.png')} and comparison.csv")


if __name__ == "__main__":
    try:
        tyro.cli(_main)
    except RunError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error}. Choose another folder with --out.")
