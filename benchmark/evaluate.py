"""Test every finished agent in a folder under each of several noises, and tabulate its return and DF."""

import hashlib
import json
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import torch
import tyro
from _evaluate.conditions import Condition, Misfit, parse_condition
from _evaluate.tables import write_tables
from _report.folders import printable
from _report.results import read_runs
from _stored import load_stored, prepare_renderer

from common import EnvArgs, Evaluator, RunError, require
from common.run.config import from_json, read_config
from common.source import file_hash


def _finished_runs(folder: Path) -> pd.DataFrame:
    runs = read_runs(folder)
    has_weights = runs.path.map(lambda path: (path / "checkpoint.pt").exists()).astype(bool)
    runs.loc[(runs.status == "finished") & ~has_weights, "status"] = "it has no checkpoint.pt"
    for run in runs[runs.status != "finished"].itertuples():
        print(f"Leaving out {run.folder}: {run.status}")
    runs = runs[runs.status == "finished"]
    require(len(runs), f"{folder} holds no finished run with a checkpoint.pt. Give a folder that a sweep or run wrote.")
    return runs


def _test(run: Path, args: EnvArgs, condition: Condition, script: Path | None) -> dict[str, Any]:
    _, agent, step = load_stored(run, script)
    with closing(Evaluator(args, condition.make_noise(args))) as evaluator:
        return evaluator(agent.act, agent.encoders, step, raw=True)


def _scores(run: Path, args: EnvArgs, condition: Condition, script: Path | None, done: Path) -> dict[str, Any]:
    """Each test's result is kept in `done`, under a hash of the weights, the task, the noise and the clips."""
    identity = [file_hash(run / "checkpoint.pt"), vars(args) | {"background_dir": condition.clips_fingerprint}]
    path = done / (hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest() + ".json")
    if not path.exists():
        scores = _test(run, args, condition, script)
        done.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        unfinished.write_text(json.dumps(scores))
        unfinished.replace(path)
    return json.loads(path.read_text())


def _main(
    folder: Annotated[Path, tyro.conf.Positional],
    noises: tuple[str, ...],
    background_dir: str | None = None,
    noise_dynamic: bool = False,
    episodes: int = 10,
    out: Path | None = None,
    script: Path | None = None,
) -> None:
    """Write scores.csv, with a row per agent and noise, and report.md with its tables and its picture.

    Args:
        folder: searched for run folders, at any depth
        noises: as in a sweep, such as none, gaussian:4, camera:0.1, dcs:0.2 or video
        background_dir: the clips for image, video and dcs noise
        noise_dynamic: let the camera, the colours and the sky move within an episode
        episodes: how many each agent plays under each noise
        out: where the files go; by default FOLDER/evaluation
        script: the runs' script, if it has moved
    """
    require(noises, "--noises needs at least one value, such as none or camera:0.1.")
    require(episodes > 0, f"--episodes is {episodes}. Give 1 or more.")
    conditions = [parse_condition(text, background_dir, noise_dynamic) for text in dict.fromkeys(noises)]
    if background_dir and not any(condition.clips for condition in conditions):
        raise RunError("--background-dir has no effect on these noises. Add image, video or dcs, or leave it out.")
    if noise_dynamic and not any(condition.flags["noise_dynamic"] for condition in conditions):
        raise RunError("--noise-dynamic has no effect on these noises. Add camera, color or dcs, or leave it out.")
    torch.set_num_threads(1)
    out = out or folder / "evaluation"
    runs = _finished_runs(folder)
    prepare_renderer(list(runs.path))

    tests = []  # each is a run's row, a condition, and the flags of the task under it
    for condition in conditions:
        for index, run in runs.iterrows():
            trained = from_json(EnvArgs, read_config(run.path)["args"])
            try:
                tests.append((index, condition, condition.applied_to(trained, episodes)))
            except Misfit as error:
                print(f"Not testing {run.folder} under {condition.text}: {error}")
    require(tests, "None of these noises fits these agents; see above. Give other --noises.")

    rows = []
    for count, (index, condition, args) in enumerate(tests, start=1):
        run = runs.loc[index]
        scores = _scores(run.path, args, condition, script, out / ".done")
        heading = condition.heading(args)
        rows.append({"run": index, "test_noise": heading, "trained_on_clips": condition.was_seen_by(run.path)} | scores)
        df = "" if scores["df"] is None else f", DF {scores['df']:.2f}"
        print(f"{count} of {len(tests)}: {run.folder} under {heading}: return {scores['return']:.0f}{df}", flush=True)
    print(f"Wrote {printable(write_tables(out, runs, pd.DataFrame(rows), episodes))}")


if __name__ == "__main__":
    try:
        tyro.cli(_main)
    except RunError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error}. Choose another folder with --out.")
    except KeyboardInterrupt:
        sys.exit(130)
