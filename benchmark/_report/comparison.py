"""Methods against one another: a user's beside the published ones, and the field's statistics between a user's own."""

import itertools

import numpy as np
import pandas as pd

from common import EnvArgs

from . import figures, statistics
from .document import Document, estimate, literal
from .latex import Table
from .results import over_tasks, plain_settings, read_paper, summarise

_PUBLISHED = " (published)"


def by_task(cells: pd.DataFrame, measure: str) -> Table:
    """A row per task and a column per agent, and then their means and ranks over the tasks that all have."""
    agents = list(cells.agent.unique())
    means = cells.pivot(index="env_id", columns="agent", values=measure)[agents]
    texts = {(cell.env_id, cell.agent): estimate(cell, measure) for _, cell in cells.iterrows()}
    rows = [[task, *(texts.get((task, agent), "") for agent in agents)] for task in means.index]
    merits = list(means.to_numpy())  # for each row, what is highest in its best cell
    overall, shared = over_tasks(cells, measure)
    if shared:
        overall = overall.set_index("agent").reindex(agents)
        overall = overall.rename(columns={"mean": measure, "ci95": f"{measure}_ci95"})
        ranks = overall[measure].rank(ascending=False, method="min")
        if len(means) > 1:
            mean_ranks = means.loc[shared].rank(axis=1, ascending=False).mean()
            rows.append([f"mean of {len(shared)} tasks", *(estimate(row, measure) for _, row in overall.iterrows())])
            rows.append(["mean rank", *(f"{rank:.1f}" for rank in mean_ranks)])
            merits += [overall[measure].to_numpy(), -mean_ranks.to_numpy()]
        rows.append(["rank", *(f"{rank:.0f}" for rank in ranks)])
        merits.append(-ranks.to_numpy())
    best = {(row, 1 + int(i)) for row, each in enumerate(merits) for i in np.flatnonzero(each == pd.Series(each).max())}
    return Table(["task", *agents], rows, best, summary=len(rows) - len(means))


def beside_the_paper(report: Document, runs: pd.DataFrame) -> None:
    report.parts.append("## Beside the paper")
    cells, paper = summarise(runs), read_paper()
    cells["setting"] = plain_settings(cells)
    published = paper.groupby(["obs", "setting"]).env_id.agg(set)
    comparable, refused = [], {}
    for cell in cells.itertuples():
        tasks = published.get((cell.obs, cell.setting), set())
        reasons = [cell.obstacles]
        if not tasks:
            reasons.append(f"its noise, {cell.setting} on {cell.obs}")
        elif cell.env_id not in tasks:
            reasons.append(f"its task, {cell.env_id}")
        comparable.append(not any(reasons))
        if any(reasons):
            refused[cell.agent, cell.setting, "; ".join(filter(None, reasons))] = True
    if refused:
        report.parts.append("These are not compared, since the paper has no such runs.")
        report.table(["method", "setting", "what differs from the paper"], [list(row) for row in refused])
    cells = cells[np.array(comparable, bool)]
    names = [" ".join(filter(None, parts)) for parts in cells[["agent", "protocol_flags", "extra"]].to_numpy()]
    for (obs, setting), ours in cells.assign(agent=names).groupby(["obs", "setting"], sort=False):
        theirs = paper[(paper.obs == obs) & (paper.setting == setting) & paper.env_id.isin(ours.env_id)]
        report.section = str(obs)
        _one_setting(report, str(setting), ours, theirs)


def _one_setting(report: Document, setting: str, ours: pd.DataFrame, theirs: pd.DataFrame) -> None:
    both = pd.concat([ours.assign(published=False), theirs.assign(published=True, agent=theirs.agent + _PUBLISHED)])
    numbers = " and ".join(str(number) for number in sorted(theirs.table.unique()))
    seeds = " to ".join(map(str, sorted({ours.seeds.min(), ours.seeds.max()})))
    source = f"Published: Table {numbers} of the review draft of Luo et al. (RLC 2025, arXiv 2506.00563)."
    caption = f"{source} Those are hollow. The others ran here, with {seeds} seed(s) a task. 95% intervals over seeds."
    if ours.isolated.any():
        caption += " An isolated run's return is that of its SAC agent."
    report.parts.append(f"### Beside the paper: {literal(report.section)}, {literal(setting)}")
    report.picture(f"comparison {setting}", figures.task_bars(both), caption)
    report.results_table(f"comparison {setting}", by_task(both, "return")._replace(source=source))
    overall, shared = over_tasks(both, "return")
    if dropped := sorted(set(both.env_id) - set(shared)):
        report.parts.append(f"Means and ranks leave out what some method lacks: {literal(', '.join(dropped))}.")
    if shared:
        overall = overall.rename(columns={"mean": "return", "ci95": "return_ci95"})
        overall["env_id"] = f"mean of {len(shared)} tasks" if len(shared) > 1 else shared[0]
        overall["published"] = overall.agent.str.endswith(_PUBLISHED)
        caption = f"In order of rank, with 95% intervals over {'tasks' if len(shared) > 1 else 'seeds'}."
        ranked = overall.sort_values("return", ascending=False)
        report.picture(f"ranking {setting}", figures.task_bars(ranked), caption)
    if setting.startswith(("image", "video")):
        report.parts.append("The paper's backgrounds are Kinetics-400 driving clips; yours may be easier or harder.")


def _interval(value: float, low: float, high: float, digits: int) -> str:
    return f"{value:.{digits}f}" + ("" if np.isnan(low) else f" ({low:.{digits}f} to {high:.{digits}f})")


def field_statistics(report: Document, setting: str, runs: pd.DataFrame) -> None:
    """IQM, the probability of improvement and performance profiles, on the tasks that every agent has."""
    methods = runs.groupby("agent").method.first()
    coverage = runs.groupby("env_id").agent.nunique()
    tasks = sorted(coverage.index[coverage == len(methods)])
    if len(methods) < 2 or not tasks:
        return
    groups = runs.sort_values("seed").groupby(["agent", "env_id"])["return"]
    scores = {agent: [groups.get_group((agent, task)).to_numpy(float) for task in tasks] for agent in methods.index}
    fewest = min(len(seeds) for each in scores.values() for seeds in each)
    text = f"After Agarwal et al. (2021), on {len(tasks)} shared task(s), with 95% stratified bootstrap intervals."
    if fewest < statistics.FEWEST_SEEDS:
        text += f" A method with under {statistics.FEWEST_SEEDS} seeds on a task has too few seeds for an interval."
    elif fewest < statistics.ENOUGH_SEEDS:
        text += f" With only {fewest} seeds on some task, these intervals tend to be too narrow."
    report.parts += [f"#### Statistics: {literal(setting)}", text]

    rows = []
    for x, y in itertools.combinations(scores, 2):
        rows.append([x, y, _interval(*statistics.with_interval(statistics.improvement, scores[x] + scores[y]), 2)])
    report.results_table(
        f"improvement {setting}", Table(["X", "Y", "probability that X improves on Y"], rows, labels=2)
    )
    on_dmc = all(EnvArgs(task).is_dmc for task in tasks)
    if len(tasks) > 1 and not on_dmc:
        report.parts.append("These tasks' returns have no common scale, so there is no IQM or profile.")
        return

    iqms = {agent: statistics.with_interval(statistics.iqm, each) for agent, each in scores.items()}
    ranked = sorted(iqms, key=lambda agent: -iqms[agent][0])
    rows = [[agent, _interval(*iqms[agent], 1)] for agent in ranked]
    best = {(row, 1) for row, agent in enumerate(ranked) if iqms[agent][0] == iqms[ranked[0]][0]}
    report.results_table(f"iqm {setting}", Table(["method", "interquartile mean of the return"], rows, best))
    thresholds = np.linspace(0, 1000, 101) if on_dmc else np.linspace(runs["return"].min(), runs["return"].max(), 101)
    profiles = {agent: statistics.with_interval(statistics.profile(thresholds), each) for agent, each in scores.items()}
    figure = figures.profiles(thresholds, profiles, methods.reset_index())
    report.picture(f"profiles {setting}", figure, "Performance profiles: the share of runs above each return.")
