"""Turn run folders into a Markdown report with pictures, and tidy CSV tables."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import _figures
import pandas as pd
import tyro
from _figures import TITLES
from _results import FULL_LENGTH, MEASURES, difficulty, over_tasks, read_paper, read_runs, summarise
from matplotlib.figure import Figure
from tqdm import tqdm

_ISOLATED = " An isolated run's return and DF are those of its SAC agent; the isolated DF is its second encoder's."


def _text(value: object) -> str:
    """A name, as Markdown that shows it literally."""
    return re.sub(r"([\\`*\[\]<>|&#!$~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(str(value).split()))


def _estimate(row: Any, measure: str) -> str:
    digits = 2 if measure.startswith("df") else 1
    mean, margin = row[measure], row[f"{measure}_ci95"]
    return "" if pd.isna(mean) else f"{mean:.{digits}f}" + ("" if pd.isna(margin) else f" ± {margin:.{digits}f}")


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    """A leading apostrophe keeps a spreadsheet from reading a name as a formula."""
    as_text = table.map(lambda cell: "'" + cell if isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) else cell)
    as_text.to_csv(path, index=False, encoding="utf-8-sig")


class _Report:
    def __init__(self, folder: Path):
        self.folder, self.parts, self.pictures = folder, ["# Report"], 0

    def table(self, header: list[str], rows: Iterable[list[str]]) -> None:
        self.parts.append("\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]))

    def picture(self, figure: Figure, caption: str) -> None:
        self.pictures += 1
        figure.savefig(self.folder / f"figure-{self.pictures}.png", dpi=80)
        self.parts += [f"![Figure {self.pictures}](figure-{self.pictures}.png)", caption]

    def view(self, title: str, cells: pd.DataFrame, measures: list[str], x: str | None = None) -> None:
        """Compare agents and settings, averaged over the tasks that all of them have."""
        measures = [name for name in measures if cells[name].notna().any()]
        if not measures:
            return
        self.parts.append(f"### {_text(title)}")
        shared = over_tasks(cells, measures[0])[1]
        if not shared:
            self.parts.append("These runs have no task in common, so they are not compared.")
            return
        results = {name: over_tasks(cells[cells.env_id.isin(shared)], name)[0] for name in measures}
        caption = f"Means over the {len(shared)} tasks that every entry has, with 95% intervals over tasks."
        if len(shared) == 1:
            caption = f"On {_text(shared[0])}, with 95% intervals over seeds."
        if dropped := sorted(set(cells.env_id) - set(shared)):
            caption += f" Left out, as some entry lacks them: {_text(', '.join(dropped))}."
        caption += _ISOLATED * ("df_isolated" in measures)
        self.picture(_figures.lines(results, x) if x else _figures.bars(results), caption)

    def noise_views(self, cells: pd.DataFrame) -> None:
        scaled = cells[cells.noise.isin(["gaussian", "projection"])]
        for x, fixed, name, symbol in (
            ("noise_std", "noise_dim", "level", "m"),
            ("noise_dim", "noise_std", "dimension", "σ"),
        ):
            for (noise, value, extra), group in scaled.groupby(["noise", fixed, "extra"]):
                varied = group[group.groupby("agent")[x].transform("nunique") > 1]
                held = f", {symbol}={value:g}" * (group.obs.iloc[0] == "state")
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
        (table, settings), agents = difficulty(cells), _text(", ".join(cells.agent.unique()))
        if not settings:
            self.parts.append(f"In no setting did all of {agents} finish every task. Narrow them with --only.")
            return
        caption = f"For {agents}, over the settings in which all ran every task: {_text('; '.join(settings))}."
        self.picture(_figures.tasks(cells[cells.setting.isin(settings)], table), caption)
        rows = ([_text(task), *(f"{x:.1f}".replace("nan", "") for x in row)] for task, row in table.iterrows())
        self.table(["task", "mean return", "best method", "worst method", "easiest − hardest setting"], rows)

    def setting(self, name: str, cells: pd.DataFrame, runs: pd.DataFrame) -> None:
        self.parts.append(f"### Per task: {_text(name)}")
        caption = "Means over seeds, with 95% intervals." + _ISOLATED * bool(cells.isolated.any())
        self.picture(_figures.curves(runs, cells), caption)
        shown = [measure for measure in [*MEASURES, "paper"] if cells[measure].notna().any()]
        rows = (
            [
                _text(row.env_id),
                _text(row.agent),
                f"{row.seeds}{'†' * (row.scripts > 1)}",
                *(_estimate(row, m) for m in shown),
            ]
            for _, row in cells.iterrows()
        )
        self.table(["task", "method", "seeds", *(TITLES.get(m, "paper's return") for m in shown)], rows)
        if (cells.scripts > 1).any():
            self.parts.append("† These seeds ran different versions of the script.")
        if "paper" in shown and name.startswith(("image", "video")):
            self.parts.append("The paper's backgrounds are Kinetics-400 driving clips; yours may be easier or harder.")

    def runs(self, runs: pd.DataFrame) -> None:
        cells, finished = summarise(runs), runs.status == "finished"
        self.parts.append(
            f"{finished.sum():,} of {len(runs):,} runs are finished and counted. A run's score is the mean of its "
            "evaluations in the last 4.9% of its steps, which for a full run is (1.95M, 2.05M]. ± is a Student-t 95% "
            "interval over seeds; one seed has none. runs.csv has a row per run, and summary.csv one per table row."
        )
        if not finished.all():
            self.parts.append("## Runs that are left out")
            self.table(
                ["folder", "why"], ([_text(row.folder), _text(row.status)] for row in runs[~finished].itertuples())
            )
        by_setting = runs[finished].groupby(["protocol", "setting"])
        with tqdm(desc="drawing", total=by_setting.ngroups, unit="setting", disable=None) as bar:
            for protocol, group in cells.groupby("protocol"):
                self.parts.append(f"## {_text(protocol)}")
                if group.steps.iloc[0] < FULL_LENGTH:
                    self.parts.append("These runs are short: the paper's take 2,050,000 steps, and are not comparable.")
                self.noise_views(group)
                self.variant_views(group)
                self.task_view(group)
                for name, rows in group.groupby("setting", sort=False):
                    self.setting(str(name), rows, by_setting.get_group((protocol, name)))
                    bar.update()
        helpers = ["flags", "extra", "as_published"]
        _write_csv(runs.drop(columns=[*helpers, "curve"]).convert_dtypes(), self.folder / "runs.csv")
        _write_csv(cells.drop(columns=helpers).convert_dtypes(), self.folder / "summary.csv")

    def paper(self) -> None:
        for protocol, group in read_paper().groupby("protocol", sort=False):
            self.parts.append(f"## The paper's returns: {protocol}")
            self.parts.append(
                "In-distribution returns at 2M steps, from Tables 8–21 of the review draft of Luo et al. (RLC 2025). "
                "Those for m=64, gray images and videos come from a poorer transcription than the rest."
            )
            self.noise_views(group)
            self.task_view(group)


def _main(
    folder: Annotated[Path | None, tyro.conf.Positional] = None,
    out: Path | None = None,
    only: tuple[str, ...] = (),
    paper: bool = False,
) -> None:
    """Write report.md, its pictures, runs.csv and summary.csv.

    Args:
        folder: searched for run folders, at any depth
        out: where the report goes; by default FOLDER/report, or runs/paper-report
        only: report just the methods with these labels, as the full report spells them
        paper: add the views that the paper's published returns allow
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
    report = _Report(out or (folder / "report" if folder else Path("runs/paper-report")))
    report.folder.mkdir(parents=True, exist_ok=True)
    for stale in report.folder.glob("figure-[0-9]*.png") if (report.folder / "report.md").exists() else []:
        stale.unlink()
    if runs is not None:
        report.runs(runs)
        if left_out := (runs.status != "finished").sum():
            print(f"{left_out} of {len(runs)} runs are left out; the report says why.")
    if paper:
        report.paper()
    (report.folder / "report.md").write_text("\n\n".join(report.parts) + "\n", encoding="utf-8")
    print(f"Wrote {report.folder / 'report.md'}")


if __name__ == "__main__":
    try:
        tyro.cli(_main)
    except OSError as error:
        sys.exit(f"error: {error}. Choose another folder with --out.")
