"""Turn run folders into a Markdown report, with figures as PNG and PDF, and tables as LaTeX and CSV."""

import sys
from pathlib import Path
from typing import Annotated

import pandas as pd
import tyro
from _report.comparison import beside_the_paper
from _report.folders import printable
from _report.results import read_runs
from _report.views import Report


def _agents(runs: pd.DataFrame | None, labels: tuple[str, ...], flag: str) -> tuple[str, ...]:
    """A label may leave out the flags that all runs share, and spell 1.0 as 1. A sweep's folder names one too."""

    def words(label: str) -> tuple[str, ...]:
        return tuple(word.removesuffix(".0") for word in label.split())

    named = [] if runs is None else runs[["agent", "full_label"]].dropna().drop_duplicates().to_numpy()
    known = {words(label): agent for agent, full in named for label in (agent, full)}
    for name, agents in [] if runs is None else runs.groupby(runs.folder.map(lambda x: Path(x).parent.name)).agent:
        if agents.nunique() == 1:
            known.setdefault(words(str(name)), agents.dropna().iloc[0])
    if any(words(label) not in known for label in labels):
        sys.exit(f"error: {flag} takes labels of the folder's runs: {sorted(set(known.values()))}.")
    return tuple(known[words(label)] for label in labels)


def _main(
    folder: Annotated[Path | None, tyro.conf.Positional] = None,
    out: Path | None = None,
    only: tuple[str, ...] = (),
    paper: bool = False,
    contrast: tuple[str, ...] = (),
) -> None:
    """Write report.md, its figures and tables, findings.csv, runs.csv and summary.csv.

    Args:
        folder: searched for run folders, at any depth
        out: where the report goes; by default FOLDER/report, or runs/paper-report
        only: report just the methods with these labels, as the full report spells them
        paper: set the runs beside the paper's seven methods, and add the views of its published returns
        contrast: two labels or folders of the sweep, A and B: does A beat B? More pairs may follow
    """
    if folder is None and not paper:
        sys.exit("error: give a folder of runs, or --paper.")
    runs = None if folder is None else read_runs(folder)
    if runs is not None and runs.empty:
        sys.exit(f"error: {folder} holds no run. Give a folder with config.json files in it or below it.")
    if len(contrast) % 2:
        sys.exit('error: --contrast takes labels in pairs. Quote one that has flags: --contrast mine "simsr --basic".')
    only, contrast = _agents(runs, only, "--only"), _agents(runs, contrast, "--contrast")
    if only and runs is not None:
        runs = runs[runs.agent.isin([*only, *contrast]) | runs.agent.isna()]
    report = Report(out or (folder / "report" if folder else Path("runs/paper-report")))
    if runs is not None:
        report.runs(runs, list(zip(contrast[::2], contrast[1::2], strict=True)))
        if left_out := (runs.status != "finished").sum():
            print(f"{left_out} of {len(runs)} runs are left out; the report says why.")
    if paper:
        if runs is not None:
            beside_the_paper(report, runs)
        report.paper()
    print(f"Wrote {printable(report.finish())}")


if __name__ == "__main__":
    try:
        tyro.cli(_main)
    except OSError as error:
        sys.exit(f"error: {error}. Choose another folder with --out.")
