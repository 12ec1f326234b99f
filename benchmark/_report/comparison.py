"""Methods against one another: a user's beside the published ones, and the field's statistics between a user's own."""

import itertools
from collections.abc import Collection

import numpy as np
import pandas as pd

from common import EnvArgs

from . import figures, statistics
from .document import Document, estimate, literal
from .figures import TITLES
from .folders import FULL_LENGTH
from .latex import Table
from .results import half_width, over_tasks, plain_settings, read_paper, summarise

_PUBLISHED = " (published)"
_PUBLISHED_SEEDS = {"state": 12, "pixels": 5}  # at most; the paper's tables do not say which cells lack some
_BOLD = "Bold marks the highest mean, and any that Welch's test over seeds cannot tell from it."


def leaders(cells: pd.DataFrame, measure: str) -> list[str]:
    """The agent with the best mean over these cells' tasks, and those that it does not beat by the verdicts' test.

    Only an agent that has an interval on every task takes part.
    """
    cells = cells.dropna(subset=[measure, f"{measure}_ci95"])
    tasks = cells.env_id.nunique()
    cells = cells[cells.groupby("agent").env_id.transform("size") == tasks]
    seeds = cells.seeds.fillna(cells.obs.map(_PUBLISHED_SEEDS)).astype(float)
    variances = (cells[f"{measure}_ci95"] / half_width(1, seeds) / tasks) ** 2 / seeds  # each cell's share
    means = cells.groupby("agent")[measure].mean()
    if len(means) < 2:
        return []
    best = means.idxmax()
    found = []
    for agent, mean in means.items():
        pair = cells.agent.isin([best, agent])
        interval = statistics.welch_interval(means[best] - mean, variances[pair].to_numpy(), seeds[pair].to_numpy())
        if statistics.verdict(*interval) != "holds":
            found.append(str(agent))
    return found


def notes(cells: pd.DataFrame, bold: bool = True) -> list[str]:
    found = ["± is the half-width of a Student-t 95% interval over seeds."]
    if bold:
        found.append(_BOLD)
    if (cells.seeds == 1).any():
        found.append("One seed has no interval, so it is neither bold nor ranked.")
    if (cells.scripts > 1).any():
        found.append("† These seeds ran different versions of the script or, on pixels, of MuJoCo.")
    return found


def _with_dagger(text: object, cell: pd.Series) -> str:
    return f"{text}†" if cell.scripts > 1 else str(text)


def by_method(cells: pd.DataFrame, headings: dict[str, str], contested: Collection[str]) -> Table:
    """A row per task and agent, and a column for each measure in `headings`. Those that are `contested` get bold."""
    rows: list[list[str]] = []
    best = set()
    for _, task in cells.groupby("env_id", sort=False):
        winners = {measure: leaders(task, measure) for measure in headings if measure in contested}
        for _, cell in task.iterrows():
            row = [cell.env_id, cell.agent, _with_dagger(cell.seeds, cell)]
            for measure in headings:
                if cell.agent in winners.get(measure, []):
                    best.add((len(rows), len(row)))
                row.append(estimate(cell, measure))
            rows.append(row)
    return Table(["task", "method", "seeds", *headings.values()], rows, best, labels=2, notes=notes(cells))


def _seeds(cells: pd.DataFrame) -> str:
    if cells.seeds.isna().all():
        return f"≤{_PUBLISHED_SEEDS[cells.obs.iloc[0]]}"
    return "–".join(f"{count:.0f}" for count in sorted({cells.seeds.min(), cells.seeds.max()}))


def by_task(cells: pd.DataFrame, measure: str, contest: bool = True) -> Table:
    """A row per task and a column per agent, and then their means over the tasks that all have.

    `contest` adds bold and ranks.
    """
    agents = list(cells.agent.unique())
    means, margins = (
        cells.pivot(index="env_id", columns="agent", values=v)[agents] for v in (measure, f"{measure}_ci95")
    )
    texts = {(c.env_id, c.agent): _with_dagger(estimate(c, measure), c) for _, c in cells.iterrows()}
    rows = [[task, *(texts.get((task, agent), "") for agent in agents)] for task in means.index]
    bold = [leaders(cells[cells.env_id == task], measure) for task in means.index]
    footnotes = notes(cells, contest)
    overall, shared = over_tasks(cells, measure)
    if shared:
        overall = overall.set_index("agent").reindex(agents)
        overall = overall.rename(columns={"mean": measure, "ci95": f"{measure}_ci95"})
        eligible = margins.loc[shared].notna().all()
        ranks = {"rank": overall[measure].where(eligible).rank(ascending=False, method="min")}
        if len(means) > 1:
            rows.append([f"mean of {len(shared)} tasks", *(estimate(row, measure) for _, row in overall.iterrows())])
            bold.append(leaders(cells[cells.env_id.isin(shared)], measure))
            if len(shared) > 1:
                footnotes.append("For the mean of tasks, the interval is over tasks.")
            ranks = {"mean rank": means.loc[shared, eligible].rank(axis=1, ascending=False).mean()} | ranks
        if contest and eligible.sum() > 1:
            for name, values in ranks.items():
                digits = 1 if name == "mean rank" else 0
                rows.append([name, *("–" if pd.isna(x) else f"{x:.{digits}f}" for x in values.reindex(agents))])
    rows.append(["seeds", *(_seeds(cells[cells.agent == agent]) for agent in agents)])
    best = set()
    if contest:
        best = {(row, 1 + agents.index(agent)) for row, winners in enumerate(bold) for agent in winners}
    return Table(["task", *agents], rows, best, summary=len(rows) - len(means), notes=footnotes)


def beside_the_paper(report: Document, runs: pd.DataFrame) -> None:
    report.parts.append("## Beside the paper")
    cells, paper = summarise(runs), read_paper()
    cells["setting"] = plain_settings(cells)
    published = paper.groupby(["obs", "setting"]).env_id.agg(set)
    shown, refused = [], {}
    for cell in cells.itertuples():
        tasks = published.get((cell.obs, cell.setting), set())
        reasons = [cell.obstacles]
        if not tasks:
            reasons.append(f"its noise, {cell.setting} on {cell.obs}")
        elif cell.env_id not in tasks:
            reasons.append(f"its task, {cell.env_id}")
        shown.append(not any(reasons))  # another length is still shown, with a warning
        if cell.steps != FULL_LENGTH:
            reasons.append(f"its length, {cell.steps:,.0f} steps and not {FULL_LENGTH:,}")
        if any(reasons):
            refused[cell.agent, cell.setting, "; ".join(filter(None, reasons))] = True
    if refused:
        report.parts.append("These are not comparable, since the paper has no such runs.")
        report.table(["method", "setting", "what differs from the paper"], [list(row) for row in refused])
    for setting, reason in dict.fromkeys(row[1:] for row in refused):
        print(f"Not comparable with the paper, on {setting}: {reason}.")
    cells = cells[np.array(shown, bool)]
    for (obs, setting, steps), ours in cells.groupby(["obs", "setting", "steps"], sort=False):
        theirs = paper[(paper.obs == obs) & (paper.setting == setting) & paper.env_id.isin(ours.env_id)]
        warning = ""
        report.section = str(obs)
        if steps != FULL_LENGTH:
            warning = f"NOT COMPARABLE: {steps:,.0f} steps, beside the paper's {FULL_LENGTH:,}."
            report.section += f", {steps:,.0f} steps, not comparable"
        _one_setting(report, str(setting), ours, theirs, warning)


def _one_setting(report: Document, setting: str, ours: pd.DataFrame, theirs: pd.DataFrame, warning: str) -> None:
    numbers = " and ".join(str(number) for number in sorted(theirs.table.unique()))
    sources = [warning, f"Published: Table {numbers} of the review draft of Luo et al. (RLC 2025, arXiv 2506.00563)."]
    more = (ours.protocol_flags + " " + ours.extra).str.strip()
    if more.nunique() > 1:
        ours = ours.assign(agent=(ours.agent + " " + more).str.strip())
    elif more.iloc[0]:
        sources.append(f"The others have {more.iloc[0]}.")
    both = pd.concat([ours.assign(published=False), theirs.assign(published=True, agent=theirs.agent + _PUBLISHED)])
    caption = f"Published means are hollow. The others have {_seeds(ours)} seed(s) a task. 95% intervals over seeds."
    if ours.isolated.any():
        caption += " An isolated run's return is that of its SAC agent."
    report.parts.append(f"### Beside the paper: {literal(report.section)}, {literal(setting)}")
    report.picture(f"comparison {setting}", figures.task_bars(both, warning), caption)
    table = by_task(both, "return", contest=not warning)
    report.results_table(f"comparison {setting}", table._replace(notes=[*filter(None, sources), *table.notes]))
    if warning:
        return
    overall, shared = over_tasks(both, "return")
    if dropped := sorted(set(both.env_id) - set(shared)):
        report.parts.append(f"Means and ranks leave out what some method lacks: {literal(', '.join(dropped))}.")
    if shared:
        overall = overall.rename(columns={"mean": "return", "ci95": "return_ci95"})
        overall["env_id"] = f"mean of {len(shared)} tasks" if len(shared) > 1 else shared[0]
        overall["published"] = overall.agent.str.endswith(_PUBLISHED)
        caption = f"In order of mean, with 95% intervals over {'tasks' if len(shared) > 1 else 'seeds'}."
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
    groups = runs.sort_values("seed").groupby(["agent", "env_id"])

    def scores_of(measure: str) -> dict[str, list[np.ndarray]]:
        return {x: [groups[measure].get_group((x, task)).to_numpy(float) for task in tasks] for x in methods.index}

    scores = scores_of("return")
    fewest = min(len(seeds) for each in scores.values() for seeds in each)
    text = f"After Agarwal et al. (2021), on {len(tasks)} shared task(s), with 95% stratified bootstrap intervals."
    if fewest < statistics.FEWEST_SEEDS:
        text += f" A method with under {statistics.FEWEST_SEEDS} seeds on a task has too few seeds for an interval."
    elif fewest < statistics.ENOUGH_SEEDS:
        text += f" With only {fewest} seeds on some task, these intervals tend to be too narrow."
    report.parts += [f"#### Statistics: {literal(setting)}", text]

    most = max(len(seeds) for each in scores.values() for seeds in each)
    counts = "–".join(map(str, sorted({fewest, most})))
    basis = f"{len(tasks)} task(s), {counts} seed(s) a task. In brackets, the 95% stratified bootstrap interval."
    measures = {name: scores_of(name) for name in ("return", "df", "return_ood", "df_ood") if runs[name].notna().all()}
    rows = []
    for x, y in itertools.combinations(scores, 2):
        chances = [statistics.with_interval(statistics.improvement, each[x] + each[y]) for each in measures.values()]
        rows.append([x, y, *(_interval(*chance, 2) for chance in chances)])
    header = ["X", "Y", *(f"P(X > Y) in {TITLES[name]}" for name in measures)]
    meaning = "The probability of improvement: that a run of X beats one of Y on a random task, a tie counting half."
    report.results_table(f"improvement {setting}", Table(header, rows, labels=2, notes=[meaning, basis]))
    on_dmc = all(EnvArgs(task).is_dmc for task in tasks)
    if len(tasks) > 1 and not on_dmc:
        report.parts.append("These tasks' returns have no common scale, so there is no IQM or profile.")
        return

    iqms = {agent: statistics.with_interval(statistics.iqm, each) for agent, each in scores.items()}
    ranked = sorted(iqms, key=lambda agent: -iqms[agent][0])
    rows = [[agent, _interval(*iqms[agent], 1)] for agent in ranked]
    meaning = "The mean of the middle half of all runs. Tasks weigh alike, and a run on a quartile counts in part."
    header = ["method", "interquartile mean of the return"]
    report.results_table(f"iqm {setting}", Table(header, rows, notes=[meaning, basis]))
    thresholds = np.linspace(0, 1000, 101) if on_dmc else np.linspace(runs["return"].min(), runs["return"].max(), 101)
    profiles = {agent: statistics.with_interval(statistics.profile(thresholds), each) for agent, each in scores.items()}
    figure = figures.profiles(thresholds, profiles, methods.reset_index())
    report.picture(f"profiles {setting}", figure, "Performance profiles: the share of runs above each return.")
