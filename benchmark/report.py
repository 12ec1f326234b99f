"""Turn run folders into a Markdown report, with figures as PNG and PDF, and tables as LaTeX and CSV."""

import sys
from pathlib import Path
from typing import Annotated

import tyro
from _report.comparison import beside_the_paper
from _report.folders import printable
from _report.results import read_runs
from _report.views import Report


def _main(
    folder: Annotated[Path | None, tyro.conf.Positional] = None,
    out: Path | None = None,
    only: tuple[str, ...] = (),
    paper: bool = False,
) -> None:
    """Write report.md, its figures and tables, runs.csv and summary.csv.

    Args:
        folder: searched for run folders, at any depth
        out: where the report goes; by default FOLDER/report, or runs/paper-report
        only: report just the methods with these labels, as the full report spells them
        paper: set the runs beside the paper's seven methods, and add the views of its published returns
    """
    if folder is None and not paper:
        sys.exit("error: give a folder of runs, or --paper.")
    runs = None if folder is None else read_runs(folder)
    if runs is not None and runs.empty:
        sys.exit(f"error: {folder} holds no run. Give a folder with config.json files in it or below it.")
    if only:
        labels = set() if runs is None else set(runs.agent.dropna())
        if runs is None or not labels >= set(only):
            sys.exit(f"error: --only takes labels of the folder's runs: {sorted(labels)}.")
        runs = runs[runs.agent.isin(only) | runs.agent.isna()]
    report = Report(out or (folder / "report" if folder else Path("runs/paper-report")))
    if runs is not None:
        report.runs(runs)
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
