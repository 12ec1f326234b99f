"""The files that evaluate.py writes, by the report's own tables and pictures."""

from pathlib import Path

import pandas as pd
from _report.comparison import by_method
from _report.figures import TITLES
from _report.results import ordered, over_seeds
from _report.views import Report

_SEEN = "‡ An agent of this row trained on the clips of this test."


def _names(runs: pd.DataFrame) -> pd.Series:
    """Each run's label, with how it was trained where the runs differ in that."""
    differing = [name for name in ("setting", "protocol") if runs[name].nunique() > 1]
    if not differing:
        return runs.agent
    return runs.agent + ", trained on " + runs[differing].agg("; ".join, axis=1)


def _write_table(report: Report, runs: pd.DataFrame, scores: pd.DataFrame, measure: str) -> None:
    """A row per task and method, and a column per noise."""
    known = scores.dropna(subset=[measure])
    if known.empty:
        return
    headings = {f"{measure} {noise}": noise for noise in known.test_noise.unique()}
    by_run = known.assign(column=measure + " " + known.test_noise).pivot(index="run", columns="column")
    cells = ordered(over_seeds(runs.join(by_run[measure], how="inner"), list(headings)))
    cells = cells.sort_values("env_id", kind="stable")
    table = by_method(cells, headings, contested=headings)

    seen = known[known.trained_on_clips].join(runs[["env_id", "agent"]], on="run")
    marked = set(zip(seen.env_id, seen.agent, seen.test_noise, strict=True))
    for row in table.rows:
        for column, heading in enumerate(table.header):
            if (row[0], row[1], heading) in marked:
                row[column] += "‡"
    if marked:
        table = table._replace(notes=[*table.notes, _SEEN])
    report.parts.append(f"## The {TITLES[measure]} under each noise")
    report.results_table(measure, table)


def write_tables(out: Path, runs: pd.DataFrame, scores: pd.DataFrame, episodes: int) -> Path:
    """`scores` has a row per test, whose `run` is an index of `runs`. Returns the path of report.md."""
    scores = scores.drop_duplicates(["run", "test_noise"])  # as from `camera` and `camera:0.1`
    report = Report(out)
    facts = runs[["folder", "env_id", "full_label", "setting", "protocol", "seed"]]
    facts = facts.rename(columns={"full_label": "agent", "setting": "trained_on"})
    report.csv("scores.csv", facts.join(scores.set_index("run"), how="inner"))

    text = f"Each agent played {episodes} episode(s) under each noise."
    if runs.setting.nunique() == runs.protocol.nunique() == 1:
        text += f" All were trained on {runs.setting.iloc[0]} ({runs.protocol.iloc[0]})."
    if runs.shared.iloc[0]:
        text += f" All have {runs.shared.iloc[0]}."
    report.say(text)
    runs = runs.assign(agent=_names(runs))
    for measure in ("return", "df"):
        _write_table(report, runs, scores, measure)

    tests = scores[["run", "test_noise", "return", "df"]].join(runs.drop(columns=["return", "df"]), on="run")
    report.view("Noises", over_seeds(tests.assign(setting=tests.test_noise), ["return", "df"]), ["return", "df"])
    return report.finish()
