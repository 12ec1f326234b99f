"""The report's sections on a folder of runs, and on the paper's own returns."""

import pandas as pd
from tqdm import tqdm

from . import comparison, figures
from .document import Document, literal
from .figures import TITLES
from .findings import findings
from .folders import BASELINES, FULL_LENGTH, MEASURES
from .latex import Table
from .results import HELPERS, difficulty, over_tasks, read_paper, summarise

_ISOLATED = " An isolated run's return and DF are those of its SAC agent; the isolated DF is its second encoder's."
_CONTESTED = [measure for measure in MEASURES if measure != "gap"]  # those in which the highest is the best


class Report(Document):
    def view(self, title: str, cells: pd.DataFrame, measures: list[str], x: str | None = None) -> None:
        """Compare agents and settings, averaged over the tasks that all of them have."""
        measures = [name for name in measures if cells[name].notna().any()]
        if not measures:
            return
        self.parts.append(f"### {literal(title)}")
        shared = over_tasks(cells, measures[0])[1]
        if not shared:
            self.parts.append("These runs share no task, or none on a common scale, so they are not compared.")
            return
        results = {name: over_tasks(cells[cells.env_id.isin(shared)], name)[0] for name in measures}
        caption = f"Means over the {len(shared)} tasks that every entry has, with 95% intervals over tasks."
        if len(shared) == 1:
            caption = f"On {literal(shared[0])}, with 95% intervals over seeds."
        if dropped := sorted(set(cells.env_id) - set(shared)):
            caption += f" Left out, as some entry lacks them or they are not DMC's: {literal(', '.join(dropped))}."
        if "df_isolated" in measures:
            caption += _ISOLATED
        self.picture(title, figures.lines(results, x) if x else figures.bars(results), caption)

    def noise_views(self, cells: pd.DataFrame) -> None:
        scaled = cells[cells.noise.isin(["gaussian", "projection"])]
        for x, fixed, name, symbol in (
            ("noise_std", "noise_dim", "level", "m"),
            ("noise_dim", "noise_std", "dimension", "σ"),
        ):
            for (noise, value, extra), group in scaled.groupby(["noise", fixed, "extra"]):
                varied = group[group.groupby("agent")[x].transform("nunique") > 1]
                held = f", {symbol}={value:g}" if group.obs.iloc[0] == "state" else ""
                self.view(f"Noise {name}: {noise}{held} {extra}", varied, ["return", "df", "df_isolated"], x)
        if cells.obs.iloc[0] == "pixels" and cells.setting.nunique() > 1:
            self.view("Backgrounds", cells[~cells.isolated.astype(bool)], ["return", "df"])
        self.view("ID and OOD", cells.dropna(subset=["gap"]), ["return_ood", "df_ood", "gap"])

    def variant_views(self, cells: pd.DataFrame) -> None:
        for setting, group in cells.groupby("setting", sort=False):
            isolated = group.isolated.astype(bool)
            trained = group[~isolated]
            if trained.agent.nunique() > trained.method.nunique():
                self.view(f"Design and ZP ablations: {setting}", trained, ["return", "df"])
            if isolated.any():
                pairs = group.assign(df=group.df.mask(isolated, group.df_isolated))
                pairs = pairs.assign(df_ci95=group.df_ci95.mask(isolated, group.df_isolated_ci95))
                wanted = pairs.method.isin({"sac", *group.method[isolated]})
                self.view(f"DF of isolated and co-trained encoders: {setting}", pairs[wanted], ["df"])

    def task_view(self, cells: pd.DataFrame) -> None:
        """Each method counts once, at its defaults. One that never ran at them is represented by its variants."""
        plain = cells["flags"] == ""
        cells = cells[(plain | ~cells.method.isin(cells.method[plain])) & ~cells.isolated.astype(bool)]
        if cells.env_id.nunique() < 2:
            return
        self.parts.append("### Task difficulty and sensitivity to noise")
        table, settings = difficulty(cells)
        agents = literal(", ".join(cells.agent.unique()))
        if not settings:
            self.parts.append(f"In no setting did all of {agents} finish every task. Narrow them with --only.")
            return
        caption = f"For {agents}, over the settings in which all ran every task: {literal('; '.join(settings))}."
        self.picture("task difficulty", figures.tasks(cells[cells.setting.isin(settings)], table), caption)
        rows = [[str(task), *("" if pd.isna(x) else f"{x:.1f}" for x in row)] for task, row in table.iterrows()]
        header = ["task", "mean return", "best method", "worst method", "easiest − hardest setting"]
        note = f"Returns, averaged over the seeds of {cells.agent.nunique()} method(s) in {len(settings)} setting(s)."
        self.results_table("task difficulty", Table(header, rows, notes=[note]))

    def curves(self, name: str, cells: pd.DataFrame, runs: pd.DataFrame) -> None:
        """All measures in one figure. With many tasks that outgrows a page, so each measure also gets its own."""
        caption = "Means over seeds, with 95% intervals." + (_ISOLATED if cells.isolated.any() else "")
        measures = [measure for measure in _CONTESTED if runs[measure].notna().any()]
        many = cells.env_id.nunique() > 2
        self.picture(f"curves {name}", figures.curves(runs, cells, measures), caption, shown=not many)
        if many:
            for measure in measures:
                self.picture(f"{measure} curves {name}", figures.curves(runs, cells, [measure]), caption)

    def setting(self, name: str, cells: pd.DataFrame, runs: pd.DataFrame) -> None:
        self.parts.append(f"### Per task: {literal(name)}")
        self.curves(name, cells, runs)
        shown = [measure for measure in [*MEASURES, "paper", *BASELINES] if cells[measure].notna().any()]
        headings = {measure: TITLES[measure] for measure in shown}
        self.results_table(f"results {name}", comparison.by_method(cells, headings, _CONTESTED))
        for measure in ("return", "df"):
            if measure in shown:
                self.results_table(f"{measure} table {name}", comparison.by_task(cells, measure), shown=False)
        if "paper" in shown and name.startswith(("image", "video")):
            self.parts.append("The paper's backgrounds are Kinetics-400 driving clips; yours may be easier or harder.")
        comparison.field_statistics(self, name, runs)

    def runs(self, runs: pd.DataFrame, contrasts: list[tuple[str, str]]) -> None:
        cells = summarise(runs)
        finished = runs.status == "finished"
        if shared := "".join(runs.shared.dropna()[:1]):
            self.shared = f"All of these runs have {shared}."
            self.parts.append(literal(self.shared))
        findings(self, runs, contrasts)
        self.parts.append("## The runs")
        self.parts.append(
            f"{finished.sum():,} of {len(runs):,} runs are finished and counted. A run's score is the mean of its "
            "evaluations in the last 4.9% of its steps, which for a full run is (1.95M, 2.05M]. ± is a Student-t 95% "
            "interval over seeds; one seed has none. runs.csv has a row per run, and summary.csv one per table row."
        )
        if outdated := sorted(set(runs.method[finished & runs.outdated.eq(True)])):
            self.notice(
                f"Some runs of {', '.join(outdated)} came from another version of the script than today's. "
                "To redo them, repeat their sweep with --redo."
            )
        if not finished.all():
            self.parts.append("## Runs that are left out")
            self.table(["folder", "why"], runs[~finished][["folder", "status"]].to_numpy().tolist())
        by_setting = runs[finished].groupby(["protocol", "setting"])
        with tqdm(desc="drawing", total=by_setting.ngroups, unit="setting", disable=None) as bar:
            for protocol, group in cells.groupby("protocol"):
                self.parts.append(f"## {literal(protocol)}")
                self.section = str(protocol)
                if group.steps.iloc[0] < FULL_LENGTH:
                    self.parts.append("These runs are short: the paper's take 2,050,000 steps, and are not comparable.")
                self.noise_views(group)
                self.variant_views(group)
                self.task_view(group)
                for name, rows in group.groupby("setting", sort=False):
                    self.setting(str(name), rows, by_setting.get_group((protocol, name)))
                    bar.update()
        hidden = [*HELPERS, "outdated", "curve", "terms", "mujoco", "bank", "path"]
        self.csv("runs.csv", runs.assign(agent=runs.full_label).drop(columns=hidden))
        self.csv("summary.csv", cells.assign(agent=cells.full_label).drop(columns=HELPERS))

    def paper(self) -> None:
        self.shared = ""
        for protocol, group in read_paper().groupby("protocol", sort=False):
            self.parts.append(f"## The paper's returns: {protocol}")
            self.section = str(protocol)
            self.parts.append(
                "In-distribution returns at 2M steps, from Tables 8–21 of the review draft of Luo et al. (RLC 2025). "
                "Those for m=64, gray images and videos come from a poorer transcription than the rest."
            )
            self.noise_views(group)
            self.task_view(group)
