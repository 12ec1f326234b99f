"""Reads run folders into tables, and holds the statistics. Only runs that differ in their seed alone are pooled.

A run is described by four labels: its `agent` (name and non-default flags), its task, its noise `setting`, and its
`protocol` (observations, length and non-default environment flags).
"""

import csv
import functools
import json
import re
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from _shared import METHODS, ROOT, script
from scipy import stats
from tqdm import tqdm

from common import EnvArgs

FULL_LENGTH = 2_050_000
CELL = ["protocol", "setting", "env_id", "agent"]
MEASURES = ["return", "df", "return_ood", "df_ood", "gap", "df_isolated", "df_ood_isolated"]
_FACTS = ["method", "flags", "isolated", "obs", "noise", "noise_std", "noise_dim", "extra", "steps", "as_published"]
_NOISE_FLAGS = {"noise_mean", "projection_std", "eval_noise_mean", "eval_noise_std", "background_frames"}
_FOLDER_FLAGS = {"background_dir", "eval_background_dir"}
_PROTOCOL_FLAGS = {field.name for field in fields(EnvArgs)} - _NOISE_FLAGS - _FOLDER_FLAGS | {"eval_frequency"}
_NO_SETTING = script("sac").FREE_FLAGS | {"seed", "exp_name", "env_id", "obs", "noise", "noise_std", "noise_dim"}


def half_width(std: Any, count: Any) -> Any:
    """Of the Student-t 95% interval for a mean. NaN for a single value."""
    return stats.t.ppf(0.975, count - 1) * std / np.sqrt(count)


@functools.cache
def _defaults(method: str, env_id: str, obs: str) -> dict[str, Any]:
    module = script(method if method in METHODS else "sac")
    return {"isolated": False} | asdict(module.Args(env_id=env_id, obs=obs))


def _spell(flags: dict[str, Any]) -> str:
    words = {name.replace("_", "-"): value for name, value in sorted(flags.items())}
    return " ".join(f"--{k}" if v is True else f"--no-{k}" if v is False else f"--{k} {v}" for k, v in words.items())


def _setting(obs: str, noise: str, std: float, dim: float, extra: str = "") -> str:
    size = (f" σ={std:g}" + f" m={dim:g}" * (obs == "state")) if noise in ("gaussian", "projection") else ""
    return f"{noise}{size} {extra}".strip()


def _read_evaluations(path: Path) -> dict[str, np.ndarray]:
    """Columns by name, in order of step. A spreadsheet may have changed the separator and the decimal mark."""
    lines = [line for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip(',;\t" ')]
    if not lines:
        return {"step": np.zeros(0)}
    separator = max(",;\t", key=lines[0].count)
    header, *rows = csv.reader(lines if separator == "," else (x.replace(",", ".") for x in lines), delimiter=separator)
    names = [name.strip().lower() for name in header]
    if not {"step", "return", "df"} <= set(names) or any(len(row) != len(names) for row in rows):
        raise ValueError("eval.csv needs step, return and df in its first line, and as many cells in every line")
    if any(re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", row[names.index("step")].strip()) for row in rows):
        raise ValueError("eval.csv has thousands separators in its steps. Save it without them")
    try:
        wanted = {name: names.index(name) for name in ("step", *MEASURES) if name in names}
        columns = {name: np.array([float(row[i].strip() or "nan") for row in rows]) for name, i in wanted.items()}
    except ValueError as error:
        raise ValueError(f"eval.csv must hold plain numbers: {error}") from error
    return {name: column[columns["step"].argsort()] for name, column in columns.items()}


def _read_run(folder: Path) -> dict[str, Any]:
    config = json.loads((folder / "config.json").read_bytes())
    if config["format"] > script("sac").FORMAT:
        raise ValueError("a newer release wrote it")
    method, given = str(config["method"]), config["args"]
    defaults = _defaults(method, given["env_id"], given["obs"])
    args = defaults | {"exp_name": method} | given
    if args.get("reward_range") and EnvArgs(args["env_id"]).is_dmc:  # there, its default is the action repeat
        defaults = defaults | {"reward_range": args["action_repeat"]}
    run = {name: args[name] for name in ("env_id", "obs", "noise", "noise_std", "noise_dim", "seed")}
    run |= {"method": method, "name": str(args["exp_name"]), "steps": int(args["total_timesteps"])}
    run["changed"] = {k: v for k, v in args.items() if k not in _NO_SETTING and (k not in defaults or v != defaults[k])}
    scripts = dict.fromkeys(leg.get("script_sha256", "") for leg in [config, *config.get("resumed", [])])
    run |= {"own": set(args) - set(defaults), "script": " ".join(scripts), "status": "finished"}
    curve = run["curve"] = _read_evaluations(folder / "eval.csv") if (folder / "eval.csv").exists() else {"step": []}
    step, total = curve["step"], run["steps"]
    period = max(args["eval_frequency"], args["num_envs"])
    if not len(step):
        return run | {"status": "unfinished: no evaluation yet"}
    needed = [
        column for name, column in curve.items() if name in ("step", "return", *MEASURES * (args["noise"] != "none"))
    ]
    if not np.isfinite(needed).all():
        raise ValueError("eval.csv has an empty or non-finite value")
    if len(set(step // period)) != step[-1] // period + 1 or len(set(step)) < len(step) or step[-1] > total:
        raise ValueError(f"eval.csv does not have one row for every {period:,} steps up to {total:,}")
    if step[-1] < total:
        return run | {"status": f"unfinished: at step {step[-1]:,.0f} of {total:,}"}
    window = (step > total - total * 100_000 / FULL_LENGTH) | (step == total)  # (1.95M, 2.05M], or the same share
    run |= {name: curve[name][window].mean() for name in MEASURES if name in curve}
    return run | {"gap": run["return"] - run.get("return_ood", np.nan)}


def _label(runs: list[dict[str, Any]]) -> None:
    """Name each run's agent, setting and protocol. Flags with no known default are shown only where they vary."""
    spelt = pd.DataFrame([run["changed"] for run in runs], dtype=object).map(repr)
    by_noise, by_method = (spelt.groupby(np.array([run[key] for run in runs])).nunique() for key in ("noise", "method"))
    for run in runs:
        changed, noise, protocol, flags = run.pop("changed"), {}, {}, {}
        for flag, value in changed.items():
            if flag in _NOISE_FLAGS or (flag in _FOLDER_FLAGS and by_noise.at[run["noise"], flag] > 1):
                noise[flag] = value
            elif flag in _PROTOCOL_FLAGS:
                protocol[flag] = value
            elif flag not in _FOLDER_FLAGS and (flag not in run["own"] or by_method.at[run["method"], flag] > 1):
                flags[flag] = value
        name = run["name"] if run["name"] == run["method"] else f"{run['name']} ({run['method']})"
        run |= {"flags": _spell(flags), "extra": _spell(noise), "isolated": bool(changed.get("isolated"))}
        run["agent"] = f"{name} {run['flags']}".strip()
        run["setting"] = _setting(run["obs"], run["noise"], run["noise_std"], run["noise_dim"], run["extra"])
        run["protocol"] = f"{run['obs']}, {run['steps']:,} steps {_spell(protocol)}".strip()
        default = all(key in _FOLDER_FLAGS or re.match("eval_noise", key) for key in changed)
        run["as_published"] = default and run["steps"] == FULL_LENGTH


def read_runs(root: Path) -> pd.DataFrame:
    """A row for every run folder under `root`. Only those whose status is "finished" have scores."""
    folders = sorted({path.parent for name in ("config.json", "eval.csv", "state.txt") for path in root.rglob(name)})
    runs, damaged = [], []
    for folder in tqdm(folders, "reading runs", unit="run", disable=None):
        where = {"folder": str(folder.relative_to(root))}
        try:
            runs.append(where | _read_run(folder))
        except (OSError, ValueError, LookupError, TypeError, csv.Error) as error:
            reason = f"no {Path(error.filename).name}" if isinstance(error, FileNotFoundError) else repr(error)
            damaged.append(where | {"status": f"damaged: {error if type(error) is ValueError else reason}"})
    _label(runs)
    table = pd.DataFrame(
        runs + damaged, columns=["folder", "status", *CELL, "seed", *_FACTS, *MEASURES, "script", "curve"]
    )
    finished = table[table.status == "finished"]
    table.loc[finished.index[finished.duplicated([*CELL, "seed"])], "status"] = (
        "duplicate: another folder has this seed"
    )
    return table


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """A row per cell: each measure's mean and interval over seeds, and the paper's return if the setting is its own."""
    groups = runs[runs.status == "finished"].astype(dict.fromkeys(MEASURES, float)).groupby(CELL, sort=False)
    scripts = groups.script.agg(lambda hashes: len(set(" ".join(hashes).split())))  # a resumed run may have several
    cells = groups[_FACTS].first().assign(seeds=groups.size(), scripts=scripts)
    for name in MEASURES:
        cells[name], cells[f"{name}_ci95"] = groups[name].mean(), half_width(groups[name].std(), groups[name].count())
    keys, paper = ["obs", "setting", "env_id", "method"], read_paper()
    paper = paper.set_index(keys)[["return", "return_ci95"]].set_axis(["paper", "paper_ci95"], axis=1)
    cells = cells.reset_index()
    published = cells.assign(
        setting=[s.removesuffix(e).strip() for s, e in zip(cells.setting, cells.extra, strict=True)]
    )
    return _ordered(cells.join(published[cells.as_published.astype(bool)].join(paper, on=keys)[paper.columns]))


def read_paper() -> pd.DataFrame:
    """The published returns, as cells."""
    paper = pd.read_csv(ROOT / "benchmark/results/paper_returns.csv")
    paper = paper.rename(columns={"algo": "method", "mean": "return", "ci95": "return_ci95"})
    paper["setting"] = [_setting(*row) for row in paper[["obs", "noise", "noise_std", "noise_dim"]].to_numpy()]
    paper = paper.assign(agent=paper.method, protocol=paper.obs + ", as published", flags="", extra="", isolated=False)
    return _ordered(paper.assign(**dict.fromkeys(MEASURES[1:], np.nan)))


def _ordered(cells: pd.DataFrame) -> pd.DataFrame:
    noises = ["none", "gaussian", "projection", "image-gray", "image", "video-gray", "video"]
    ranks = {"method": METHODS, "noise": noises}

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
