"""Finds run folders, and reads and scores each one."""

import csv
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

FULL_LENGTH = 2_050_000
MEASURES = ["return", "df", "return_ood", "df_ood", "gap", "df_isolated", "df_ood_isolated"]
BASELINES = ["df_raw", "df_ood_raw"]  # a run that an older release began lacks them, in some rows or in all


def printable(text: object) -> str:
    """The bytes of a name that are not UTF-8, as escapes."""
    return os.fsencode(str(text)).decode(errors="backslashreplace")


def find(root: Path) -> Iterator[Path]:
    """Each run folder once, through symbolic links too, and none inside a hidden folder. Then what is unreachable."""
    seen = set()
    unreachable: list[Path] = []
    for folder, below, names in os.walk(
        root, onerror=lambda error: unreachable.append(Path(error.filename)), followlinks=True
    ):
        if os.path.realpath(folder) in seen:
            below.clear()
            continue
        seen.add(os.path.realpath(folder))
        below[:] = sorted(name for name in below if not name.startswith("."))
        if {"config.json", "eval.csv", "state.txt"} & set(names):
            yield Path(folder)
        else:
            unreachable.extend(
                Path(folder, name) for name in names if name[0] != "." and not Path(folder, name).exists()
            )
    yield from (path for path in unreachable if path != root)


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
        wanted = {name: names.index(name) for name in ("step", *MEASURES, *BASELINES) if name in names}
        columns = {name: np.array([float(row[i].strip() or "nan") for row in rows]) for name, i in wanted.items()}
    except ValueError as error:
        raise ValueError(f"eval.csv must hold plain numbers: {error}") from error
    return {name: column[columns["step"].argsort()] for name, column in columns.items()}


def score(folder: Path, args: dict[str, Any]) -> dict[str, Any]:
    """A run's status and curve, and if it is finished, each measure's mean in the scoring window."""
    curve: dict = _read_evaluations(folder / "eval.csv") if (folder / "eval.csv").exists() else {"step": []}
    step = curve["step"]
    total = int(args["total_timesteps"])
    period = max(args["eval_frequency"], args["num_envs"])
    if not len(step):
        return {"status": "unfinished: no evaluation yet"}
    needed = ["step", "return", "return_ood"]
    if args["noise"] != "none":  # without noise there is no DF
        needed += ["df", "df_isolated"]
    if (args["eval_noise"] or args["noise"]) != "none":
        needed += ["df_ood", "df_ood_isolated"]
    if not np.isfinite([curve[name] for name in needed if name in curve]).all():
        raise ValueError("eval.csv has an empty or non-finite value")
    if len(set(step // period)) != step[-1] // period + 1 or len(set(step)) < len(step) or step[-1] > total:
        raise ValueError(f"eval.csv does not have one row for every {period:,} steps up to {total:,}")
    if step[-1] < total:
        return {"status": f"unfinished: at step {step[-1]:,.0f} of {total:,}", "curve": curve}
    window = (step > total - total * 100_000 / FULL_LENGTH) | (step == total)  # (1.95M, 2.05M], or the same share
    scores = {name: curve[name][window].mean() for name in [*MEASURES, *BASELINES] if name in curve}
    gap = scores["return"] - scores.get("return_ood", np.nan)
    # An older release kept a run's last evaluation when the run was extended. An unbroken run has no such row.
    is_regular = np.diff(step // period, prepend=-1) > 0
    speed = curve["return"][is_regular | (step == total)].mean() if total else np.nan
    return {"status": "finished", "curve": curve, "gap": gap, "return_over_run": speed, **scores}
