"""Runs as a table, and their means over seeds and over tasks."""

import csv
import os
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
from _shared import METHODS, ROOT
from scipy import stats
from tqdm import tqdm

from common import EnvArgs, RunError
from common.flags import Kind
from common.run.config import read_config

from . import folders, labels
from .folders import BASELINES, MEASURES, printable

_PUBLISHED = ROOT / "benchmark/results"
CELL = ["protocol", "setting", "env_id", "agent"]
HELPERS = ["flags", "extra", "protocol_flags", "obstacles", "as_published", "full_label", "shared"]  # in no CSV file
_FACTS = ["method", "isolated", "obs", "noise", "noise_std", "noise_dim", "steps", *HELPERS]


def half_width(std: Any, count: Any) -> Any:
    """Of the Student-t 95% interval for a mean. NaN for a single value."""
    return stats.t.ppf(0.975, count - 1) * std / np.sqrt(count)


def read_runs(root: Path) -> pd.DataFrame:
    """A row for every run folder under `root`. Only those whose status is "finished" have scores."""
    runs, damaged = [], []
    for folder in tqdm(list(folders.find(root)), "reading runs", unit="run", disable=None):
        where = {"folder": printable(folder.relative_to(root)), "path": folder}
        try:
            os.listdir(folder)
        except OSError as error:
            damaged.append(where | {"status": f"unreachable: {error.strerror}. Mount or mend what it links to"})
            continue
        try:
            run = labels.describe(read_config(folder))
            run["outdated"] &= not folder.resolve().is_relative_to(_PUBLISHED)  # those are not for a user to redo
            runs.append(where | run | folders.score(folder, run["args"]))
        except (RunError, OSError, ValueError, LookupError, TypeError, csv.Error) as error:
            reason = printable(error) if type(error) in (RunError, ValueError) else repr(error)
            damaged.append(where | {"status": f"damaged: {reason}"})
    labels.label(runs)
    _mark_duplicates(runs)
    columns = ["folder", "status", *CELL, "seed", *_FACTS, *MEASURES, "script", *BASELINES, "return_over_run"]
    return pd.DataFrame(runs + damaged, columns=[*columns, "mujoco", "bank", "outdated", "curve", "terms", "path"])


def versions(texts: pd.Series) -> int:
    """How many these runs name between them. A resumed run may have several."""
    return len(set(" ".join(texts).split()))


def _mark_duplicates(runs: list[dict[str, Any]]) -> None:
    counted: dict[tuple, dict[str, Any]] = {}
    for run in sorted(runs, key=lambda run: run["outdated"]):  # the current script's run counts
        if run["status"] == "finished":
            first = counted.setdefault(tuple(run[name] for name in [*CELL, "seed"]), run)
            if first is not run:
                same = np.array_equal(first["curve"]["return"], run["curve"]["return"])
                kind = "a copy of it" if same else "a different run with its seed; remove one"
                if run["training"]:
                    kind += ". Runs from --load have the seed of the agent that they load"
                run["status"] = f"duplicate: {first['folder']} is counted, and {run['folder']} is {kind}"


def over_seeds(runs: pd.DataFrame, measures: list[str]) -> pd.DataFrame:
    """A row per cell, with each measure's mean and interval."""
    groups = runs.astype(dict.fromkeys(measures, float)).groupby(CELL, sort=False)
    scripts = np.maximum(groups.script.agg(versions), groups.mujoco.agg(versions))
    cells = groups[_FACTS].first().assign(seeds=groups.size(), scripts=scripts)
    for name in measures:
        cells[name] = groups[name].mean()
        cells[f"{name}_ci95"] = half_width(groups[name].std(), groups[name].count())
    return cells.reset_index()


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """The finished runs' cells, each with the paper's return if the setting is the paper's."""
    cells = over_seeds(runs[runs.status == "finished"], [*MEASURES, *BASELINES])
    keys = ["obs", "setting", "env_id", "method"]
    paper = read_paper().set_index(keys)[["return", "return_ci95"]].set_axis(["paper", "paper_ci95"], axis=1)
    published = cells.assign(setting=plain_settings(cells))
    cells = cells.join(published[cells.as_published.astype(bool)].join(paper, on=keys)[paper.columns])
    return ordered(cells[sorted(cells.columns, key=lambda name: "_raw" in name)])  # released columns keep their places


def plain_settings(table: pd.DataFrame) -> list[str]:
    """Each row's noise and its size, as the paper's settings are named."""
    return [labels.setting_name(*row) for row in table[["obs", "noise", "noise_std", "noise_dim"]].to_numpy()]


def read_paper() -> pd.DataFrame:
    """The published returns, as cells."""
    paper = pd.read_csv(_PUBLISHED / "paper_returns.csv")
    paper = paper.rename(columns={"algo": "method", "mean": "return", "ci95": "return_ci95"})
    paper["setting"] = plain_settings(paper)
    paper = paper.assign(agent=paper.method, protocol=paper.obs + ", as published", flags="", extra="", isolated=False)
    return ordered(paper.assign(**dict.fromkeys(MEASURES[1:], np.nan)))


def ordered(cells: pd.DataFrame) -> pd.DataFrame:
    ranks = {"method": METHODS, "noise": get_args(Kind)}

    def key(column: pd.Series) -> pd.Series:
        order = ranks.get(str(column.name))
        return column.map(lambda value: order.index(value) if value in order else 99) if order else column

    return cells.sort_values(
        ["protocol", "noise", "noise_dim", "noise_std", "setting", "env_id", "method", "agent"], key=key
    )


def over_tasks(cells: pd.DataFrame, measure: str) -> tuple[pd.DataFrame, list[str]]:
    """Mean and interval for each (setting, agent), over the tasks that all of them have; and those tasks.

    The interval is over tasks, or over seeds if there is only one task.
    """
    cells = cells.dropna(subset=[measure])
    coverage = cells.groupby("env_id").size()
    tasks = sorted(coverage.index[coverage == cells.groupby(["setting", "agent"]).ngroups])
    if len(tasks) > 1 and not measure.startswith("df"):  # other returns have no common scale
        tasks = [task for task in tasks if EnvArgs(task).is_dmc]
    groups = cells[cells.env_id.isin(tasks)].groupby(["setting", "agent"], sort=False)
    result = groups[["method", "noise_std", "noise_dim"]].first().assign(mean=groups[measure].mean())
    result["ci95"] = (
        groups[f"{measure}_ci95"].first()
        if len(tasks) == 1
        else half_width(groups[measure].std(), len(tasks) or np.nan)
    )
    return result.reset_index(), tasks


def difficulty(cells: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Per task, over the settings in which every agent ran every task: the agents' mean, best and worst return, and
    the spread between the easiest and the hardest setting. Also returns those settings."""
    coverage = cells.groupby("setting", sort=False).size()
    settings = list(coverage.index[coverage == cells.env_id.nunique() * cells.agent.nunique()])
    cells = cells[cells.setting.isin(settings)]
    table = cells.groupby(["env_id", "agent"])["return"].mean().groupby("env_id").agg(["mean", "max", "min"])
    by_setting = cells.groupby(["env_id", "setting"])["return"].mean().groupby("env_id")
    spread = by_setting.max() - by_setting.min() if len(settings) > 1 else np.nan
    return table.assign(spread=spread).sort_values("mean", ascending=False), settings
